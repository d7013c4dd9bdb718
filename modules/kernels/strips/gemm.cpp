#include "kernels/strips/gemm.hpp"

#include "core/memory.hpp"
#include "kernels/gemm_tiles.hpp"
#include "kernels/simd.hpp"
#include "kernels/strips/digits.hpp"
#include "kernels/strips/packing.hpp"

#include <algorithm>
#include <array>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;
using engine::roundUp;

/// The rows that are prepared in scratch memory at a time.
constexpr int64_t kSlabRows = 384;
/// The rows that share one reading of the weights. Widening costs more than reading, so more rows share that.
constexpr int64_t kBlockRows = 96;
constexpr int64_t kWidenedBlockRows = 192;
/// Tasks take whole panels, which are whole tiles.
constexpr int64_t kPanelStrips = kWidestPanel / kStripColumns;
/// The sums that wait for the epilogue. Each row has a spare cache line, which keeps rows out of each other's sets.
constexpr int64_t kSumFloats = kWidenedBlockRows * (kWidestPanel + kStripColumns);
constexpr int64_t kWidenedDepth = 256;

/// In the instructions of one row's multiplications. Measured on Zen 5, by the rows at which both methods draw level.
constexpr double kCostOfWidening = 8;
// Roughly, for choosing the number of tasks.
constexpr double kNanosecondsPerInstruction = 0.15;
constexpr double kNanosecondsPerWeightByte = 0.015;
constexpr double kNanosecondsPerPreparedElement = 0.4;
/// A shorter task costs more to hand over than it saves.
constexpr double kShortestTaskNanoseconds = 1200;
/// More tasks than threads let the quick ones make up for a slow one, where that is worth a few tasks' starts.
constexpr int64_t kTasksPerThread = 4;
constexpr double kSpareTaskNanoseconds = 8000;

constexpr auto kCounting = [] {
    std::array<int64_t, kWidenedDepth> numbers{};
    for (int64_t k = 0; k < kWidenedDepth; ++k) numbers[k] = k;
    return numbers;
}();

/// Where a slab of an A with gaps between its columns is copied to.
size_t gatheredBytes(const Matrix<float>& a) {
    const int64_t floats = a.columnStride == 1 ? 0 : std::min(a.rows, kSlabRows) * roundUp(a.columns, kDepthStep);
    return static_cast<size_t>(floats) * sizeof(float);
}

/// The product of at most kSlabRows rows.
class SlabProduct {
public:
    SlabProduct(const Matrix<float>& a, const NarrowMatrix& b, Result result, const Epilogue& epilogue)
        : a_(a), b_(b), result_(result), epilogue_(epilogue), digits_(b.strips, b.inputBits, {0, a.columns}) {
        if (!isInteger(b.strips.storage)) return;
        // The rounding of A to 8 bits shows in the result, which must not depend on the number of rows.
        const auto rows = static_cast<double>(a.rows);
        const bool prefersDigits = b.inputBits == 8 || rows * digits_.cost() <= rows + kCostOfWidening;
        method_ = prefersDigits ? Method::Digits : Method::WidenedPanels;
    }

    void run(std::byte* scratch, engine::ThreadPool& pool) {
        prepareRows(scratch, pool);
        const IndexRange strips{0, stripsOf(b_.columns)};
        const int64_t panels = ceilDiv(strips.last, kPanelStrips);
        const int64_t threads = pool.threads();
        const int64_t tasks = countTasks(threads);

        // Each thread keeps to its own weights. Where the panels can't be shared evenly, the rows are shared too.
        int64_t rowParts = ceilDiv(a_.rows, method_ == Method::WidenedPanels ? kWidenedBlockRows : kBlockRows);
        const bool isUneven = panels % threads != 0 && panels < kTasksPerThread * threads;
        if (tasks > 1 && isUneven) rowParts = std::min(roundUp(rowParts, std::min(threads, tasks)), a_.rows);
        const int64_t panelParts = std::min(panels, tasks);

        const auto multiplyPart = [&](int64_t task, int /*worker*/) {
            const IndexRange rows = IndexRange{0, a_.rows}.part(task % rowParts, rowParts);
            const IndexRange own = IndexRange{0, panels}.part(task / rowParts, panelParts);
            const IndexRange ownStrips{own.first * kPanelStrips, std::min(own.last * kPanelStrips, strips.last)};
            method_ == Method::WidenedPanels ? multiplyWidened(rows, ownStrips) : multiplyStrips(rows, ownStrips);
        };
        (tasks > 1 ? pool : engine::ThreadPool::serial()).run(rowParts * panelParts, multiplyPart);
    }

private:
    enum class Method { Floats, Digits, WidenedPanels };

    int64_t countTasks(int64_t threads) const {
        if (threads == 1) return 1;
        const double vectors = static_cast<double>(a_.columns * b_.columns) / static_cast<double>(vectorLanes());
        const double instructions = static_cast<double>(a_.rows) * (method_ == Method::Digits ? digits_.cost() : 1);
        const auto bytes = static_cast<double>(stripsOf(b_.columns) * b_.strips.stride);
        const double time = vectors * instructions * kNanosecondsPerInstruction + bytes * kNanosecondsPerWeightByte;
        const double each = time / static_cast<double>(threads);
        if (each < kShortestTaskNanoseconds)
            return std::max<int64_t>(1, static_cast<int64_t>(time / kShortestTaskNanoseconds));
        return threads * static_cast<int64_t>(std::clamp<double>(each / kSpareTaskNanoseconds, 1, kTasksPerThread));
    }

    /// Closes any gaps between A's columns, and writes its digits.
    void prepareRows(std::byte* scratch, engine::ThreadPool& pool) {
        const Matrix<float> given = a_;
        auto* const gathered = reinterpret_cast<float*>(scratch);
        const bool gathers = given.columnStride != 1;
        if (!gathers && method_ != Method::Digits) return;
        if (gathers) a_ = {gathered, given.rows, given.columns, roundUp(given.columns, kDepthStep), 1};
        digits_.memory = scratch + gatheredBytes(given);
        const double nanoseconds = static_cast<double>(given.columns) * kNanosecondsPerPreparedElement;
        pool.parallelFor(given.rows, nanoseconds, [&](int64_t first, int64_t last, int /*worker*/) {
            for (int64_t row = first; row < last; ++row) {
                for (int64_t k = 0; gathers && k < given.columns; ++k) {
                    gathered[row * a_.rowStride + k] = given.data[row * given.rowStride + k * given.columnStride];
                }
                if (method_ == Method::Digits) writeDigits(digits_, row, a_.data + row * a_.rowStride, nullptr);
            }
        });
    }

    void finish(Rows sums, IndexRange rows, IndexRange strips) const {
        const int64_t column = strips.first * kStripColumns;
        const int64_t columns = std::min(strips.last * kStripColumns, b_.columns) - column;
        applyEpilogue(epilogue_.from(rows.first, column), sums, result_.from(rows.first, column), rows.size(), columns);
    }

    /// Straight from the strips.
    void multiplyStrips(IndexRange rows, IndexRange strips) const {
        alignas(engine::kAlignment) std::array<float, kSumFloats> sums;
        std::array<ProductRow<float>, kBlockRows> own;
        const int64_t atOnce = (kSumFloats / rows.size() - kStripColumns) / kWidestPanel * kPanelStrips;
        const int64_t stride = (atOnce + 1) * kStripColumns;
        for (int64_t row = 0; row < rows.size(); ++row) {
            own[row] = {a_.data + (rows.first + row) * a_.rowStride, nullptr, &sums[row * stride]};
        }
        for (int64_t first = strips.first; first < strips.last; first += atOnce) {
            const int64_t count = std::min(atOnce, strips.last - first);
            const Strips weights = b_.strips.from(first);
            const StripProduct<float> product{
                weights, {own.data(), static_cast<size_t>(rows.size())}, {0, count}, {0, a_.columns}};
            if (method_ == Method::Digits) {
                multiplyDigits(product, digits_, {.firstRow = rows.first});
            } else {
                multiply(product);
            }
            finish({sums.data(), stride}, rows, {first, first + count});
        }
    }

    /// By the tile of the float32 product, from a piece of a panel at a time that is widened on the stack.
    void multiplyWidened(IndexRange rows, IndexRange strips) const {
        alignas(engine::kAlignment) std::array<float, kWidenedBlockRows * kWidestPanel> sums;
        alignas(engine::kAlignment) std::array<float, kWidenedDepth * kWidestPanel> widened;
        std::array<int64_t, kWidenedBlockRows> rowOffsets;
        for (int64_t row = 0; row < rows.size(); ++row) rowOffsets[row] = (rows.first + row) * a_.rowStride;
        const int64_t tileColumns = panelVectors(kWidestPanel / vectorLanes()) * vectorLanes();
        const int64_t atOnce = std::max<int64_t>(1, tileColumns / kStripColumns);
        const int64_t stride = atOnce * kStripColumns;
        const Strips& weights = b_.strips;

        for (int64_t first = strips.first; first < strips.last; first += atOnce) {
            const IndexRange panel{first, std::min(first + atOnce, strips.last)};
            const int64_t columns = panel.size() * kStripColumns;
            for (int64_t k = 0; k < a_.columns; k += kWidenedDepth) {
                const int64_t depth = std::min(kWidenedDepth, a_.columns - k);
                widenStrips(weights, panel, {k, k + roundUp(depth, kDepthStep)}, {widened.data(), stride});
                PanelProduct product{.a = a_.data + k,
                                     .rowOffsets = rowOffsets.data(),
                                     .rows = rows.size(),
                                     .depthOffsets = kCounting.data(),
                                     .depth = depth};
                if (panel.last + atOnce <= strips.last) {
                    product.upcoming = static_cast<const std::byte*>(weights.data) + panel.last * weights.stride +
                                       atOnce * stripBytesBefore(weights.storage, k);
                    product.upcomingBytes = atOnce * stripBytesBefore(weights.storage, depth);
                }
                for (int64_t column = 0; column < columns; column += tileColumns) {
                    product.b = {&widened[column], stride};
                    product.columns = std::min(tileColumns, columns - column);
                    product.start = {k == 0 ? nullptr : &sums[column], stride};
                    product.result = {&sums[column], stride};
                    multiplyPanel(product);
                }
            }
            finish({sums.data(), stride}, rows, panel);
        }
    }

    Matrix<float> a_;
    const NarrowMatrix& b_;
    Result result_;
    Epilogue epilogue_;
    Digits digits_;
    Method method_ = Method::Floats;
};

}  // namespace

void gemm(const Matrix<float>& a, const NarrowMatrix& b, Result result, const Epilogue& epilogue, void* scratch,
          engine::ThreadPool& pool) {
    const int64_t slabs = b.columns == 0 ? 0 : ceilDiv(a.rows, kSlabRows);
    for (int64_t slab = 0; slab < slabs; ++slab) {
        const IndexRange rows = IndexRange{0, a.rows}.part(slab, slabs);
        const Matrix<float> own{a.data + rows.first * a.rowStride, rows.size(), a.columns, a.rowStride, a.columnStride};
        SlabProduct(own, b, result.from(rows.first, 0), epilogue.from(rows.first, 0))
            .run(static_cast<std::byte*>(scratch), pool);
    }
}

size_t narrowGemmScratchBytes(const Matrix<float>& a) {
    return gatheredBytes(a) + static_cast<size_t>(std::min(a.rows, kSlabRows) * Digits::mostRowBytes(a.columns));
}

}  // namespace gyre::kernels
