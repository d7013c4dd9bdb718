#include "kernels/convolution/planar_blocks.hpp"

#include "kernels/convolution/methods.hpp"
#include "kernels/simd.hpp"

#include <cmath>
#include <numeric>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;

/// A block's planes take this much of the second cache, and the sums of a run take half of the first.
constexpr double kBlockFloats = 48 * 1024;
constexpr int64_t kSumFloats = 6 * 1024;
/// A whole number of tiles on every target. Shorter runs are mostly overhead.
constexpr int64_t kTileRun = 96;
/// A transposed convolution with more would need too large a table.
constexpr double kMostPhases = 4096;

double real(int64_t count) { return static_cast<double>(count); }

int64_t floorDiv(int64_t value, int64_t divisor) { return value / divisor - (value % divisor < 0 ? 1 : 0); }

}  // namespace

PlanarAxis::PlanarAxis(const WindowAxis& axis, int64_t inputStep, bool isTransposed)
    : window(axis), inputStride(inputStep), transposed(isTransposed) {
    if (transposed) {
        period = axis.stride;
        origin = -floorDiv(axis.span() - 1 - axis.padBefore, period);
    } else {
        stride = axis.stride;
        slots = std::min(axis.kernel, stride / std::gcd(stride, axis.dilation));
        origin = -axis.padBefore;
    }
    halo = std::max(tap(0).shift, tap(axis.kernel - 1).shift);
    block = positions = ceilDiv(axis.output, period);
}

PlanarAxis::Tap PlanarAxis::tap(int64_t index) const {
    const int64_t distance = index * window.dilation;
    if (!transposed) return {0, index % slots, distance / stride};
    const int64_t back = floorDiv(distance - window.padBefore, period);
    return {distance - window.padBefore - back * period, 0, -back - origin};
}

IndexRange PlanarAxis::inside(int64_t slot, IndexRange some) const {
    const int64_t first = inputAt(slot, some.first);
    const auto placesBefore = [&](int64_t input) {
        return std::min(some.size() + halo, ceilDiv(std::max<int64_t>(input - first, 0), stride));
    };
    return {placesBefore(0), placesBefore(window.input)};
}

void PlanarAxis::limitBlock(double longest) {
    block = ceilDiv(positions, ceilDiv(positions, static_cast<int64_t>(std::clamp(longest, 1.0, real(block)))));
}

PlanarBlocks::PlanarBlocks(const ConvolutionShape& shape) {
    PlanarAxis* const end = axes.data() + axes.size();
    PlanarAxis* axis = end;
    for (size_t index = shape.axes.size(); index-- > 0;) {
        const WindowAxis& window = shape.axes[index];
        const int64_t stride = shape.axisStrides[index];
        if (axis != end && window.isIdentity() && axis->window.isIdentity() &&
            stride == axis->inputStride * axis->window.input) {
            const int64_t size = window.input * axis->window.input;
            *axis = {{.input = size, .output = size}, axis->inputStride, false};
        } else {
            *--axis = {window, stride, shape.transposed};
        }
    }
    auto& [planes, rows, columns] = axes;
    readsInPlace = shape.isPointwise() && columns.inputStride == 1 && planes.positions * rows.positions == 1 &&
                   shape.groupFilters() <= 2 * kRunFilters;
    if (shape.channelStride == 1)
        groups = std::min(shape.groups, ceilDiv(kChannelsPerCacheLine, shape.groupChannels()));

    // The outer axes shrink first, but no axis so far that most of its block would be halo.
    const double longestRun =
        real(std::max(kSumFloats / std::min(shape.groupFilters(), kRunFilters) / columns.period, 2 * kTileRun));
    const double channels = real(groups * shape.groupChannels());
    const auto fit = [&](PlanarAxis& own, double least, double most) {
        const double fitting = real(own.extent()) * kBlockFloats / (channels * channelFloats()) - real(own.halo);
        own.limitBlock(std::max({std::min(fitting, most), least, 2 * real(own.halo)}));
    };
    fit(planes, 1, kImpossible);
    fit(rows, kTileRun / real(columns.extent()), longestRun / real(columns.extent()));
    fit(columns, 2 * kTileRun, longestRun);
    if (columns.blocks() > 1) columns.block = std::min(engine::roundUp(columns.block, kTileRun), columns.positions);
    // Each slot is a copy of its own, with a start and an end.
    const double slots = real(planes.slots * rows.slots * columns.slots);
    const double small =
        std::min(kSmallestFloats * slots, kBlockFloats) / (real(shape.groupChannels()) * channelFloats());
    groups = std::clamp(static_cast<int64_t>(small), groups, shape.groups);
}

double PlanarBlocks::channelFloats() const {
    double floats = 1;
    for (const PlanarAxis& axis : axes) floats *= real(axis.slots) * real(axis.extent());
    return floats;
}

double planarCycles(const ConvolutionShape& shape) {
    if (shape.axes.size() > 3 || shape.depth() == 0) return kImpossible;
    const PlanarBlocks blocking(shape);
    const auto& [planes, rows, columns] = blocking.axes;
    const double phases = real(planes.period) * real(rows.period) * real(columns.period);
    if (phases > kMostPhases) return kImpossible;

    // Most loads straddle two cache lines. The planes come from the second cache, which costs the widest tile a tenth.
    constexpr double kCyclesPerLoad = 1.2;
    constexpr double kSlowdown = 1.1;
    constexpr double kCyclesPerStoredVector = 2.5;
    constexpr double kCyclesPerCopiedVector = 3;
    constexpr double kCyclesPerCopiedFloat = 1.2;
    constexpr double kCyclesPerRow = 4;
    constexpr double kCyclesPerCall = 60;
    const int64_t lanes = vectorLanes();
    const auto copiedRow = [&](int64_t floats, int64_t step, int64_t longestVectorStep) {
        return kCyclesPerRow + (step > longestVectorStep ? real(floats) * kCyclesPerCopiedFloat
                                                         : real(ceilDiv(floats, lanes)) * kCyclesPerCopiedVector);
    };
    const double blocks = real(planes.blocks()) * real(rows.blocks()) * real(columns.blocks());
    const double runs = real(shape.groups) * blocks * real(planes.block);
    const double vectors =
        std::ceil((real(rows.block - 1) * real(columns.extent()) + real(columns.block)) / real(lanes));
    const double filters = real(shape.groupFilters());
    const double passes = real(ceilDiv(shape.groupFilters(), PlanarBlocks::kRunFilters));
    // A run of one or two vectors has too few sums to keep the multipliers busy.
    const double perTerm = std::max({vectors * passes * kCyclesPerLoad, vectors * filters * kCyclesPerFma * kSlowdown,
                                     std::max(filters, 4 * passes)});
    double perRun =
        real(shape.depth()) * perTerm + phases * (vectors * filters * kCyclesPerStoredVector + passes * kCyclesPerCall);
    if (phases > 1 || (rows.block > 1 && columns.halo > 0)) {
        perRun += filters * phases / real(columns.period) * real(rows.block) *
                  copiedRow(columns.block * columns.period, columns.period == 4 ? 1 : columns.period, 2);
    }

    const double lines = blocking.channelFloats() / real(columns.extent());
    const bool transposes = shape.channelStride == 1 && shape.channels >= PlanarBlocks::kFewestTransposedChannels;
    const double perLine = transposes
                               ? real(columns.extent()) * kCyclesPerTransposedVector / real(lanes) + kCyclesPerRow
                               : copiedRow(columns.extent(), std::abs(columns.stride * columns.inputStride), 2);
    const double slots = real(planes.slots * rows.slots * columns.slots);
    const double calls = real(ceilDiv(shape.groups, blocking.groups)) * (slots + 2) * kCyclesPerCall;
    const double copies = blocking.readsInPlace ? 0 : blocks * (real(shape.channels) * lines * perLine + calls);
    return std::max(real(shape.batch) * (runs * perRun + copies),
                    real(shape.depth() * shape.filters) * kCyclesPerFetchedFloat * kSlowdown);
}

}  // namespace gyre::kernels
