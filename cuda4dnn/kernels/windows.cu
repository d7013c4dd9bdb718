#include "cuda4dnn/kernels/activation.cuh"
#include "cuda4dnn/kernels/addressing.cuh"
#include "cuda4dnn/kernels/windows.hpp"

namespace gyre::cuda4dnn {
namespace {

enum WalkAxis { Channel, X, Y, Z, Batch };

template <int N>
__device__ void multiplyBy(Lanes<N>& values, const Elements& factors, int offset) {
    if (factors.data == nullptr) return;
    const Lanes<N> loaded = load<N>(factors, offset);
    for (int k = 0; k < N; ++k) values[k] *= loaded[k];
}

template <int N>
__device__ void add(Lanes<N>& values, const Elements& terms, int offset) {
    if (terms.data == nullptr) return;
    const Lanes<N> loaded = load<N>(terms, offset);
    for (int k = 0; k < N; ++k) values[k] += loaded[k];
}

template <int N>
__device__ Lanes<N> finished(Lanes<N> sums, const EpilogueOperands& epilogue, int offset, int column) {
    multiplyBy(sums, epilogue.scale, column);
    add(sums, epilogue.bias, column);
    add(sums, epilogue.residual, offset);
    for (int k = 0; k < N; ++k) sums[k] = activate(epilogue.activation, sums[k]);
    multiplyBy(sums, epilogue.lateScale, column);
    add(sums, epilogue.lateBias, column);
    return sums;
}

template <int N>
__global__ void finish(const __grid_constant__ FinishKernel work) {
    const int item = itemOfThread();
    if (item >= work.count / N) return;
    const int offset = item * N;
    const int column = offset - quotient(offset, work.columns) * work.columns.value;
    store(work.output, offset, finished(load<N>(work.sums, offset), work.epilogue, offset, column));
}

/// The position in the input that a tap of an output reads, or a negative number for none.
__device__ int sourceOf(const Windows::Axis& axis, bool transposed, int output, int tap) {
    int source = 0;
    if (transposed) {
        const int spread = output + axis.padBefore - tap * axis.dilation;
        if (spread < 0) return -1;
        source = quotient(spread, axis.stride);
        if (source * axis.stride.value != spread) return -1;
    } else {
        source = output * axis.stride.value + tap * axis.dilation - axis.padBefore;
    }
    return source < axis.size ? source : -1;
}

template <int N>
__global__ void convolve(const __grid_constant__ ConvolveKernel work) {
    const Windows& windows = work.windows;
    const int item = itemOfThread();
    if (item >= windows.walk.count) return;
    const Position position(windows.walk, item);
    const int filter = position.along[Channel] * N;
    const int group = quotient(filter, work.groupFilters);
    const FilterSteps& steps = work.weightSteps;
    const Windows::Axis* axes = windows.axes;
    const int image = position.along[Batch] * windows.batchStride + group * work.groupChannels * windows.channelStride;
    const int weights = group * steps.group + (filter - group * work.groupFilters.value) * steps.filter;

    Lanes<N> sums{};
    for (int tapZ = 0; tapZ < axes[2].kernel; ++tapZ) {
        const int z = sourceOf(axes[2], work.transposed, position.along[Z], tapZ);
        for (int tapY = 0; z >= 0 && tapY < axes[1].kernel; ++tapY) {
            const int y = sourceOf(axes[1], work.transposed, position.along[Y], tapY);
            for (int tapX = 0; y >= 0 && tapX < axes[0].kernel; ++tapX) {
                const int x = sourceOf(axes[0], work.transposed, position.along[X], tapX);
                if (x < 0) continue;
                const int pixel = image + z * axes[2].inputStride + y * axes[1].inputStride + x * axes[0].inputStride;
                const int tap = weights + tapZ * steps.taps[2] + tapY * steps.taps[1] + tapX * steps.taps[0];
                for (int channel = 0; channel < work.groupChannels; ++channel) {
                    const Lanes<N> values = load<N>(work.input, pixel + channel * windows.channelStride);
                    const Lanes<N> factors = load<N>(work.weights, tap + channel * steps.channel);
                    for (int k = 0; k < N; ++k) sums[k] += values[k] * factors[k];
                }
            }
        }
    }
    store(work.output, item * N, finished(sums, work.epilogue, item * N, filter));
}

/// The part of one output's window that lies along one axis.
struct Reach {
    __device__ Reach(const Windows::Axis& axis, int output) {
        const int start = output * axis.stride.value - axis.padBefore;
        const auto tapsBefore = [&](int position) {
            const int distance = position > start ? position - start : 0;
            const int count = axis.dilation == 1 ? distance : (distance + axis.dilation - 1) / axis.dilation;
            return count < axis.kernel ? count : axis.kernel;
        };
        const int skipped = tapsBefore(0);
        first = start + skipped * axis.dilation;
        taps = tapsBefore(axis.size) - skipped;
        paddedTaps = tapsBefore(axis.size + axis.padAfter);
    }

    /// Of the taps that fall on the input.
    int first;
    int taps;
    /// With those on the stated padding, which ceil_mode may overshoot.
    int paddedTaps;
};

template <int N>
__global__ void pool(const __grid_constant__ PoolKernel work) {
    const Windows& windows = work.windows;
    const int item = itemOfThread();
    if (item >= windows.walk.count) return;
    const Position position(windows.walk, item);
    const Windows::Axis* axes = windows.axes;
    const Reach x(axes[0], position.along[X]), y(axes[1], position.along[Y]), z(axes[2], position.along[Z]);
    const int image = position.along[Batch] * windows.batchStride + position.along[Channel] * N;
    const auto offsetOf = [](const Windows::Axis& axis, const Reach& reach, int tap) {
        return (reach.first + tap * axis.dilation) * axis.inputStride;
    };

    Lanes<N> result;
    for (int k = 0; k < N; ++k) result[k] = work.isMax ? -INFINITY : 0;
    for (int tapZ = 0; tapZ < z.taps; ++tapZ) {
        for (int tapY = 0; tapY < y.taps; ++tapY) {
            const int row = image + offsetOf(axes[2], z, tapZ) + offsetOf(axes[1], y, tapY);
            for (int tapX = 0; tapX < x.taps; ++tapX) {
                const Lanes<N> values = load<N>(work.input, row + offsetOf(axes[0], x, tapX));
                for (int k = 0; k < N; ++k) {
                    result[k] = work.isMax ? larger(result[k], values[k]) : result[k] + values[k];
                }
            }
        }
    }
    if (!work.isMax) {
        const auto counted = [&](const Reach& reach) {
            return static_cast<float>(work.countsPadding ? reach.paddedTaps : reach.taps);
        };
        const float count = fmaxf(counted(x) * counted(y) * counted(z), 1);
        for (int k = 0; k < N; ++k) result[k] /= count;
    }
    store(work.output, item * N, result);
}

}  // namespace

void FinishKernel::enqueue(cudaStream_t stream) const {
    const bool isWide = columns.value % kWide == 0;
    launch(isWide ? finish<kWide> : finish<1>, threadForEach(isWide ? count / kWide : count, stream), *this);
}

void ConvolveKernel::enqueue(cudaStream_t stream) const {
    launch(windows.isWide ? convolve<kWide> : convolve<1>, threadForEach(windows.walk.count, stream), *this);
}

void PoolKernel::enqueue(cudaStream_t stream) const {
    launch(windows.isWide ? pool<kWide> : pool<1>, threadForEach(windows.walk.count, stream), *this);
}

}  // namespace gyre::cuda4dnn
