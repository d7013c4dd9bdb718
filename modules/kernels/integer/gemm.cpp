#include "kernels/integer/gemm.hpp"

#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/gemm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/integer/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kStride = SumBlock::kStride;
constexpr int kMostRows = kLanes > 1 ? 6 : 2;
constexpr int kMostVectors = 4;
/// A panel is multiplied this many quads at a time, while the next such block is prefetched.
/// 144 quads are 36 KB. A 3x3 window of 64 channels is one block, and starting and storing a tile costs 2% of it.
constexpr int64_t kQuadsPerBlock = 144;
/// The rows whose sums are finished together. It is a multiple of every tile's height but 5.
constexpr int64_t kGroupRows = 24;
constexpr uintptr_t kCacheLine = 64;

constexpr auto kEveryFourth = [] {
    std::array<int64_t, kQuadsPerBlock> offsets{};
    for (int64_t quad = 0; quad < kQuadsPerBlock; ++quad) offsets[quad] = 4 * quad;
    return offsets;
}();

/// sums = start + a @ b, for some rows, some quads and up to a panel's columns.
struct BlockProduct {
    const uint8_t* a = nullptr;
    const int64_t* rowOffsets = nullptr;
    const int64_t* quadOffsets = nullptr;
    int64_t quads = 0;
    /// On Arm: how many of the first quads come in fours that lie side by side in A.
    int64_t quadsInFours = 0;
    const int8_t* b = nullptr;
    /// Where the quads of B lie. The fused tiles take them in order, and the others by the table.
    int64_t bStride = 0;
    const int64_t* bOffsets = nullptr;
    /// A stride of 0 repeats one row.
    const int32_t* start = nullptr;
    int64_t startStride = 0;
    int32_t* sums = nullptr;
    /// The address to prefetch, which advances with each quad of each tile.
    uintptr_t upcoming = 0;
    uintptr_t upcomingStep = 0;
};

template <class SomeDot>
constexpr bool kReadsTable = GYRE_DOT_X86 && !std::is_same_v<SomeDot, Dot<DotPath::Fused>>;

/// Arm's dot product takes any one lane of A, so one load of a row serves four quads. Returns the quads that it added.
template <class SomeDot, int kRows, int kVectors>
HWY_INLINE int64_t addQuadsByLane([[maybe_unused]] IntegerVector (&sums)[kRows][kVectors],
                                  [[maybe_unused]] const uint8_t* (&rows)[kRows], [[maybe_unused]] const int8_t* b,
                                  [[maybe_unused]] const BlockProduct& product, [[maybe_unused]] uintptr_t& upcoming) {
#if GYRE_DOT_NEON
    if constexpr (std::is_same_v<SomeDot, Dot<DotPath::Fused>>) {
        const int64_t stride = product.bStride;
        const uintptr_t upcomingStep = std::min(kCacheLine, 4 * product.upcomingStep);
        for (const int64_t *offset = product.quadOffsets, *end = offset + product.quadsInFours; offset != end;
             offset += 4) {
            IntegerVector inputs[kRows];
            GYRE_UNROLLED for (int row = 0; row < kRows; ++row) inputs[row] =
                SomeDot::inputs(loadQuads(rows[row] + *offset));
            const auto addLane = [&]<int kLane>(std::integral_constant<int, kLane>) {
                GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                    const IntegerVector weights = loadQuads(b + 4 * kLanes * v);
                    GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
                        sums[row][v] = SomeDot::template addByLane<kLane>(sums[row][v], inputs[row], weights);
                    }
                }
                b += stride;
            };
            [&]<int... kLanesOfA>(std::integer_sequence<int, kLanesOfA...>) {
                (addLane(std::integral_constant<int, kLanesOfA>()), ...);
            }
            (std::make_integer_sequence<int, 4>());
            __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);
            upcoming += upcomingStep;
        }
        return product.quadsInFours;
    }
#endif
    return 0;
}

/// `tiles` tiles, one below the other, from that row and column of the block.
template <class Dot, int kRows, int kVectors>
void multiplyTiles(BlockProduct& product, int64_t firstRow, int64_t column, int64_t tiles) {
    const Integers d;
    const int64_t bStride = product.bStride;
    const uintptr_t upcomingStep = product.upcomingStep;
    uintptr_t upcoming = product.upcoming;
    for (; tiles > 0; --tiles, firstRow += kRows) {
        IntegerVector sums[kRows][kVectors];
        const uint8_t* rows[kRows];
        const int32_t* start = product.start + firstRow * product.startStride + column;
        GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
            rows[row] = product.a + product.rowOffsets[firstRow + row];
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::Load(d, start + v * kLanes);
            start += product.startStride;
        }
        const int8_t* const panel = product.b + 4 * column;
        const int64_t* const offsets = product.quadOffsets;
        const int64_t* const bOffsets = product.bOffsets;
        const int64_t done = addQuadsByLane<Dot>(sums, rows, panel, product, upcoming);
        for (int64_t quad = done, quads = product.quads; quad < quads; ++quad) {
            const int8_t* b = panel + (kReadsTable<Dot> ? bOffsets[quad] : quad * bStride);
            typename Dot::Weights weights[kVectors];
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = Dot::weights(loadQuads(b + 4 * kLanes * v));
            GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
                const auto inputs = Dot::inputs(broadcastQuad(rows[row] + offsets[quad]));
                GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                    sums[row][v] = Dot::add(sums[row][v], inputs, weights[v]);
                }
            }
            __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);
            upcoming += upcomingStep;
        }
        int32_t* target = product.sums + firstRow * kStride + column;
        GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                hn::Store(sums[row][v], d, target + row * kStride + v * kLanes);
            }
        }
    }
    product.upcoming = upcoming;
}

/// The register tiles of one Dot.
struct TileSet {
    using Loop = void (*)(BlockProduct&, int64_t, int64_t, int64_t);

    /// By width in vectors less 1, and height.
    std::array<std::array<Loop, kMostRows + 1>, kMostVectors> loops;
    std::array<int, kMostVectors> tallest;
    int32_t inputShift;
    bool readsTable;
};

template <class Dot>
constexpr int tallestTile(int vectors) {
    return std::clamp(((kHas32Registers ? 32 : 16) - Dot::spareRegisters(vectors)) / vectors, 1, kMostRows);
}

template <class Dot, int kVectors, int... kIndices>
constexpr std::array<TileSet::Loop, kMostRows + 1> loopsByRows(std::integer_sequence<int, kIndices...>) {
    return {nullptr, &multiplyTiles<Dot, kIndices + 1, kVectors>...};
}

template <class Dot, int... kIndices>
constexpr TileSet makeTileSet(std::integer_sequence<int, kIndices...>) {
    return {{loopsByRows<Dot, kIndices + 1>(std::make_integer_sequence<int, tallestTile<Dot>(kIndices + 1)>())...},
            {tallestTile<Dot>(kIndices + 1)...},
            Dot::kInputShift,
            kReadsTable<Dot>};
}

template <class Dot>
constexpr TileSet kTileSet = makeTileSet<Dot>(std::make_integer_sequence<int, kMostVectors>());

/// The width of tiles in vectors. With 16 registers the widest are too short, unless there are very few rows.
int64_t tileVectors(const TileSet& set, int64_t rows) {
    return kHas32Registers || rows <= set.tallest[kMostVectors - 1] ? kMostVectors : 2;
}

void multiplyBlock(const TileSet& set, BlockProduct& product, int64_t rows, int64_t columns) {
    const int64_t step = tileVectors(set, rows) * kLanes;
    for (int64_t column = 0; column < columns; column += step) {
        const auto width = static_cast<size_t>((std::min(step, columns - column) - 1) / kLanes);
        // Tiles of nearly equal height, because a short one is slow. 32-bit division is several times quicker.
        const auto count = static_cast<uint32_t>(rows), tallest = static_cast<uint32_t>(set.tallest[width]);
        const uint32_t tiles = (count + tallest - 1) / tallest, height = count / tiles, taller = count - height * tiles;
        if (taller > 0) set.loops[width][height + 1](product, 0, column, taller);
        set.loops[width][height](product, int64_t{taller} * (height + 1), column, tiles - taller);
    }
}

const TileSet* tileSetOf(DotPath path) {
    const TileSet* set = nullptr;
    withDot(path, [&]<class Dot>(Dot) HWY_ATTR { set = &kTileSet<Dot>; });
    return set;
}

class RowMultiplier {
public:
    RowMultiplier(const GatheredBytes& a, const BytePanels& b)
        : set_(*tileSetOf(chooseDotPath(b.isNarrow()))), narrowSet_(*tileSetOf(chooseDotPath(true))), a_(a), b_(b) {
        if (b.zeroPoints() != nullptr) sumRows();
    }

    void multiplyPanel(int64_t panel, const IntegerEpilogue& epilogue, int64_t firstRow, int64_t firstColumn) {
        const int64_t columns = b_.columnsOf(panel), column = firstColumn + panel * BytePanels::kWidth;
        alignas(64) std::array<int32_t, kStride> start;
        writeStartingSums(b_, panel, a_.zeroPoint - set_.inputShift, epilogue.bias ? epilogue.bias + column : nullptr,
                          start.data());
        for (int64_t block = 0; block < blocks_; ++block) {
            BlockProduct product = productOf(block, b_.panel(panel), b_.strideOf(panel));
            const bool isLast = block + 1 == blocks_;
            const int64_t narrow =
                &narrowSet_ == &set_ ? 0 : sortQuads(product, b_.narrowQuads(panel) + quadsOf(block).first);
            aimPrefetch(product, columns, !isLast || panel + 1 < b_.count());
            for (int64_t row = 0, rows = 0; row < a_.count; row += rows) {
                // The last group takes what would be too few rows for a group of their own.
                rows = a_.count - row < 2 * kGroupRows ? a_.count - row : kGroupRows;
                product.rowOffsets = a_.rowOffsets + row;
                product.sums = &sums_[blocks_ > 1 ? row * kStride : 0];
                product.start = block == 0 ? start.data() : product.sums;
                product.startStride = block == 0 ? 0 : kStride;
                multiplyGroup(product, narrow, rows, columns);
                if (!isLast) continue;
                const SumBlock sums{product.sums, firstRow + row, column, rows, columns};
                const int64_t own = panel * BytePanels::kWidth;
                if (b_.zeroPoints()) subtractProducts(sums, &rowSums_[row], b_.zeroPoints() + own);
                if (epilogue.rowZeroPoints)
                    subtractProducts(sums, epilogue.rowZeroPoints + sums.row, b_.columnSums() + own);
                finishSums(epilogue, sums);
            }
        }
    }

private:
    /// Blocks begin at whole fours of quads.
    IndexRange quadsOf(int64_t block) const {
        const IndexRange fours = IndexRange{0, engine::ceilDiv(b_.quads(), 4)}.part(block, blocks_);
        return {4 * fours.first, std::min(4 * fours.last, b_.quads())};
    }

    /// Puts the block's narrow quads first, and counts them. Trained weights of 8 bits are mostly small, so most of
    /// their quads can take the path of pairs even where the whole matrix can't.
    int64_t sortQuads(BlockProduct& product, const uint8_t* isNarrow) {
        int64_t narrow = 0;
        for (int64_t quad = 0; quad < product.quads; ++quad) {
            const int64_t place = isNarrow[quad] != 0 ? narrow : product.quads - 1 - (quad - narrow);
            sortedOffsets_[place] = product.quadOffsets[quad];
            bOffsets_[place] = quad * product.bStride;
            narrow += isNarrow[quad];
        }
        product.quadOffsets = sortedOffsets_.data();
        return narrow;
    }

    void multiplyGroup(BlockProduct& product, int64_t narrow, int64_t rows, int64_t columns) const {
        if (narrow == 0) return multiplyBlock(set_, product, rows, columns);
        BlockProduct part = product;
        part.quads = narrow;
        multiplyBlock(narrowSet_, part, rows, columns);
        part.quadOffsets += narrow;
        part.bOffsets += narrow;
        part.quads = product.quads - narrow;
        part.start = part.sums;
        part.startStride = kStride;
        if (part.quads > 0) multiplyBlock(set_, part, rows, columns);
        product.upcoming = part.upcoming;
    }

    BlockProduct productOf(int64_t block, const int8_t* panel, int64_t stride) {
        const IndexRange quads = quadsOf(block);
        if (set_.readsTable) {
            for (int64_t quad = 0; quad < quads.size(); ++quad) bOffsets_[quad] = quad * stride;
        }
        const int64_t* const offsets = a_.quadOffsets ? a_.quadOffsets + quads.first : kEveryFourth.data();
        int64_t inFours = 0;
        for (const int64_t* at = offsets; GYRE_DOT_NEON && inFours + 4 <= quads.size(); at += 4, inFours += 4) {
            if (at[1] != *at + 4 || at[2] != *at + 8 || at[3] != *at + 12) break;
        }
        return {.a = a_.quadOffsets ? a_.data : a_.data + 4 * quads.first,
                .rowOffsets = a_.rowOffsets,
                .quadOffsets = offsets,
                .quads = quads.size(),
                .quadsInFours = inFours,
                .b = panel + quads.first * stride,
                .bStride = stride,
                .bOffsets = bOffsets_.data()};
    }

    /// Spreads the lines of the next block over the steps of this one.
    void aimPrefetch(BlockProduct& product, int64_t columns, bool hasNext) const {
        product.upcoming = reinterpret_cast<uintptr_t>(product.b);
        if (!hasNext) return;
        const int64_t width = tileVectors(set_, a_.count);
        const auto tiles = static_cast<uint32_t>(engine::ceilDiv(columns, width * kLanes) *
                                                 engine::ceilDiv(a_.count, set_.tallest[width - 1]));
        product.upcoming += static_cast<uintptr_t>(product.quads * product.bStride);
        product.upcomingStep = std::min<uintptr_t>(kCacheLine, (4 * BytePanels::kWidth + tiles - 1) / tiles);
    }

    /// Multiplies A by the ones. Read as a panel with a stride of one quad, they are its column 0.
    void sumRows() {
        for (int64_t row = 0; row < a_.count; ++row) std::fill_n(&sums_[row * kStride], kLanes, 0);
        for (int64_t block = 0; block < blocks_; ++block) {
            BlockProduct product = productOf(block, b_.ones(), 4);
            product.start = product.sums = sums_.data();
            product.startStride = kStride;
            product.upcoming = reinterpret_cast<uintptr_t>(product.b);
            multiplyBlock(narrowSet_, product, a_.count, 1);
        }
        for (int64_t row = 0; row < a_.count; ++row) rowSums_[row] = sums_[row * kStride];
    }

    static void subtractProducts(const SumBlock block, const int32_t* byRow, const int32_t* byColumn) {
        const Integers d;
        for (int64_t row = 0; row < block.rows; ++row) {
            const IntegerVector factor = hn::Set(d, byRow[row]);
            int32_t* sums = block.sums + row * kStride;
            for (int64_t k = 0; k < block.columns; k += kLanes) {
                hn::Store(hn::Sub(hn::Load(d, sums + k), hn::Mul(factor, hn::LoadU(d, byColumn + k))), d, sums + k);
            }
        }
    }

    alignas(64) std::array<int32_t, GatheredBytes::kMaxCount * kStride> sums_;
    std::array<int32_t, GatheredBytes::kMaxCount> rowSums_;
    std::array<int64_t, kQuadsPerBlock> sortedOffsets_;
    std::array<int64_t, kQuadsPerBlock> bOffsets_;
    /// The tiles that suit all of B, and those that suit its narrow quads.
    const TileSet& set_;
    const TileSet& narrowSet_;
    const GatheredBytes& a_;
    const BytePanels& b_;
    int64_t blocks_ = std::max<int64_t>(1, engine::ceilDiv(b_.quads(), kQuadsPerBlock));
};

}  // namespace

void multiplyByteRows(const GatheredBytes& a, const BytePanels& b, IndexRange panels, const IntegerEpilogue& epilogue,
                      int64_t row, int64_t column) {
    RowMultiplier multiplier(a, b);
    for (int64_t panel = panels.first; panel < panels.last; ++panel) {
        multiplier.multiplyPanel(panel, epilogue, row, column);
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(multiplyByteRows);

void multiplyRows(const GatheredBytes& a, const BytePanels& b, IndexRange panels, const IntegerEpilogue& epilogue,
                  int64_t row, int64_t column) {
    HWY_DYNAMIC_DISPATCH(multiplyByteRows)(a, b, panels, epilogue, row, column);
}

int64_t rowsPerBlock(int64_t quads, int64_t columns) {
    // A B this small stays close at hand, so short blocks cost nothing, and fill the result in order.
    constexpr int64_t kResidentBytes = 64 * 1024, kShortBlockRows = 72;
    const bool isResident = columns > BytePanels::kWidth && 4 * quads <= kResidentBytes / columns;
    return isResident ? kShortBlockRows : GatheredBytes::kMaxCount;
}

IntegerTasks::IntegerTasks(int64_t rows, int64_t rowBytes, int64_t mostRowParts, int64_t quads, int64_t columns,
                           int64_t panels, int threads) {
    // Work is counted in dot products of 16 lanes. A smaller task costs more to hand over than it saves.
    constexpr double kSmallestTask = 12000;
    // Fetching a vector of B takes as long as several rows' products, and finishing a vector as several quads'.
    constexpr double kRowsPerFetch = 4, kQuadsPerFinish = 6;
    // More tasks than threads let the quick ones make up for a slow one.
    constexpr double kTasksPerThread = 4;
    if (threads == 1) return;
    const double work = (static_cast<double>(rows) + kRowsPerFetch) * (static_cast<double>(quads) + kQuadsPerFinish) *
                        static_cast<double>(std::max(panels, engine::ceilDiv(columns, 16)));
    auto tasks = static_cast<int64_t>(std::clamp(work / kSmallestTask, 1.0, threads * kTasksPerThread));
    if (tasks > threads) tasks -= tasks % threads;

    // Each thread reads the whole of whichever operand isn't divided, so divide the larger.
    const bool isBLarger = 4 * static_cast<double>(quads) * static_cast<double>(columns) >
                           static_cast<double>(rows) * static_cast<double>(rowBytes + columns);
    if (isBLarger || mostRowParts < threads) {
        panelParts = panels < 2 * tasks && tasks >= threads ? panels : std::min(tasks, panels);
        // Where the panels can't be shared evenly, the rows are shared too.
        if (panels % threads != 0 && panels < int64_t{4} * threads) {
            rowParts = std::min({mostRowParts, int64_t{threads}, tasks});
        }
    } else {
        const int64_t blocks = engine::roundUp(engine::ceilDiv(rows, rowsPerBlock(quads, columns)), threads);
        rowParts = std::min({tasks, blocks, mostRowParts});
    }
}

void gemm(ByteRows a, int64_t rows, int32_t zeroPoint, const BytePanels& b, const IntegerEpilogue& epilogue,
          engine::ThreadPool& pool) {
    if (rows == 0 || b.columns() == 0) return;
    const IntegerTasks tasks(rows, 4 * b.quads(), rows, b.quads(), b.columns(), b.count(), pool.threads());
    const int64_t blockRows = rowsPerBlock(b.quads(), b.columns());
    const auto multiplyPart = [&](int64_t task, int /*worker*/) {
        const IndexRange part = IndexRange{0, rows}.part(task % tasks.rowParts, tasks.rowParts);
        const IndexRange panels = IndexRange{0, b.count()}.part(task / tasks.rowParts, tasks.panelParts);
        std::array<int64_t, GatheredBytes::kMaxCount> offsets;
        for (int64_t row = 0; row < std::min(blockRows, part.size()); ++row) offsets[row] = row * a.stride;
        const int64_t blocks = engine::ceilDiv(part.size(), blockRows);
        for (int64_t block = 0; block < blocks; ++block) {
            const IndexRange some = part.part(block, blocks);
            multiplyRows({a.data + some.first * a.stride, zeroPoint, offsets.data(), some.size()}, b, panels, epilogue,
                         some.first, 0);
        }
    };
    if (tasks.rowParts * tasks.panelParts == 1) return multiplyPart(0, 0);
    pool.run(tasks.rowParts * tasks.panelParts, multiplyPart);
}

}  // namespace gyre::kernels
#endif
