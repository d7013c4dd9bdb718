#include "core/memory.hpp"
#include "kernels/integer/convolution.hpp"
#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#ifndef GYRE_KERNELS_INTEGER_DEPTHWISE_PIECE
#define GYRE_KERNELS_INTEGER_DEPTHWISE_PIECE
namespace gyre::kernels {

/// Some pixels of a row of the output. Each four of the input rows under it become a line of quads [pixel, channel].
struct DepthwisePiece {
    const IntegerConvolutionArgs& args;
    const WindowAxis& axis;
    int64_t channels;
    bool isSigned;
    /// Null for a row of padding.
    const uint8_t* const* sources;
    int64_t sourceCount;
    IndexRange outputs;
    /// The epilogue's row for the first of the outputs.
    int64_t firstRow;
    uint8_t* lines;
    int64_t lineBytes;
    const int64_t* quadOffsets;
};

}  // namespace gyre::kernels
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/integer/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kStride = SumBlock::kStride;

/// Writes the line of the four source rows from `firstSource` on, and up to four vectors past its end.
void writeLine(const DepthwisePiece& piece, int64_t firstSource, uint8_t* line) {
    const hn::ScalableTag<uint8_t> d;
    constexpr auto kBytes = static_cast<int64_t>(hn::MaxLanes(d));
    const IndexRange reach = piece.axis.reach(piece.outputs);
    const int64_t first = std::clamp<int64_t>(0, reach.first, reach.last);
    const int64_t last = std::clamp(piece.axis.input, first, reach.last);
    const auto zeroPoint = static_cast<uint8_t>(piece.args.zeroPoint);
    const auto fill = [&](uint8_t* target, int64_t pixels) HWY_ATTR {
        const int64_t bytes = 4 * pixels * piece.channels;
        for (int64_t k = 0; k < bytes; k += kBytes) hn::StoreU(hn::Set(d, zeroPoint), d, target + k);
        return target + bytes;
    };
    line = fill(line, first - reach.first);

    // A row of padding, or one past the last, reads the same vector again and again.
    const auto flip = hn::Set(d, piece.isSigned ? 0x80 : 0);
    HWY_ALIGN uint8_t padding[kBytes];
    hn::Store(hn::Xor(hn::Set(d, zeroPoint), flip), d, padding);
    const uint8_t* rows[4];
    int64_t steps[4];
    for (int64_t k = 0; k < 4; ++k) {
        const uint8_t* row =
            firstSource + k < piece.sourceCount && first < last ? piece.sources[firstSource + k] : nullptr;
        rows[k] = row != nullptr ? row + first * piece.channels : padding;
        steps[k] = row != nullptr ? kBytes : 0;
    }
    const int64_t count = (last - first) * piece.channels;
    for (int64_t k = 0; k < count; k += kBytes) {
        const auto next = [&](int row) HWY_ATTR {
            return hn::Xor(hn::LoadU(d, std::exchange(rows[row], rows[row] + steps[row])), flip);
        };
        hn::StoreInterleaved4(next(0), next(1), next(2), next(3), d, line + 4 * k);
    }
    fill(line + 4 * count, reach.last - last);
}

/// One vector of channels of some pixels.
struct Strip {
    const uint8_t* lines;
    int64_t pixelStep;
    int64_t pixels;
    const int64_t* quadOffsets;
    int64_t quads;
    const int8_t* weights;
    int64_t weightStride;
    const int32_t* start;
    int32_t* sums;
};

/// With the weights in registers.
template <class Dot, int kQuads>
HWY_INLINE void sumShortWindows(const Strip strip) {
    const IntegerVector start = hn::Load(Integers(), strip.start);
    typename Dot::Weights weights[kQuads];
    const uint8_t* taps[kQuads];
    GYRE_UNROLLED for (int quad = 0; quad < kQuads; ++quad) {
        weights[quad] = Dot::weights(loadQuads(strip.weights + quad * strip.weightStride));
        taps[quad] = strip.lines + strip.quadOffsets[quad];
    }
    for (int64_t pixel = 0, at = 0; pixel < strip.pixels; ++pixel, at += strip.pixelStep) {
        IntegerVector sum = start;
        GYRE_UNROLLED for (int quad = 0; quad < kQuads; ++quad) {
            sum = Dot::add(sum, Dot::inputs(loadQuads(taps[quad] + at)), weights[quad]);
        }
        hn::Store(sum, Integers(), strip.sums + pixel * kStride);
    }
}

/// Four pixels at a time. The last pixel is repeated to fill a four.
template <class Dot>
HWY_INLINE void sumLongWindows(const Strip strip) {
    constexpr int kPixels = 4;
    static_assert(SumBlock::kMaxRows % kPixels == 0);
    for (int64_t first = 0; first < strip.pixels; first += kPixels) {
        IntegerVector sums[kPixels];
        const uint8_t* windows[kPixels];
        GYRE_UNROLLED for (int k = 0; k < kPixels; ++k) {
            sums[k] = hn::Load(Integers(), strip.start);
            windows[k] = strip.lines + std::min(first + k, strip.pixels - 1) * strip.pixelStep;
        }
        for (int64_t quad = 0; quad < strip.quads; ++quad) {
            const auto weights = Dot::weights(loadQuads(strip.weights + quad * strip.weightStride));
            GYRE_UNROLLED for (int k = 0; k < kPixels; ++k) {
                sums[k] = Dot::add(sums[k], Dot::inputs(loadQuads(windows[k] + strip.quadOffsets[quad])), weights);
            }
        }
        GYRE_UNROLLED for (int k = 0; k < kPixels; ++k)
            hn::Store(sums[k], Integers(), strip.sums + (first + k) * kStride);
    }
}

/// Takes each window's sum, times the weights' zero points, off the sums.
template <class Dot>
HWY_INLINE void subtractZeroPoints(const Strip strip, const int8_t* ones, const int32_t* zeroPoints) {
    const Integers d;
    for (int64_t pixel = 0; pixel < strip.pixels; ++pixel) {
        IntegerVector sum = hn::Zero(d);
        for (int64_t quad = 0; quad < strip.quads; ++quad) {
            const auto inputs = Dot::inputs(loadQuads(strip.lines + pixel * strip.pixelStep + strip.quadOffsets[quad]));
            sum = Dot::add(sum, inputs, Dot::weights(broadcastQuad(ones + 4 * quad)));
        }
        int32_t* target = strip.sums + pixel * kStride;
        hn::Store(hn::Sub(hn::Load(d, target), hn::Mul(sum, hn::LoadU(d, zeroPoints))), d, target);
    }
}

template <class Dot>
void sumWindows(const DepthwisePiece& piece) {
    const BytePanels b = piece.args.weights;
    const IntegerEpilogue& epilogue = piece.args.epilogue;
    const int64_t pixels = piece.outputs.size(), pixelStep = pixels > 1 ? 4 * piece.axis.stride * piece.channels : 0;
    const int32_t* zeroPoints = b.zeroPoints();
    alignas(64) std::array<int32_t, SumBlock::kMaxRows * kStride> sums;
    alignas(64) std::array<int32_t, kStride> start;
    for (int64_t panel = 0; panel < b.count(); ++panel) {
        const int64_t first = panel * BytePanels::kWidth, columns = b.columnsOf(panel), stride = b.strideOf(panel);
        const int8_t* weights = b.panel(panel);
        writeStartingSums(b, panel, piece.args.zeroPoint - Dot::kInputShift,
                          epilogue.bias != nullptr ? epilogue.bias + first : nullptr, start.data());
        for (int64_t k = 0; k < columns; k += kLanes) {
            const Strip strip{piece.lines + 4 * (first + k),
                              pixelStep,
                              pixels,
                              piece.quadOffsets,
                              b.quads(),
                              weights + 4 * k,
                              stride,
                              &start[k],
                              &sums[k]};
            b.quads() == 3 ? sumShortWindows<Dot, 3>(strip) : sumLongWindows<Dot>(strip);
            if (zeroPoints != nullptr) subtractZeroPoints<Dot>(strip, b.ones(), zeroPoints + first + k);
        }
        finishSums(epilogue, {sums.data(), piece.firstRow, first, pixels, columns});
    }
}

}  // namespace

void convolvePiece(const DepthwisePiece& piece, DotPath path) {
    for (int64_t line = 0; 4 * line < piece.sourceCount; ++line) {
        writeLine(piece, 4 * line, piece.lines + line * piece.lineBytes);
    }
    withDot(path, [&]<class Dot>(Dot) HWY_ATTR { sumWindows<Dot>(piece); });
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

using engine::ceilDiv, engine::checkedAdd, engine::checkedMultiply;

HWY_EXPORT(convolvePiece);

namespace {

/// What the lines of a piece should take of the first cache, unless that leaves it very few pixels.
constexpr int64_t kPieceBytes = 24 * 1024;
constexpr int64_t kFewestPixels = 8;
/// What writeLine may write past a line, with vectors of 64 bytes.
constexpr int64_t kLineSlack = 256;
constexpr double kNanosecondsPerQuad = 0.03;

}  // namespace

IntegerDepthwise::IntegerDepthwise(IntegerConvolutionShape shape, int threads)
    : shape_(std::move(shape)), threads_(threads), outputRows_(shape_.batch) {
    for (size_t axis = 0; axis + 1 < shape_.window.size(); ++axis) {
        outerTaps_ *= shape_.window[axis].kernel;
        outputRows_ *= shape_.window[axis].output;
    }
    const WindowAxis& last = shape_.window.back();
    const int64_t lines = ceilDiv(outerTaps_, 4);
    const int64_t pixels = kPieceBytes / (4 * lines * shape_.channels) / last.stride;
    piecesPerRow_ = ceilDiv(last.output, std::clamp(pixels, kFewestPixels, SumBlock::kMaxRows));
    const int64_t span = last.reach({0, ceilDiv(last.output, piecesPerRow_)}).size();
    lineBytes_ = checkedAdd(checkedMultiply(span, 4 * shape_.channels), kLineSlack + 63) / 64 * 64;
    workerBytes_ =
        checkedAdd(checkedMultiply(lineBytes_, lines), engine::roundUp(outerTaps_ * int64_t{sizeof(void*)}, 64));
}

size_t IntegerDepthwise::scratchBytes() const { return static_cast<size_t>(checkedMultiply(workerBytes_, threads_)); }

void IntegerDepthwise::prepare(size_t memoryLimit) {
    const WindowAxis& last = shape_.window.back();
    const int64_t lines = ceilDiv(outerTaps_, 4);
    engine::checkMemory(static_cast<size_t>(last.kernel * lines) * sizeof(int64_t), memoryLimit);
    for (int64_t tap = 0; tap < last.kernel; ++tap) {
        for (int64_t line = 0; line < lines; ++line) {
            quadOffsets_.push_back(line * lineBytes_ + tap * last.dilation * 4 * shape_.channels);
        }
    }
}

void IntegerDepthwise::findSourceRows(const uint8_t* input, int64_t outputRow, const uint8_t** sources) const {
    const std::vector<WindowAxis>& window = shape_.window;
    std::array<int64_t, Shape::kMaxRank> position{};
    int64_t step = window.back().input * shape_.channels;
    for (size_t axis = window.size() - 1; axis-- > 0; outputRow /= window[axis].output) {
        position[axis] = outputRow % window[axis].output;
        step *= window[axis].input;
    }
    // The rows of the axes so far are expanded in place, last first, by the taps of the next axis.
    sources[0] = input + outputRow * step;
    int64_t count = 1;
    for (size_t axis = 0; axis + 1 < window.size(); ++axis) {
        const WindowAxis& along = window[axis];
        step /= std::max<int64_t>(along.input, 1);
        for (int64_t k = count; k-- > 0;) {
            const uint8_t* row = sources[k];
            for (int64_t tap = 0; tap < along.kernel; ++tap) {
                const int64_t at = along.start(position[axis]) + tap * along.dilation;
                sources[k * along.kernel + tap] =
                    row != nullptr && at >= 0 && at < along.input ? row + at * step : nullptr;
            }
        }
        count *= along.kernel;
    }
}

void IntegerDepthwise::run(const IntegerConvolutionArgs& args, engine::ThreadPool& pool) const {
    const WindowAxis& last = shape_.window.back();
    const DotPath path = chooseDotPath(args.weights.isNarrow());
    const auto convolve = HWY_DYNAMIC_DISPATCH(convolvePiece);
    const double nanosecondsEach = kNanosecondsPerQuad * static_cast<double>(args.weights.quads()) *
                                   static_cast<double>(ceilDiv(last.output, piecesPerRow_) * shape_.channels);
    pool.parallelFor(outputRows_ * piecesPerRow_, nanosecondsEach, [&](int64_t first, int64_t end, int worker) {
        uint8_t* lines = static_cast<uint8_t*>(args.scratch) + worker * workerBytes_;
        auto* sources = reinterpret_cast<const uint8_t**>(lines + ceilDiv(outerTaps_, 4) * lineBytes_);
        for (int64_t index = first; index < end; ++index) {
            const int64_t row = index / piecesPerRow_, part = index % piecesPerRow_;
            if (part == 0 || index == first) findSourceRows(args.input, row, sources);
            const IndexRange outputs = IndexRange{0, last.output}.part(part, piecesPerRow_);
            convolve({args, last, shape_.channels, shape_.isSigned, sources, outerTaps_, outputs,
                      row * last.output + outputs.first, lines, lineBytes_, quadOffsets_.data()},
                     path);
        }
    });
}

}  // namespace gyre::kernels
#endif
