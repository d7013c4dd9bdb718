#pragma once

// How kernels are told where elements lie. Counts and offsets are ints: nodes decline tensors that need more.

#include <gyre/data_type.hpp>

#include <cstdint>

namespace gyre::cuda4dnn {

/// Of a loop, once neighbours that continue each other are merged.
inline constexpr int kMaxAxes = 6;
/// Where it can, a thread takes this many neighbours along the innermost axis: 16 bytes of float32.
inline constexpr int kWide = 4;

/// Divides numbers below 2^31 by a multiplication and a shift, as a GPU has no instruction for it.
struct Divisor {
    Divisor() = default;
    explicit Divisor(std::int64_t divisor) : value(static_cast<int>(divisor)) {
        while (std::int64_t{1} << shift < divisor) ++shift;
        multiplier = static_cast<unsigned>((((std::int64_t{1} << shift) - divisor) << 32) / divisor + 1);
    }

    int value = 1;
    unsigned multiplier = 1;
    int shift = 0;
};

/// Numbers the positions of a loop, whose innermost axis comes first.
struct Walk {
    int count = 1;
    int rank = 0;
    Divisor sizes[kMaxAxes];
};

/// A tensor's strides along the axes of a Walk.
struct Steps {
    int along[kMaxAxes] = {};
};

/// Elements whose type is known only at run time. One branch that all threads take alike costs a kernel next to
/// nothing, and saves compiling it for each mix of types.
struct Elements {
    void* data = nullptr;
    DataType type = DataType::Float32;
    /// Whether a thread's kWide elements lie side by side, and are aligned as a whole.
    bool isPacked = false;
    /// Between a thread's elements.
    int laneStride = 0;
};

struct StridedElements {
    Elements elements;
    Steps steps;
};

}  // namespace gyre::cuda4dnn
