#include "cuda4dnn/kernels/addressing.cuh"
#include "cuda4dnn/kernels/elements.hpp"

#include <limits>
#include <type_traits>

namespace gyre::cuda4dnn {
namespace {

using std::int16_t, std::int32_t, std::int64_t, std::int8_t, std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t;

/// A float saturates, with NaN as 0, and an integer wraps around.
template <typename To, typename From>
__device__ void storeInteger(const Elements& target, int offset, From value) {
    To& element = elementAt<To>(target, offset);
    if constexpr (std::is_floating_point_v<From>) {
        constexpr To kLowest = std::numeric_limits<To>::min(), kHighest = std::numeric_limits<To>::max();
        element = value >= static_cast<From>(kHighest)  ? kHighest
                  : value <= static_cast<From>(kLowest) ? kLowest
                  : value != value                      ? To{}
                                                        : static_cast<To>(value);
    } else {
        element = static_cast<To>(value);
    }
}

/// `value` is a double, an int64 or a uint64, one of which holds every element exactly.
template <typename From>
__device__ void storeConverted(const Elements& target, int offset, From value) {
    switch (target.type) {
        case DataType::Float16: elementAt<__half>(target, offset) = __double2half(static_cast<double>(value)); break;
        case DataType::Float32: elementAt<float>(target, offset) = static_cast<float>(value); break;
        case DataType::Float64: elementAt<double>(target, offset) = static_cast<double>(value); break;
        case DataType::Int8: storeInteger<int8_t>(target, offset, value); break;
        case DataType::Int16: storeInteger<int16_t>(target, offset, value); break;
        case DataType::Int32: storeInteger<int32_t>(target, offset, value); break;
        case DataType::Int64: storeInteger<int64_t>(target, offset, value); break;
        case DataType::UInt8: storeInteger<uint8_t>(target, offset, value); break;
        case DataType::UInt16: storeInteger<uint16_t>(target, offset, value); break;
        case DataType::UInt32: storeInteger<uint32_t>(target, offset, value); break;
        case DataType::UInt64: storeInteger<uint64_t>(target, offset, value); break;
        default: elementAt<uint8_t>(target, offset) = value != 0 ? 1 : 0; break;
    }
}

__global__ void convert(const __grid_constant__ ConvertKernel work) {
    const int item = itemOfThread();
    if (item >= work.walk.count) return;
    const Position position(work.walk, item);
    const Elements& source = work.source.elements;
    const Elements& target = work.target.elements;
    const int from = position.offset(work.source.steps), to = position.offset(work.target.steps);
    if (source.type == target.type) {
        moveElement(source, from, target, to);
    } else if (source.type == DataType::Float64) {
        storeConverted(target, to, elementAt<double>(source, from));
    } else if (source.type == DataType::Float32 || source.type == DataType::Float16) {
        storeConverted(target, to, static_cast<double>(loadFloat(source, from)));
    } else if (source.type == DataType::UInt64) {
        storeConverted(target, to, elementAt<uint64_t>(source, from));
    } else {
        storeConverted(target, to, loadInteger(source, from));
    }
}

__global__ void choose(const __grid_constant__ SelectKernel work) {
    const int item = itemOfThread();
    if (item >= work.walk.count) return;
    const Position position(work.walk, item);
    const bool holds = elementAt<uint8_t>(work.condition.elements, position.offset(work.condition.steps)) != 0;
    const StridedElements& chosen = holds ? work.ifTrue : work.ifFalse;
    moveElement(chosen.elements, position.offset(chosen.steps), work.output.elements,
                position.offset(work.output.steps));
}

__device__ float blend(const ResampleKernel& work, const Position& position, int first) {
    float sum = 0;
    for (int combination = 0; combination < work.blendedTaps; ++combination) {
        float weight = 1;
        int offset = first;
        for (int axis = 0, rest = combination; axis < kMaxAxes; ++axis) {
            const ResampleKernel::Table& table = work.tables[axis];
            if (table.weights == nullptr) continue;
            const int outer = quotient(rest, table.taps);
            const int tap = rest - outer * table.taps.value;
            rest = outer;
            weight *= table.weights[tap * work.walk.sizes[axis].value + position.along[axis]];
            offset += tap * work.input.steps.along[axis];
        }
        // A tap that doesn't count mustn't spread an infinity.
        if (weight != 0) sum += weight * loadFloat(work.input.elements, offset);
    }
    return sum;
}

__global__ void resample(const __grid_constant__ ResampleKernel work) {
    const int item = itemOfThread();
    if (item >= work.walk.count) return;
    const Position position(work.walk, item);
    Position source = position;
    bool isOutside = false;
    for (int axis = 0; axis < kMaxAxes; ++axis) {
        if (work.tables[axis].firsts != nullptr) source.along[axis] = work.tables[axis].firsts[position.along[axis]];
        isOutside = isOutside || source.along[axis] < 0;
    }
    const int to = position.offset(work.output.steps);
    if (isOutside) return moveElement(work.fill, 0, work.output.elements, to);
    const int from = source.offset(work.input.steps);
    if (work.blendedTaps == 0) return moveElement(work.input.elements, from, work.output.elements, to);
    storeFloat(work.output.elements, to, blend(work, position, from));
}

__global__ void resolveIndices(const __grid_constant__ IndexKernel work) {
    const int item = itemOfThread();
    if (item >= work.count) return;
    int64_t index = loadInteger(work.indices, item);
    if (index < -work.size || index >= work.size) {
        *work.culprit = index;
        *work.isRaised = 1;
        index = 0;
    }
    work.positions[item] = static_cast<int>(index < 0 ? index + work.size : index);
}

}  // namespace

void ConvertKernel::enqueue(cudaStream_t stream) const { launch(convert, threadForEach(walk.count, stream), *this); }

void SelectKernel::enqueue(cudaStream_t stream) const { launch(choose, threadForEach(walk.count, stream), *this); }

void ResampleKernel::enqueue(cudaStream_t stream) const { launch(resample, threadForEach(walk.count, stream), *this); }

void IndexKernel::enqueue(cudaStream_t stream) const { launch(resolveIndices, threadForEach(count, stream), *this); }

}  // namespace gyre::cuda4dnn
