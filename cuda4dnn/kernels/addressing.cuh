#pragma once

#include "cuda4dnn/kernels/addressing.hpp"
#include "cuda4dnn/kernels/launch.cuh"

#include <cuda_fp16.h>

namespace gyre::cuda4dnn {

__device__ inline int quotient(int number, const Divisor& divisor) {
    const auto bits = static_cast<unsigned>(number);
    return static_cast<int>((__umulhi(bits, divisor.multiplier) + bits) >> divisor.shift);
}

/// Loops over it have a fixed length, so that it stays in registers.
struct Position {
    __device__ Position(const Walk& walk, int item) {
        for (int axis = 0; axis < kMaxAxes; ++axis) {
            const int outer = axis + 1 < walk.rank ? quotient(item, walk.sizes[axis]) : 0;
            along[axis] = item - outer * walk.sizes[axis].value;
            item = outer;
        }
    }

    __device__ int offset(const Steps& steps) const {
        int sum = 0;
        for (int axis = 0; axis < kMaxAxes; ++axis) sum += along[axis] * steps.along[axis];
        return sum;
    }

    int along[kMaxAxes];
};

template <typename T>
__device__ T& elementAt(const Elements& elements, int offset) {
    return static_cast<T*>(elements.data)[offset];
}

/// Of float32 or float16.
__device__ inline float loadFloat(const Elements& elements, int offset) {
    return elements.type == DataType::Float16 ? __half2float(elementAt<__half>(elements, offset))
                                              : elementAt<float>(elements, offset);
}

/// Of bool, or any integer type but uint64.
__device__ inline std::int64_t loadInteger(const Elements& source, int offset) {
    switch (source.type) {
        case DataType::Int8: return elementAt<std::int8_t>(source, offset);
        case DataType::Int16: return elementAt<std::int16_t>(source, offset);
        case DataType::Int32: return elementAt<std::int32_t>(source, offset);
        case DataType::Int64: return elementAt<std::int64_t>(source, offset);
        case DataType::UInt16: return elementAt<std::uint16_t>(source, offset);
        case DataType::UInt32: return elementAt<std::uint32_t>(source, offset);
        default: return elementAt<std::uint8_t>(source, offset);
    }
}

/// To float32, float16 or bool.
__device__ inline void storeFloat(const Elements& elements, int offset, float value) {
    if (elements.type == DataType::Float32) {
        elementAt<float>(elements, offset) = value;
    } else if (elements.type == DataType::Float16) {
        elementAt<__half>(elements, offset) = __float2half(value);
    } else {
        elementAt<std::uint8_t>(elements, offset) = value != 0 ? 1 : 0;
    }
}

/// Between elements of one type, or between float32 and float16.
__device__ inline void moveElement(const Elements& source, int from, const Elements& target, int to) {
    if (source.type != target.type) return storeFloat(target, to, loadFloat(source, from));
    switch (sizeOf(source.type)) {
        case 1: elementAt<std::uint8_t>(target, to) = elementAt<std::uint8_t>(source, from); break;
        case 2: elementAt<std::uint16_t>(target, to) = elementAt<std::uint16_t>(source, from); break;
        case 4: elementAt<std::uint32_t>(target, to) = elementAt<std::uint32_t>(source, from); break;
        default: elementAt<std::uint64_t>(target, to) = elementAt<std::uint64_t>(source, from); break;
    }
}

/// A thread's elements. The alignment makes their copy one instruction.
template <int N, typename T = float>
struct alignas(N * sizeof(T)) Lanes {
    __device__ T& operator[](int lane) { return values[lane]; }
    __device__ const T& operator[](int lane) const { return values[lane]; }

    T values[N];
};

template <int N, typename T>
__device__ Lanes<N, T>& lanesAt(const Elements& elements, int offset) {
    return *reinterpret_cast<Lanes<N, T>*>(&elementAt<T>(elements, offset));
}

template <int N>
__device__ Lanes<N> load(const Elements& elements, int offset) {
    Lanes<N> lanes;
    if (N == 1 || elements.laneStride == 0) {
        const float value = loadFloat(elements, offset);
        for (int k = 0; k < N; ++k) lanes[k] = value;
    } else if (!elements.isPacked) {
        for (int k = 0; k < N; ++k) lanes[k] = loadFloat(elements, offset + k * elements.laneStride);
    } else if (elements.type == DataType::Float16) {
        const Lanes<N, __half> halves = lanesAt<N, __half>(elements, offset);
        for (int k = 0; k < N; ++k) lanes[k] = __half2float(halves[k]);
    } else {
        lanes = lanesAt<N, float>(elements, offset);
    }
    return lanes;
}

template <int N>
__device__ void store(const Elements& elements, int offset, const Lanes<N>& lanes) {
    if (N == 1 || !elements.isPacked || elements.type == DataType::Bool) {
        for (int k = 0; k < N; ++k) storeFloat(elements, offset + k * elements.laneStride, lanes[k]);
    } else if (elements.type == DataType::Float16) {
        Lanes<N, __half> halves;
        for (int k = 0; k < N; ++k) halves[k] = __float2half(lanes[k]);
        lanesAt<N, __half>(elements, offset) = halves;
    } else {
        lanesAt<N, float>(elements, offset) = lanes;
    }
}

/// These keep NaN, unlike fmaxf and fminf.
__device__ inline float larger(float x, float y) { return x > y || x != x ? x : y; }
__device__ inline float smaller(float x, float y) { return x < y || x != x ? x : y; }

}  // namespace gyre::cuda4dnn
