// The polynomials are evaluated at 0, ±a, ±b and infinity, with a = 1 / √2 and b = √2. These cost no more than the
// usual ±1 and ±2, and leave less than half of their rounding error. The divisions of Lagrange's formula are all in
// the output's transform, so that the weights' is cheap enough to repeat on every run.

#include "kernels/convolution/winograd_transforms.hpp"

#include "kernels/simd_targets.hpp"

#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/winograd_transforms.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using winograd::kInputs;
using winograd::kOutputs;

constexpr float kB = std::numbers::sqrt2_v<float>;
constexpr float kA = kB / 2;
constexpr float kASquared = 0.5f;
constexpr float kBSquared = 2;
/// One over the product of the distances from ±a, or ±b, to the other finite points. The weights' points at ±a
/// are divided by a², which leaves their transform only the factors b and b².
constexpr float kWeightOfA = kASquared / (2 * kASquared * (kASquared - kBSquared));
constexpr float kWeightOfB = 1 / (2 * kBSquared * (kBSquared - kASquared));

/// x * factor + y
HWY_INLINE Vector plus(Vector y, float factor, Vector x) { return hn::MulAdd(x, hn::Set(Floats(), factor), y); }
HWY_INLINE Vector minus(Vector y, float factor, Vector x) { return hn::NegMulAdd(x, hn::Set(Floats(), factor), y); }
HWY_INLINE Vector times(float factor, Vector x) { return hn::Mul(x, hn::Set(Floats(), factor)); }

HWY_INLINE void inputPoints(const Vector (&x)[kInputs], Vector (&points)[kInputs]) {
    const Vector evenA = minus(x[4], kBSquared, x[2]);
    const Vector oddA = minus(x[3], kBSquared, x[1]);
    const Vector evenB = minus(x[4], kASquared, x[2]);
    const Vector oddB = minus(x[3], kASquared, x[1]);
    points[0] = minus(hn::Add(x[0], evenA), kASquared, x[2]);
    points[1] = plus(evenA, kA, oddA);
    points[2] = minus(evenA, kA, oddA);
    points[3] = plus(evenB, kB, oddB);
    points[4] = minus(evenB, kB, oddB);
    points[5] = minus(minus(x[5], kBSquared, oddB), kASquared, x[3]);
}

HWY_INLINE void weightPoints(Vector first, Vector middle, Vector last, Vector (&points)[kInputs]) {
    const Vector evenA = plus(last, kBSquared, first);
    const Vector evenB = plus(first, kBSquared, last);
    points[0] = first;
    points[1] = plus(evenA, kB, middle);
    points[2] = minus(evenA, kB, middle);
    points[3] = plus(evenB, kB, middle);
    points[4] = minus(evenB, kB, middle);
    points[5] = last;
}

HWY_INLINE void outputValues(const Vector (&points)[kInputs], Vector (&y)[kOutputs]) {
    const Vector evenA = hn::Add(points[1], points[2]);
    const Vector oddA = hn::Sub(points[1], points[2]);
    const Vector evenB = hn::Add(points[3], points[4]);
    const Vector oddB = hn::Sub(points[3], points[4]);
    y[0] = plus(plus(points[0], kWeightOfA, evenA), kWeightOfB, evenB);
    y[1] = plus(times(kWeightOfA * kA, oddA), kWeightOfB * kB, oddB);
    y[2] = plus(times(kWeightOfA * kASquared, evenA), kWeightOfB * kBSquared, evenB);
    y[3] = plus(plus(points[5], kWeightOfA * kASquared * kA, oddA), kWeightOfB * kBSquared * kB, oddB);
}

/// Stores six points, and returns where the next go.
HWY_INLINE float* storePoints(const Vector (&points)[kInputs], float* target, int64_t pointStride) {
    GYRE_UNROLLED for (const Vector& point : points) {
        hn::StoreU(point, Floats(), target);
        target += pointStride;
    }
    return target;
}

HWY_INLINE float sumOf(Vector lanes) { return hn::GetLane(hn::SumOfLanes(Floats(), lanes)); }

/// The other lanes become 0.
HWY_INLINE Vector firstLanes(Vector lanes, int64_t count) {
    return hn::IfThenElseZero(hn::FirstN(Floats(), static_cast<size_t>(std::min(kLanes, count))), lanes);
}

/// The sums of squares of kPixels pixels.
template <int kPixels>
HWY_INLINE void measure(const float* const* pixels, IndexRange channels, float* energies) {
    Tile<kPixels, 1> squares;
    squares.clear();
    for (int64_t channel = channels.first; channel < channels.last; channel += kLanes) {
        GYRE_UNROLLED for (int k = 0; k < kPixels; ++k) {
            const Vector value = firstLanes(hn::LoadU(Floats(), pixels[k] + channel), channels.last - channel);
            squares.sums[k][0] = hn::MulAdd(value, value, squares.sums[k][0]);
        }
    }
    GYRE_UNROLLED for (int k = 0; k < kPixels; ++k) energies[k] = sumOf(squares.sums[k][0]);
}

/// Two positions along an axis of a tile, such that each of its first `outputs` windows holds one. They avoid the
/// padding of a convolution that keeps its size.
constexpr std::array<int, 2> anchorsFor(int outputs) {
    return outputs == 1 ? std::array{1, 1} : std::array{2, outputs == kOutputs ? 3 : 2};
}

using winograd::LeanProduct;

/// One row of points. Its three weights are b² * doubled + single + factor * middle, or in the first and last row
/// just `single`, where each of these is a row of the 3x3 kernel.
struct LeanRow {
    const float* inputs;
    float* sums;
    const float* single;
    const float* doubled;
    const float* middle;
    float factor;
};

/// The points of a row that one pass covers: all six where 24 sums fit the registers, else a pair.
enum class Points { All, Ends, OfA, OfB };

constexpr int kPasses = kernels::HWY_NAMESPACE::kHas32Registers ? 1 : 3;

constexpr bool covers(Points points, int point) {
    return points == Points::All || points == (point % 5 == 0 ? Points::Ends : point <= 2 ? Points::OfA : Points::OfB);
}

using LeanSums = Tile<kInputs, LeanProduct::kTiles>;

template <Points kCovered, int kPoint>
HWY_INLINE void addPoint(LeanSums& tile, const float* inputs, Vector weight) {
    if constexpr (covers(kCovered, kPoint)) {
        GYRE_UNROLLED for (int k = 0; k < LeanProduct::kTiles; ++k) {
            const float input = inputs[(kPoint * LeanProduct::kTiles + k) * LeanProduct::kChannels];
            tile.sums[kPoint][k] = plus(tile.sums[kPoint][k], input, weight);
        }
    }
}

/// Adds the row's first channel, and moves on to the next.
template <bool kIsInner, Points kCovered>
HWY_INLINE void addChannel(LeanSums& tile, LeanRow& row) {
    const auto weight = [&](int column) HWY_ATTR {
        const auto load = [&](const float* taps) HWY_ATTR { return hn::Load(Floats(), taps + column * kLanes); };
        if constexpr (!kIsInner) return load(row.single);
        return plus(plus(load(row.single), kBSquared, load(row.doubled)), row.factor, load(row.middle));
    };
    // This is weightPoints, with each point used as soon as it is made: there are no registers to keep them in.
    const Vector first = weight(0);
    const Vector last = weight(2);
    const Vector middle = weight(1);
    addPoint<kCovered, 0>(tile, row.inputs, first);
    addPoint<kCovered, 5>(tile, row.inputs, last);
    const Vector evenA = plus(last, kBSquared, first);
    const Vector evenB = plus(first, kBSquared, last);
    addPoint<kCovered, 1>(tile, row.inputs, plus(evenA, kB, middle));
    addPoint<kCovered, 2>(tile, row.inputs, minus(evenA, kB, middle));
    addPoint<kCovered, 3>(tile, row.inputs, plus(evenB, kB, middle));
    addPoint<kCovered, 4>(tile, row.inputs, minus(evenB, kB, middle));
    ++row.inputs;
    row.single += 9 * kLanes;
    row.doubled += 9 * kLanes;
    row.middle += 9 * kLanes;
}

template <bool kIsInner, Points kCovered>
HWY_NOINLINE void multiplyPoints(const LeanProduct& product, const LeanRow& start, uintptr_t& upcoming,
                                 uintptr_t step) {
    const Floats d;
    LeanRow row = start;
    constexpr int kTiles = LeanProduct::kTiles;
    LeanSums tile;
    tile.load({row.sums, kTiles * kLanes});
    // Meanwhile it fetches the next row's inputs, each pass its own share of them, and some of the next weights.
    constexpr int kRowFloats = kInputs * kTiles * LeanProduct::kChannels;
    constexpr int kPass = kCovered == Points::All ? 0 : static_cast<int>(kCovered) - 1;
    const float* nextInputs = row.inputs + kRowFloats + kPass * kRowFloats / kPasses;
    uintptr_t nextWeights = upcoming;
    const float* const end = row.inputs + product.channels;
    do {
        addChannel<kIsInner, kCovered>(tile, row);
        __builtin_prefetch(nextInputs);
        __builtin_prefetch(reinterpret_cast<const void*>(nextWeights), 0, 2);
        nextInputs += kRowFloats / kPasses / LeanProduct::kChannels;
        nextWeights += step;
    } while (row.inputs != end);
    upcoming = nextWeights;
    GYRE_UNROLLED for (int point = 0; point < kInputs; ++point) {
        if (!covers(kCovered, point)) continue;
        GYRE_UNROLLED for (int k = 0; k < kTiles; ++k)
            hn::Store(tile.sums[point][k], d, row.sums + (point * kTiles + k) * kLanes);
    }
}

template <bool kIsInner>
HWY_INLINE void multiplyRow(const LeanProduct& product, const LeanRow& row, uintptr_t& upcoming, uintptr_t step) {
    if constexpr (kPasses == 1) {
        multiplyPoints<kIsInner, Points::All>(product, row, upcoming, step);
    } else {
        multiplyPoints<kIsInner, Points::Ends>(product, row, upcoming, step);
        multiplyPoints<kIsInner, Points::OfA>(product, row, upcoming, step);
        multiplyPoints<kIsInner, Points::OfB>(product, row, upcoming, step);
    }
}

}  // namespace

void multiplyLean(const LeanProduct& product) {
    const float* const top = product.weights;
    const float* const middle = top + 3 * kLanes;
    const float* const bottom = middle + 3 * kLanes;
    constexpr int64_t kFetches = kInputs * kPasses * LeanProduct::kChannels;
    const auto step = static_cast<uintptr_t>((product.upcomingBytes + kFetches - 1) / kFetches);
    auto upcoming = reinterpret_cast<uintptr_t>(product.upcoming);
    for (int index = 0; index < kInputs; ++index) {
        const int64_t first = index * kInputs * LeanProduct::kTiles;
        const bool startsFromTop = index == 0 || index == 3 || index == 4;
        const LeanRow row{product.inputs + first * LeanProduct::kChannels,
                          product.sums + first * kLanes,
                          startsFromTop ? top : bottom,
                          startsFromTop ? bottom : top,
                          middle,
                          index % 2 == 1 ? kB : -kB};
        index % 5 == 0 ? multiplyRow<false>(product, row, upcoming, step)
                       : multiplyRow<true>(product, row, upcoming, step);
    }
}

winograd::TileEnergy transformInputTile(const winograd::InputTile& tile, IndexRange channels, float* target,
                                        int64_t pointStride) {
    const Floats d;
    Vector total = hn::Zero(d);
    for (int64_t channel = channels.first; channel < channels.last; channel += kLanes, target += kLanes) {
        Vector rows[kInputs][kInputs];
        // Two sums, so that neither is a long chain of dependent steps.
        Vector squares[2] = {hn::Zero(d), hn::Zero(d)};
        for (int row = 0; row < kInputs; ++row) {
            Vector values[kInputs];
            GYRE_UNROLLED for (int k = 0; k < kInputs; ++k) {
                values[k] = hn::LoadU(d, tile.pixels[k * kInputs + row] + channel);
                squares[k % 2] = hn::MulAdd(values[k], values[k], squares[k % 2]);
            }
            Vector points[kInputs];
            inputPoints(values, points);
            GYRE_UNROLLED for (int k = 0; k < kInputs; ++k) rows[k][row] = points[k];
        }
        total = hn::Add(total, firstLanes(hn::Add(squares[0], squares[1]), channels.last - channel));
        float* next = target;
        for (const auto& row : rows) {
            Vector points[kInputs];
            inputPoints(row, points);
            next = storePoints(points, next, pointStride);
        }
    }
    const auto [top, bottom] = anchorsFor(tile.rows);
    const auto [left, right] = anchorsFor(tile.columns);
    const std::array anchors{tile.pixels[top * kInputs + left], tile.pixels[top * kInputs + right],
                             tile.pixels[bottom * kInputs + left], tile.pixels[bottom * kInputs + right]};
    winograd::TileEnergy energy{.total = sumOf(total)};
    measure<4>(anchors.data(), channels, energy.anchors.data());
    return energy;
}

std::array<float, winograd::kPoints> measurePixels(const winograd::InputTile& tile, int64_t channels) {
    std::array<float, winograd::kPoints> energies;
    for (int first = 0; first < winograd::kPoints; first += kInputs) {
        measure<kInputs>(&tile.pixels[first], {0, channels}, &energies[first]);
    }
    return energies;
}

void transformWeightBlock(const winograd::WeightBlock& weights, float* target, int64_t pointStride) {
    for (int64_t channel = 0; channel < weights.channels; ++channel) {
        for (int64_t column = 0; column < weights.width; column += kLanes) {
            const float* const taps = weights.data + channel * weights.channelStride + column;
            const auto tap = [&](int index) HWY_ATTR { return hn::LoadU(Floats(), taps + index * weights.tapStride); };
            Vector columns[3][kInputs];
            GYRE_UNROLLED for (int k = 0; k < 3; ++k) weightPoints(tap(k), tap(3 + k), tap(6 + k), columns[k]);
            float* next = target + channel * weights.width + column;
            GYRE_UNROLLED for (int row = 0; row < kInputs; ++row) {
                Vector points[kInputs];
                weightPoints(columns[0][row], columns[1][row], columns[2][row], points);
                next = storePoints(points, next, pointStride);
            }
        }
    }
}

void transformOutputTile(const float* sums, int64_t pointStride, const winograd::OutputTile& output) {
    const Epilogue& epilogue = output.epilogue;
    for (int64_t filter = 0; filter < output.filters; filter += kLanes) {
        Vector rows[kOutputs][kInputs];
        GYRE_UNROLLED for (int column = 0; column < kInputs; ++column) {
            Vector points[kInputs];
            GYRE_UNROLLED for (int k = 0; k < kInputs; ++k) {
                points[k] = hn::LoadU(Floats(), sums + (k * kInputs + column) * pointStride + filter);
            }
            Vector values[kOutputs];
            outputValues(points, values);
            GYRE_UNROLLED for (int k = 0; k < kOutputs; ++k) rows[k][column] = values[k];
        }
        GYRE_UNROLLED for (int row = 0; row < kOutputs; ++row) {
            if (row == output.rows) break;
            Vector values[kOutputs];
            outputValues(rows[row], values);
            Tile<kOutputs, 1> tile;
            GYRE_UNROLLED for (int k = 0; k < kOutputs; ++k) tile.sums[k][0] = values[k];
            const float* const bias = epilogue.bias ? epilogue.bias + filter : nullptr;
            if (epilogue.scale) {
                tile.scaleAndShift(epilogue.scale + filter, bias);
            } else if (bias) {
                tile.add({bias, 0});
            }
            const int64_t pixel = row * output.rowPixels;
            if (const Rows residual = epilogue.residual.from(pixel, filter); residual.data) {
                tile.add({residual.data, residual.stride * output.columnPixels}, output.columns);
            }
            tile.activate(epilogue.activation);
            tile.store({output.result.from(pixel, filter).data, output.result.stride * output.columnPixels},
                       output.filters - filter, output.columns);
        }
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(transformInputTile);
HWY_EXPORT(measurePixels);
HWY_EXPORT(transformWeightBlock);
HWY_EXPORT(transformOutputTile);
HWY_EXPORT(multiplyLean);

winograd::TileEnergy winograd::transformInput(const InputTile& tile, IndexRange channels, float* target,
                                              int64_t pointStride) {
    return HWY_DYNAMIC_DISPATCH(transformInputTile)(tile, channels, target, pointStride);
}

std::array<float, winograd::kPoints> winograd::pixelEnergies(const InputTile& tile, int64_t channels) {
    return HWY_DYNAMIC_DISPATCH(measurePixels)(tile, channels);
}

void winograd::transformWeights(const WeightBlock& weights, float* target, int64_t pointStride) {
    HWY_DYNAMIC_DISPATCH(transformWeightBlock)(weights, target, pointStride);
}

void winograd::multiply(const LeanProduct& product) { HWY_DYNAMIC_DISPATCH(multiplyLean)(product); }

void winograd::transformOutput(const float* sums, int64_t pointStride, const OutputTile& tile) {
    HWY_DYNAMIC_DISPATCH(transformOutputTile)(sums, pointStride, tile);
}

}  // namespace gyre::kernels
#endif
