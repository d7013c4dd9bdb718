#include "kernels/convolution/window_runs.hpp"

#include <array>
#include <numeric>

namespace gyre::kernels {
namespace {

using Indices = std::array<int64_t, Shape::kMaxRank + 1>;

/// Consecutive windows that differ only along the last axis.
struct Line {
    void walk(size_t index, int64_t tap, int64_t offset) const {
        const WindowAxis& axis = axes[index];
        const IndexRange inside = index == 0 ? rows : IndexRange{0, axis.input};
        for (int64_t own = 0; own < axis.kernel; ++own) {
            const int64_t position = axis.start(first[index]) + own * axis.dilation;
            if (index + 1 < axes.size()) {
                if (position < inside.first || position >= inside.last) continue;
                walk(index + 1, tap * axis.kernel + own, offset + position * strides[index]);
                continue;
            }
            const IndexRange reading = axis.outputsReading(own, inside);
            const int64_t skipped = std::max<int64_t>(reading.first - first[index], 0);
            const int64_t length = std::min(count, reading.last - first[index]) - skipped;
            if (length <= 0) continue;
            visit({window + skipped, length, tap * axis.kernel + own,
                   offset + (position + skipped * axis.stride) * strides[index],
                   length > 1 ? axis.stride * strides[index] : 0});
        }
    }

    std::span<const WindowAxis> axes;
    std::span<const int64_t> strides;
    IndexRange rows;
    engine::FunctionRef<void(const WindowRun&)> visit;
    Indices first{};
    int64_t window = 0;
    int64_t count = 0;
};

}  // namespace

void forEachWindowRun(std::span<const WindowAxis> axes, std::span<const int64_t> strides, IndexRange windows,
                      IndexRange rows, engine::FunctionRef<void(const WindowRun&)> visit) {
    Line line{axes, strides, rows, visit};
    for (; line.window < windows.size(); line.window += line.count) {
        int64_t rest = windows.first + line.window;
        for (size_t index = axes.size(); index-- > 0; rest /= axes[index].output) {
            line.first[index] = rest % axes[index].output;
        }
        line.count = std::min(windows.size() - line.window, axes.back().output - line.first[axes.size() - 1]);
        line.walk(0, 0, 0);
    }
}

PhasedAxis::PhasedAxis(const WindowAxis& axis, bool transposed) : whole(axis), inputStep(axis.dilation) {
    if (!transposed) {
        phases = {{axis, 0}};
        return;
    }
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    period = axis.stride;
    inputStep = axis.dilation / common;
    tapStep = -period / common;
    for (int64_t phase = 0; phase < period; ++phase) {
        phases.push_back({{axis.input, outputsOf(phase, {0, axis.output}).last, 0, 1, inputStep}, 0});
    }
    // A phase's last tap reads its first input.
    for (int64_t tap = axis.kernel; tap-- > 0;) {
        const int64_t distance = tap * axis.dilation - axis.padBefore;
        const int64_t phase = (distance % period + period) % period;
        auto& [window, firstTap] = phases[phase];
        if (window.kernel++ > 0) continue;
        window.padBefore = (distance - phase) / period;
        firstTap = tap;
    }
}

PhasedAxis::Taps PhasedAxis::tapsOf(int64_t output) const {
    const int64_t own = period == 1 ? output : output / period;
    const auto& [window, firstTap] = phases[output - own * period];
    const IndexRange taps = window.tapsInside(own);
    return {window.start(own) + taps.first * inputStep, firstTap + taps.first * tapStep, taps.size()};
}

IndexRange PhasedAxis::outputsOf(int64_t phase, IndexRange outputs) const {
    if (period == 1) return outputs;
    return {engine::ceilDiv(outputs.first - phase, period), engine::ceilDiv(outputs.last - phase, period)};
}

IndexRange PhasedAxis::inputsOf(IndexRange outputs) const {
    IndexRange all{whole.input, 0};
    for (int64_t phase = 0; phase < period; ++phase) {
        const IndexRange own = outputsOf(phase, outputs);
        if (own.size() == 0 || phases[phase].window.kernel == 0) continue;
        const IndexRange inputs = reachInside(phases[phase].window, own);
        all = {std::min(all.first, inputs.first), std::max(all.last, inputs.last)};
    }
    return all.size() > 0 ? all : IndexRange();
}

AdjointWindows::AdjointWindows(const ConvolutionShape& shape) : rank_(shape.axes.size()) {
    int64_t stride = shape.filters;
    for (size_t index = rank_; index-- > 0;) {
        axes_[index] = shape.axes[index];
        std::swap(axes_[index].input, axes_[index].output);
        inputGrid_[index] = {shape.axes[index].input, shape.axisStrides[index]};
        outputStrides_[index] = stride;
        stride *= shape.axes[index].output;
    }
}

void gridOffsets(std::span<const GridAxis> grid, IndexRange positions, int64_t* offsets) {
    const size_t last = grid.size() - 1;
    Indices indices;
    int64_t rest = positions.first;
    for (size_t axis = last; axis > 0; --axis) {
        indices[axis] = rest < grid[axis].size ? rest : rest % grid[axis].size;
        rest = rest < grid[axis].size ? 0 : rest / grid[axis].size;
    }
    indices[0] = rest;
    for (int64_t left = positions.size(); left > 0;) {
        int64_t offset = 0;
        for (size_t axis = 0; axis <= last; ++axis) offset += indices[axis] * grid[axis].step;
        const int64_t count = std::min(left, grid[last].size - indices[last]);
        const int64_t step = grid[last].step;
        for (int64_t k = 0; k < count; ++k, offset += step) offsets[k] = offset;
        offsets += count;
        left -= count;
        indices[last] = 0;
        for (size_t axis = last; axis-- > 0 && ++indices[axis] == grid[axis].size;) indices[axis] = 0;
    }
}

}  // namespace gyre::kernels
