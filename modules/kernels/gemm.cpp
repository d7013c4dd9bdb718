#include "kernels/gemm.hpp"

#include "kernels/gemm_tiles.hpp"
#include "kernels/simd.hpp"

#include <array>
#include <cmath>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;

constexpr int64_t kMaxRows = GatheredRows::kMaxCount;

/// A block of a panel, and the next one on its way in, leave most of the second cache to A.
constexpr int64_t kDepthBlock = 384;
/// What a block of A's rows may take of the second cache.
constexpr int64_t kRowBlockFloats = 96 * 1024;
/// A B this small stays in the second cache, so short blocks of rows cost nothing, and fill the result in order.
constexpr int64_t kResidentFloats = 48 * 1024;
/// With a B this small, starting a short block would take a good part of its time.
constexpr int64_t kTinyFloats = 4 * 1024;
/// Multiples of every tile's height.
constexpr int64_t kShortBlockRows = 48;
constexpr int64_t kTallBlockRows = 192;

/// A task of fewer vector multiplications, or loads of B, costs more to hand over than it saves.
constexpr double kSmallestTaskVectors = 12000;
/// More tasks than threads let the quick ones make up for a slow one.
constexpr int64_t kTasksPerThread = 4;
/// Up to this many rows read B so few times that packing it isn't repaid.
constexpr int64_t kRowsForUnpacked = 12;

constexpr auto kCounting = [] {
    std::array<int64_t, kDepthBlock> numbers{};
    for (int64_t k = 0; k < kDepthBlock; ++k) numbers[k] = k;
    return numbers;
}();

/// For panels of width 1 and rows without gaps.
void multiplyByDots(const GatheredRows& a, const Panels& b, IndexRange columns, Result result,
                    const Epilogue& epilogue) {
    constexpr int64_t kColumnsAtOnce = 24;
    std::array<float, kMaxRows * kColumnsAtOnce + kWidestPanel> sums;
    std::array<int64_t, kColumnsAtOnce> columnOffsets;
    for (int64_t first = columns.first; first < columns.last; first += kColumnsAtOnce) {
        const int64_t count = std::min(kColumnsAtOnce, columns.last - first);
        if (a.count >= count) {
            for (int64_t j = 0; j < count; ++j) {
                dotProducts(b.panel(first + j), a.data, a.rowOffsets, a.count, b.depth, &sums[j], count);
            }
        } else {
            for (int64_t j = 0; j < count; ++j) columnOffsets[j] = (first + j) * b.panelStride;
            for (int64_t row = 0; row < a.count; ++row) {
                dotProducts(a.data + a.rowOffsets[row], b.data, columnOffsets.data(), count, b.depth,
                            &sums[row * count], 1);
            }
        }
        // Whatever the stack held there might be subnormal, and so slow.
        std::fill_n(&sums[a.count * count], kWidestPanel, 0.0f);
        applyEpilogue(epilogue.from(0, first), {sums.data(), count}, result.from(0, first), a.count, count);
    }
}

/// Whether the product takes as long as reading B from beyond the second cache.
bool isBoundByReading(int64_t rows, const Panels& b) {
    return rows == 1 && b.width > 1 && b.unpackedRowStride == 0 && b.size() > kResidentFloats;
}

/// For one row without gaps, and panels of the full width. They are cut into kStreams runs, which are read side by
/// side.
void multiplyInStreams(const float* row, const Panels& b, IndexRange panels, Result result, const Epilogue& epilogue) {
    alignas(64) std::array<float, kStreams * kWidestPanel> sums;
    const int64_t run = ceilDiv(panels.size(), kStreams);
    for (int64_t first = panels.first; first < panels.first + run; ++first) {
        // A stream that has ended repeats the first, whose lines are at hand, and its sums are dropped.
        std::array<const float*, kStreams> starts;
        for (int64_t stream = 0, panel = first; stream < kStreams; ++stream, panel += run)
            starts[stream] = b.panel(panel < panels.last ? panel : first);
        multiplyStreams(row, b.depth, starts.data(), b.width, sums.data());
        for (int64_t stream = 0, panel = first; panel < panels.last; ++stream, panel += run) {
            const int64_t column = panel * b.width;
            applyEpilogue(epilogue.from(0, column), {&sums[stream * kWidestPanel], b.width}, result.from(0, column), 1,
                          b.width);
        }
    }
}

/// One panel, a block of its depth at a time.
void multiplyInBlocks(const GatheredRows& a, const Panels& b, int64_t panel, Result result, const Epilogue& quick) {
    alignas(64) std::array<float, kMaxRows * kWidestPanel> partial;
    std::array<float, kWidestPanel> factors;
    std::array<int64_t, kDepthBlock> stridedOffsets;
    const int64_t stride = b.rowStrideOf(panel);
    const int64_t blocks = std::max<int64_t>(1, ceilDiv(b.depth, kDepthBlock));

    PanelProduct product{.a = a.data, .rowOffsets = a.rowOffsets, .rows = a.count, .columns = b.columnsOf(panel)};
    const float* scale = quick.scale;
    if (quick.alpha != 1) {
        for (int64_t j = 0; j < kWidestPanel; ++j)
            factors[j] = quick.alpha * (scale && j < product.columns ? scale[j] : 1);
        scale = factors.data();
    }
    if (!scale) product.start = {quick.bias, 0};
    product.depthOffsets = kCounting.data();
    if (!a.depthOffsets && a.depthStride != 1) {
        for (int64_t k = 0; k < std::min(kDepthBlock, b.depth); ++k) stridedOffsets[k] = k * a.depthStride;
        product.depthOffsets = stridedOffsets.data();
    }

    for (int64_t block = 0; block < blocks; ++block) {
        const IndexRange depths = IndexRange{0, b.depth}.part(block, blocks);
        if (a.depthOffsets) {
            product.depthOffsets = a.depthOffsets + depths.first;
        } else {
            product.a = a.data + depths.first * a.depthStride;
        }
        product.depth = depths.size();
        product.b = {b.panel(panel) + depths.first * stride, stride};
        const bool isLast = block + 1 == blocks;
        const bool hasUpcoming = b.unpackedRowStride == 0 && (!isLast || (panel + 1) * b.width < b.columns);
        product.upcoming = hasUpcoming ? product.b.data + depths.size() * stride : nullptr;
        product.upcomingBytes = hasUpcoming ? depths.size() * stride * int64_t{sizeof(float)} : 0;
        if (isLast) {
            product.result = result;
            product.scale = scale;
            product.bias = quick.bias;
            product.residual = quick.residual;
            product.activation = quick.activation;
            product.columns = b.columnsOf(panel);
        } else {
            product.result = {partial.data(), kWidestPanel};
            product.columns = engine::roundUp(product.columns, vectorLanes());
        }
        multiplyPanel(product);
        product.start = {partial.data(), kWidestPanel};
    }
}

}  // namespace

void multiplyRows(const GatheredRows& a, const Panels& b, IndexRange panels, Result result, const Epilogue& epilogue) {
    if (b.width == 1 && !a.depthOffsets && a.depthStride == 1) return multiplyByDots(a, b, panels, result, epilogue);
    const IndexRange whole{panels.first, std::min(panels.last, b.columns / b.width)};
    if (isBoundByReading(a.count, b) && !a.depthOffsets && a.depthStride == 1 && whole.size() > 1) {
        multiplyInStreams(a.data + a.rowOffsets[0], b, whole, result, epilogue);
        panels.first = whole.last;
        if (panels.size() == 0) return;
    }
    const SplitEpilogue split(epilogue);
    for (int64_t panel = panels.first; panel < panels.last; ++panel) {
        const int64_t column = panel * b.width;
        multiplyInBlocks(a, b, panel, result.from(0, column), split.quick.from(0, column));
    }
    const int64_t first = panels.first * b.width;
    split.finish(result, 0, first, a.count, std::min(panels.last * b.width, b.columns) - first);
}

int64_t rowsPerBlock(const Panels& b) {
    if (b.size() <= kResidentFloats)
        return b.columns <= b.width || b.size() <= kTinyFloats ? kTallBlockRows : kShortBlockRows;
    return std::clamp(kRowBlockFloats / b.depth, 2 * kShortBlockRows, kMaxRows);
}

ProductTasks::ProductTasks(int64_t rows, int64_t rowFloats, const Panels& b, int threads) {
    if (threads == 1) return;
    // Fetching a vector of B from beyond the first cache takes as long as several rows' multiplications.
    constexpr double kRowsPerFetch = 4;
    const double work = (static_cast<double>(rows) + kRowsPerFetch) * static_cast<double>(b.size()) /
                        static_cast<double>(vectorLanes());
    const auto most = static_cast<double>(threads * kTasksPerThread);
    auto tasks = static_cast<int64_t>(std::clamp(work / kSmallestTaskVectors, 1.0, most));
    if (tasks > threads) tasks -= tasks % threads;

    // Each thread reads the whole of whichever operand isn't divided, so divide the larger.
    const bool dividesPanels =
        static_cast<double>(b.size()) > static_cast<double>(rows) * static_cast<double>(rowFloats + b.columns);
    if (isBoundByReading(rows, b)) {
        // Each task needs a panel for each of its streams.
        const int64_t mostParts = std::max<int64_t>(b.count() / kStreams / threads, 1) * threads;
        panelParts = std::min({tasks, mostParts, b.count()});
    } else if (dividesPanels) {
        panelParts = std::min(tasks, b.count());
        // Where the panels can't be shared evenly, the rows are shared too.
        if (panelParts < threads || (b.count() % threads != 0 && b.count() < 4 * threads)) {
            rowParts = std::min({rows, int64_t{threads}, tasks});
        }
        if (b.count() > panelParts && rowParts == 1 && b.count() < 2 * panelParts) panelParts = b.count();
    } else {
        const int64_t blocks = engine::roundUp(ceilDiv(rows, rowsPerBlock(b)), threads);
        rowParts = std::min({tasks, blocks, rows});
    }
}

void gemm(const Matrix<float>& a, const Panels& b, Result result, const Epilogue& epilogue, engine::ThreadPool& pool) {
    if (a.rows == 0 || b.columns == 0) return;
    const ProductTasks tasks(a.rows, a.columns, b, pool.threads());
    const int64_t blockRows = rowsPerBlock(b);
    const IndexRange allPanels{0, b.count()};
    const auto multiplyPart = [&](IndexRange rows, IndexRange panels) {
        std::array<int64_t, kMaxRows> offsets;
        for (int64_t row = 0; row < std::min(blockRows, rows.size()); ++row) offsets[row] = row * a.rowStride;
        const int64_t blocks = rows.size() <= blockRows ? 1 : ceilDiv(rows.size(), blockRows);
        for (int64_t block = 0; block < blocks; ++block) {
            const IndexRange some = rows.part(block, blocks);
            const GatheredRows gathered{a.data + some.first * a.rowStride, offsets.data(), some.size(), nullptr,
                                        a.columnStride};
            multiplyRows(gathered, b, panels, result.from(some.first, 0), epilogue.from(some.first, 0));
        }
    };
    if (tasks.rowParts * tasks.panelParts == 1) return multiplyPart({0, a.rows}, allPanels);
    pool.run(tasks.rowParts * tasks.panelParts, [&](int64_t task, int) {
        multiplyPart(IndexRange{0, a.rows}.part(task / tasks.panelParts, tasks.rowParts),
                     allPanels.part(task % tasks.panelParts, tasks.panelParts));
    });
}

void gemm(const Matrix<float>& a, const Matrix<float>& b, Result result, const Epilogue& epilogue, void* scratch,
          engine::ThreadPool& pool) {
    Panels panels = Panels::layoutFor(b.rows, b.columns);
    panels.data = b.data;
    const bool suitsDots = a.columnStride == 1 && b.rowStride == 1 && (panels.width == 1 || a.rows <= 2);
    // A B that fits the first cache is as quick where it lies.
    constexpr int64_t kSmallFloats = 2048;
    const bool isCheapUnpacked = a.rows <= kRowsForUnpacked || b.rows * std::abs(b.rowStride) <= kSmallFloats;
    if (suitsDots) {
        panels.width = 1;
        panels.panelStride = b.columnStride;
        panels.unpackedRowStride = 1;
    } else if (panels.width > 1 && b.columnStride == 1 && b.rowStride != 0 && isCheapUnpacked) {
        panels.panelStride = panels.width;
        panels.unpackedRowStride = b.rowStride;
    } else {
        panels = packPanels(b, static_cast<float*>(scratch), pool);
    }
    gemm(a, panels, result, epilogue, pool);
}

size_t gemmScratchBytes(int64_t depth, int64_t columns) {
    // Rounded so that each worker's share of a larger buffer is aligned, and has its own readable vector.
    const int64_t floats = Panels::layoutFor(depth, columns).size();
    return static_cast<size_t>(engine::roundUp(floats, 16) + 16) * sizeof(float);
}

}  // namespace gyre::kernels
