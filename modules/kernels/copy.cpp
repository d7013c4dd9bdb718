#include "kernels/copy.hpp"

#include "core/types.hpp"
#include "kernels/simd_targets.hpp"
#include "kernels/typed_loops.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

using Axis = StridedCopy::Axis;

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128 || HWY_HAVE_SCALABLE

StridedCopy::Kernel findVectorKernel(const Axis& /*rows*/, const Axis& /*columns*/, int64_t /*bytes*/) {
    return nullptr;
}

#else

// The transposes move 4-byte elements as floats. A plane's rows are neighbours in the source, and its columns in the
// target. Where tiles don't divide a plane, the last one overlaps the one before.

constexpr int64_t kWord = sizeof(float);
constexpr int64_t kWideTile = HWY_MIN(8, HWY_LANES(float));

HWY_INLINE const float* words(const std::byte* address) { return reinterpret_cast<const float*>(address); }
HWY_INLINE float* words(std::byte* address) { return reinterpret_cast<float*>(address); }

/// Reads four floats from each of Size columns, and writes them as four rows.
template <int64_t Size>
HWY_INLINE void transposeStrip(const std::byte* source, int64_t sourceStep, std::byte* target, int64_t targetStep) {
    const hn::FixedTag<float, Size> d;
    const hn::Repartition<uint64_t, decltype(d)> pairs;
    const auto load = [&](int64_t column) HWY_ATTR {
        const hn::FixedTag<float, 4> block;
        const auto low = hn::LoadU(block, words(source + column * sourceStep));
        if constexpr (Size == 4) {
            return low;
        } else {
            return hn::Combine(d, hn::LoadU(block, words(source + (column + 4) * sourceStep)), low);
        }
    };
    const auto store = [&](int64_t row, auto first, auto second) HWY_ATTR {
        const auto left = hn::BitCast(pairs, first);
        const auto right = hn::BitCast(pairs, second);
        hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, left, right)), d, words(target + row * targetStep));
        hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, left, right)), d, words(target + (row + 1) * targetStep));
    };
    const auto a = load(0), b = load(1), c = load(2), e = load(3);
    store(0, hn::InterleaveLower(d, a, b), hn::InterleaveLower(d, c, e));
    store(2, hn::InterleaveUpper(d, a, b), hn::InterleaveUpper(d, c, e));
}

template <int64_t Size>
void transposeTiles(const Axis* axes, size_t /*bytes*/, const std::byte* source, std::byte* target) {
    // The source lines that a panel's first rows touch stay in L1 for its next ones, even where they share a set.
    constexpr int64_t kPanelColumns = 32;
    constexpr int64_t kPanelRows = 256;
    const Axis planes = axes[0], rows = axes[1], columns = axes[2];
    for (int64_t plane = 0; plane < planes.size; ++plane, source += planes.sourceStep, target += planes.targetStep) {
        for (int64_t top = 0; top < rows.size; top += kPanelRows) {
            for (int64_t left = 0; left < columns.size; left += kPanelColumns) {
                const int64_t right = std::min(left + kPanelColumns, columns.size);
                for (int64_t r = top; r < std::min(top + kPanelRows, rows.size); r += 4) {
                    const int64_t row = std::min(r, rows.size - 4);
                    for (int64_t c = left; c < right; c += Size) {
                        const int64_t column = std::min(c, columns.size - Size);
                        transposeStrip<Size>(source + row * kWord + column * columns.sourceStep, columns.sourceStep,
                                             target + row * rows.targetStep + column * kWord, rows.targetStep);
                    }
                }
            }
        }
    }
}

/// A square is a cache line each way, so each line of either side is visited once.
constexpr int64_t kSquare = 16;

#if HWY_MAX_BYTES == 64
HWY_INLINE void transposeSquare(const std::byte* source, int64_t sourceStep, std::byte* target, int64_t targetStep) {
    const hn::FixedTag<float, kSquare> d;
    hn::Vec<decltype(d)> lines[kSquare];
    GYRE_UNROLLED for (int64_t k = 0; k < kSquare; ++k) lines[k] = hn::LoadU(d, words(source + k * sourceStep));
    // Each round rotates the bits of an element's position by one, so four rounds swap its line and its lane.
    GYRE_UNROLLED for (int round = 0; round < 4; ++round) {
        hn::Vec<decltype(d)> sorted[kSquare];
        GYRE_UNROLLED for (int64_t k = 0; k < kSquare / 2; ++k) {
            sorted[k] = hn::ConcatEven(d, lines[2 * k + 1], lines[2 * k]);
            sorted[k + kSquare / 2] = hn::ConcatOdd(d, lines[2 * k + 1], lines[2 * k]);
        }
        GYRE_UNROLLED for (int64_t k = 0; k < kSquare; ++k) lines[k] = sorted[k];
    }
    GYRE_UNROLLED for (int64_t k = 0; k < kSquare; ++k) hn::StoreU(lines[k], d, words(target + k * targetStep));
}
#else
HWY_INLINE void transposeSquare(const std::byte* source, int64_t sourceStep, std::byte* target, int64_t targetStep) {
    // Lines that lie a multiple of 4 KB apart share a set of L1, so only a few of either side may be open at once.
    HWY_ALIGN float square[kSquare * kSquare];
    auto* const bytes = reinterpret_cast<std::byte*>(square);
    GYRE_UNROLLED for (int64_t column = 0; column < kSquare; column += kWideTile) {
        GYRE_UNROLLED for (int64_t row = 0; row < kSquare; row += 4) {
            transposeStrip<kWideTile>(source + row * kWord + column * sourceStep, sourceStep,
                                      bytes + (row * kSquare + column) * kWord, kSquare * kWord);
        }
    }
    GYRE_UNROLLED for (int64_t row = 0; row < kSquare; ++row) {
        const hn::FixedTag<float, kWideTile> d;
        GYRE_UNROLLED for (int64_t k = 0; k < kSquare; k += kWideTile) {
            hn::StoreU(hn::Load(d, square + row * kSquare + k), d, words(target + row * targetStep) + k);
        }
    }
}
#endif

void transposeSquares(const Axis* axes, size_t /*bytes*/, const std::byte* source, std::byte* target) {
    // The inner loop follows the side whose lines lie further apart, because only runs of lines are prefetched.
    constexpr int64_t kPanel = 1024;
    const Axis planes = axes[0], rows = axes[1], columns = axes[2];
    const bool followsSource = std::abs(columns.sourceStep) > std::abs(rows.targetStep);
    const Axis inner = followsSource ? rows : columns, outer = followsSource ? columns : rows;
    for (int64_t plane = 0; plane < planes.size; ++plane, source += planes.sourceStep, target += planes.targetStep) {
        for (int64_t first = 0; first < inner.size; first += kPanel) {
            for (int64_t o = 0; o < outer.size; o += kSquare) {
                const int64_t across = std::min(o, outer.size - kSquare);
                for (int64_t i = first; i < std::min(first + kPanel, inner.size); i += kSquare) {
                    const int64_t along = std::min(i, inner.size - kSquare);
                    transposeSquare(source + across * outer.sourceStep + along * inner.sourceStep, columns.sourceStep,
                                    target + across * outer.targetStep + along * inner.targetStep, rows.targetStep);
                }
            }
        }
    }
}

/// For two or three columns, with no gaps between the target's rows.
template <int64_t Count>
void interleave(const Axis* axes, size_t /*bytes*/, const std::byte* source, std::byte* target) {
    const hn::FixedTag<float, kWideTile> d;
    const Axis planes = axes[0], rows = axes[1], columns = axes[2];
    for (int64_t plane = 0; plane < planes.size; ++plane, source += planes.sourceStep, target += planes.targetStep) {
        for (int64_t r = 0; r < rows.size; r += kWideTile) {
            const int64_t row = std::min(r, rows.size - kWideTile);
            const auto load = [&](int64_t column)
                                  HWY_ATTR { return hn::LoadU(d, words(source + column * columns.sourceStep) + row); };
            if constexpr (Count == 2) {
                hn::StoreInterleaved2(load(0), load(1), d, words(target) + row * Count);
            } else {
                hn::StoreInterleaved3(load(0), load(1), load(2), d, words(target) + row * Count);
            }
        }
    }
}

/// For two or three rows, with no gaps between the source's columns.
template <int64_t Count>
void deinterleave(const Axis* axes, size_t /*bytes*/, const std::byte* source, std::byte* target) {
    const hn::FixedTag<float, kWideTile> d;
    const Axis planes = axes[0], rows = axes[1], columns = axes[2];
    for (int64_t plane = 0; plane < planes.size; ++plane, source += planes.sourceStep, target += planes.targetStep) {
        for (int64_t c = 0; c < columns.size; c += kWideTile) {
            const int64_t column = std::min(c, columns.size - kWideTile);
            hn::Vec<decltype(d)> first, second, third;
            if constexpr (Count == 2) {
                hn::LoadInterleaved2(d, words(source) + column * Count, first, second);
            } else {
                hn::LoadInterleaved3(d, words(source) + column * Count, first, second, third);
                hn::StoreU(third, d, words(target + 2 * rows.targetStep) + column);
            }
            hn::StoreU(first, d, words(target) + column);
            hn::StoreU(second, d, words(target + rows.targetStep) + column);
        }
    }
}

/// For rows that take every other element of the source, as the halves of a channel shuffle do.
void takeEveryOther(const Axis* axes, size_t /*bytes*/, const std::byte* source, std::byte* target) {
    const hn::FixedTag<float, kWideTile> d;
    const Axis planes = axes[0], rows = axes[1];
    const int64_t last = axes[2].size - kWideTile;
    for (int64_t plane = 0; plane < planes.size; ++plane) {
        for (int64_t row = 0; row < rows.size; ++row) {
            const float* from = words(source + plane * planes.sourceStep + row * rows.sourceStep);
            float* to = words(target + plane * planes.targetStep + row * rows.targetStep);
            for (int64_t k = 0; k < last; k += kWideTile) {
                hn::StoreU(hn::ConcatEven(d, hn::LoadU(d, from + 2 * k + kWideTile), hn::LoadU(d, from + 2 * k)), d,
                           to + k);
            }
            // The last vectors end with the last element, not with the gap after it.
            from += 2 * last - 1;
            hn::StoreU(hn::ConcatOdd(d, hn::LoadU(d, from + kWideTile), hn::LoadU(d, from)), d, to + last);
        }
    }
}

/// For pieces of at least Width bytes that are too short to pay for a call of memcpy.
template <int64_t Width>
void copyShortPieces(const Axis* axes, size_t bytes, const std::byte* source, std::byte* target) {
    const hn::FixedTag<uint8_t, Width> d;
    const Axis planes = axes[0], rows = axes[1], columns = axes[2];
    const int64_t last = static_cast<int64_t>(bytes) - Width;
    for (int64_t plane = 0; plane < planes.size; ++plane) {
        for (int64_t row = 0; row < rows.size; ++row) {
            const auto* from =
                reinterpret_cast<const uint8_t*>(source) + plane * planes.sourceStep + row * rows.sourceStep;
            auto* to = reinterpret_cast<uint8_t*>(target) + plane * planes.targetStep + row * rows.targetStep;
            for (int64_t column = 0; column < columns.size;
                 ++column, from += columns.sourceStep, to += columns.targetStep) {
                for (int64_t k = 0; k < last; k += Width) hn::StoreU(hn::LoadU(d, from + k), d, to + k);
                hn::StoreU(hn::LoadU(d, from + last), d, to + last);
            }
        }
    }
}

StridedCopy::Kernel findVectorKernel(const Axis& rows, const Axis& columns, int64_t bytes) {
    constexpr int64_t kLongestShortPiece = 512;
    if (bytes >= 16 && bytes <= kLongestShortPiece) {
        return bytes >= kWideTile * kWord ? copyShortPieces<kWideTile * kWord> : copyShortPieces<16>;
    }
    if (bytes != kWord || columns.targetStep != kWord) return nullptr;
    if (rows.sourceStep != kWord) {
        return columns.sourceStep == 2 * kWord && columns.size > kWideTile ? takeEveryOther : nullptr;
    }
    if (rows.size >= kSquare && columns.size >= kSquare) return transposeSquares;
    if (rows.size >= 4 && columns.size >= kWideTile) return transposeTiles<kWideTile>;
    if (rows.size >= 4 && columns.size >= 4) return transposeTiles<4>;
    if (rows.size >= kWideTile && rows.targetStep == columns.size * kWord) {
        return columns.size == 2 ? interleave<2> : interleave<3>;
    }
    if (columns.size >= kWideTile && columns.sourceStep == rows.size * kWord) {
        return rows.size == 2 ? deinterleave<2> : deinterleave<3>;
    }
    return nullptr;
}

#endif

/// Converts as many whole vectors as the processor can do exactly, and returns the number of their elements.
int64_t convertHalves([[maybe_unused]] const void* source, [[maybe_unused]] void* target, [[maybe_unused]] bool widen,
                      [[maybe_unused]] int64_t count) {
    int64_t done = 0;
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    const hn::ScalableTag<float> d;
    const hn::Rebind<hwy::float16_t, decltype(d)> halves;
    for (const auto lanes = static_cast<int64_t>(hn::Lanes(d)); done + lanes <= count; done += lanes) {
        if (widen) {
            const auto narrow = hn::LoadU(halves, static_cast<const hwy::float16_t*>(source) + done);
            hn::StoreU(hn::PromoteTo(d, narrow), d, static_cast<float*>(target) + done);
        } else {
            const auto wide = hn::LoadU(d, static_cast<const float*>(source) + done);
            hn::StoreU(hn::DemoteTo(halves, wide), halves, static_cast<hwy::float16_t*>(target) + done);
        }
    }
#endif
    return done;
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(findVectorKernel);
HWY_EXPORT(convertHalves);

namespace {

using Axis = StridedCopy::Axis;

constexpr size_t kKernelAxes = 3;
/// A core copies about 10 bytes a nanosecond beyond L1.
constexpr double kNanosecondsPerByte = 0.1;
/// Below this, a copy is done before another core could fetch its source from this one's cache.
constexpr int64_t kSharedBytes = int64_t{128} << 10;

/// Bytes is the size of a piece, or 0 for any size.
template <size_t Bytes>
void copyPieces(const Axis* axes, size_t bytes, const std::byte* source, std::byte* target) {
    const Axis planes = axes[0], rows = axes[1], columns = axes[2];
    for (int64_t plane = 0; plane < planes.size; ++plane) {
        for (int64_t row = 0; row < rows.size; ++row) {
            const std::byte* from = source + plane * planes.sourceStep + row * rows.sourceStep;
            std::byte* to = target + plane * planes.targetStep + row * rows.targetStep;
#pragma GCC unroll 4
            for (int64_t column = 0; column < columns.size; ++column) {
                std::memcpy(to + column * columns.targetStep, from + column * columns.sourceStep,
                            Bytes == 0 ? bytes : Bytes);
            }
        }
    }
}

/// Each row of the target has no gaps, and repeats one piece.
template <typename Piece>
void fillRows(const Axis* axes, size_t /*bytes*/, const std::byte* source, std::byte* target) {
    const Axis planes = axes[0], rows = axes[1], columns = axes[2];
    for (int64_t plane = 0; plane < planes.size; ++plane) {
        for (int64_t row = 0; row < rows.size; ++row) {
            Piece piece;
            std::memcpy(&piece, source + plane * planes.sourceStep + row * rows.sourceStep, sizeof(piece));
            std::byte* to = target + plane * planes.targetStep + row * rows.targetStep;
            for (int64_t column = 0; column < columns.size; ++column, to += sizeof(piece)) {
                std::memcpy(to, &piece, sizeof(piece));
            }
        }
    }
}

/// The same for pieces of any size. Each copy doubles what the row has, up to a length that stays in L1.
void repeatPieces(const Axis* axes, size_t bytes, const std::byte* source, std::byte* target) {
    constexpr size_t kLongestCopy = 4096;
    const Axis planes = axes[0], rows = axes[1];
    const size_t rowBytes = bytes * static_cast<size_t>(axes[2].size);
    for (int64_t plane = 0; plane < planes.size; ++plane) {
        for (int64_t row = 0; row < rows.size; ++row) {
            std::byte* to = target + plane * planes.targetStep + row * rows.targetStep;
            std::memcpy(to, source + plane * planes.sourceStep + row * rows.sourceStep, bytes);
            for (size_t done = bytes, length = bytes; done < rowBytes; done += length) {
                if (done <= kLongestCopy) length = done;
                std::memcpy(to + done, to, std::min(length, rowBytes - done));
            }
        }
    }
}

StridedCopy::Kernel plainKernel(size_t bytes, bool fills) {
    switch (bytes) {
        case 1: return fills ? fillRows<uint8_t> : copyPieces<1>;
        case 2: return fills ? fillRows<uint16_t> : copyPieces<2>;
        case 4: return fills ? fillRows<uint32_t> : copyPieces<4>;
        case 8: return fills ? fillRows<uint64_t> : copyPieces<8>;
        case 12: return copyPieces<12>;
        default: return copyPieces<0>;
    }
}

}  // namespace

StridedCopy::StridedCopy(size_t elementSize, const Shape& shape, const engine::Strides& sourceStrides,
                         const engine::Strides& targetStrides) {
    const auto size = static_cast<int64_t>(elementSize);
    totalBytes_ = shape.total() * size;
    if (totalBytes_ == 0) return;

    // The loops follow the target's order, and those that continue each other on both sides become one.
    size_t count = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] == 1) continue;
        const Axis next{shape[axis], sourceStrides[axis] * size, targetStrides[axis] * size};
        size_t place = count++;
        for (; place > 0 && std::abs(axes_[place - 1].targetStep) < std::abs(next.targetStep); --place) {
            axes_[place] = axes_[place - 1];
        }
        axes_[place] = next;
    }
    for (size_t axis = 0; axis < count; ++axis) {
        Axis inner = axes_[axis];
        if (rank_ > 0 && axes_[rank_ - 1].sourceStep == inner.sourceStep * inner.size &&
            axes_[rank_ - 1].targetStep == inner.targetStep * inner.size) {
            inner.size *= axes_[--rank_].size;
        }
        axes_[rank_++] = inner;
    }

    pieceBytes_ = elementSize;
    if (rank_ > 0 && axes_[rank_ - 1].sourceStep == size && axes_[rank_ - 1].targetStep == size) {
        pieceBytes_ *= static_cast<size_t>(axes_[--rank_].size);
    }
    if (rank_ == 0) return;
    for (; rank_ < kKernelAxes; ++rank_) {
        std::copy_backward(axes_.begin(), axes_.begin() + kKernelAxes - 1, axes_.begin() + kKernelAxes);
        axes_[0] = {};
    }
    chooseKernel();
}

void StridedCopy::chooseKernel() {
    const auto piece = static_cast<int64_t>(pieceBytes_);
    Axis* const columns = &axes_[rank_ - 1];
    Axis* const rows = columns - 1;
    const bool fills = columns->sourceStep == 0 && columns->targetStep == piece;
    kernel_ = plainKernel(pieceBytes_, fills);
    name_ = fills ? "fill" : "strided";
    if (fills && (pieceBytes_ > sizeof(uint64_t) || !std::has_single_bit(pieceBytes_))) kernel_ = repeatPieces;
    if (fills) return;

    // Small pieces are read along the axis that has them side by side, if there is one, to use whole cache lines.
    const bool isSmall = pieceBytes_ <= sizeof(uint64_t);
    Axis* const adjacent =
        std::find_if(axes_.data(), columns, [&](const Axis& axis) { return axis.sourceStep == piece; });
    const bool transposes = isSmall && adjacent != columns;
    if (transposes) std::rotate(adjacent, adjacent + 1, columns);
    const bool wholeWords = std::all_of(axes_.data(), columns + 1, [](const Axis& axis) {
        return (axis.sourceStep | axis.targetStep) % static_cast<int64_t>(sizeof(float)) == 0;
    });
    const Kernel inVectors = HWY_DYNAMIC_DISPATCH(findVectorKernel)(*rows, *columns, piece);
    if (inVectors != nullptr && (wholeWords || !isSmall)) {
        kernel_ = inVectors;
        if (transposes) name_ = "transpose";
        return;
    }
    if (!isSmall) return;
    // Starting a loop costs as much as copying a few elements.
    constexpr int64_t kShortLoop = 8;
    if (columns->size < kShortLoop && rows->size > columns->size) std::swap(*rows, *columns);
}

void StridedCopy::runLoops(const Axes& axes, size_t axis, const std::byte* source, std::byte* target) const {
    if (axis + kKernelAxes == rank_) return kernel_(&axes[axis], pieceBytes_, source, target);
    for (int64_t k = 0; k < axes[axis].size; ++k) {
        runLoops(axes, axis + 1, source + k * axes[axis].sourceStep, target + k * axes[axis].targetStep);
    }
}

void StridedCopy::run(const void* source, void* target) const {
    if (kernel_ != nullptr) {
        runLoops(axes_, 0, static_cast<const std::byte*>(source), static_cast<std::byte*>(target));
    } else if (totalBytes_ != 0) {
        std::memcpy(target, source, pieceBytes_);
    }
}

void StridedCopy::run(const void* source, void* target, engine::ThreadPool& pool) const {
    if (kernel_ == nullptr) return copyBytes(source, target, static_cast<size_t>(totalBytes_), pool);
    if (totalBytes_ < kSharedBytes || pool.threads() == 1) return run(source, target);
    const auto* from = static_cast<const std::byte*>(source);
    auto* to = static_cast<std::byte*>(target);

    // The outermost loop that is long enough is shared. The two innermost are cut only into whole tiles.
    constexpr int64_t kTileGrain = 16;
    const auto grainOf = [&](size_t axis) { return axis + 2 < rank_ ? 1 : kTileGrain; };
    const auto partsOf = [&](size_t axis) { return std::max<int64_t>(axes_[axis].size / grainOf(axis), 1); };
    size_t shared = 0;
    for (size_t axis = 1; axis < rank_ && partsOf(shared) < int64_t{4} * pool.threads(); ++axis) {
        if (partsOf(axis) > partsOf(shared)) shared = axis;
    }
    const int64_t parts = partsOf(shared);
    const double nanosecondsEach = kNanosecondsPerByte * static_cast<double>(totalBytes_) / static_cast<double>(parts);
    pool.parallelFor(parts, nanosecondsEach, [&](int64_t first, int64_t last, int /*worker*/) {
        Axes axes = axes_;
        Axis& part = axes[shared];
        const int64_t start = first * grainOf(shared);
        part.size = (last == parts ? part.size : last * grainOf(shared)) - start;
        runLoops(axes, 0, from + start * part.sourceStep, to + start * part.targetStep);
    });
}

void copyBytes(const void* source, void* target, size_t bytes, engine::ThreadPool& pool) {
    const auto count = static_cast<int64_t>(bytes);
    if (count < kSharedBytes) {
        if (count != 0) std::memcpy(target, source, bytes);
        return;
    }
    pool.parallelFor(count, kNanosecondsPerByte, [&](int64_t first, int64_t last, int /*worker*/) {
        std::memcpy(static_cast<std::byte*>(target) + first, static_cast<const std::byte*>(source) + first,
                    static_cast<size_t>(last - first));
    });
}

void convert(const void* source, DataType sourceType, void* target, DataType targetType, int64_t count,
             engine::ThreadPool& pool) {
    if (sourceType == targetType) return copyBytes(source, target, count * sizeOf(sourceType), pool);
    const bool halves =
        engine::typeSet(sourceType, targetType) == engine::typeSet(DataType::Float16, DataType::Float32);
    const ConversionLoop loop = findConversionLoop(sourceType, targetType);
    pool.parallelFor(count, halves || loop != nullptr ? 0.2 : 1, [&](int64_t first, int64_t last, int /*worker*/) {
        const auto from = [&] { return static_cast<const std::byte*>(source) + first * sizeOf(sourceType); };
        const auto to = [&] { return static_cast<std::byte*>(target) + first * sizeOf(targetType); };
        if (loop != nullptr) return loop(from(), to(), last - first);
        if (halves) {
            first += HWY_DYNAMIC_DISPATCH(convertHalves)(from(), to(), sourceType == DataType::Float16, last - first);
        }
        engine::convertElements(from(), sourceType, to(), targetType, last - first);
    });
}

}  // namespace gyre::kernels
#endif
