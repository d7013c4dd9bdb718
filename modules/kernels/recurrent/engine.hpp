#pragma once

#include "core/thread_pool.hpp"
#include "kernels/recurrent/schedule.hpp"

namespace gyre::kernels::recurrent {

/// Packed; each may be absent but `input`, and `recurrent` where the cell has that product.
struct Weights {
    PackedGates input;
    PackedGates recurrent;
    PackedGates inputBias;
    PackedGates recurrentBias;
    /// Vectors or matrices.
    PackedGates peepholes;
};

/// The strides, in elements, of a sequence or a state. A state has no steps, and X no directions.
struct Layout {
    int64_t step = 0;
    int64_t sample = 0;
    int64_t direction = 0;
    /// Only X's may be other than 1.
    int64_t feature = 1;
};

/// Null `data` is an absent input or an unwanted output.
struct Array {
    void* data = nullptr;
    Layout layout{};
};

struct Operands {
    Array x;
    DataType inputType = DataType::Float32;
    /// int32 or int64, each from 0 to the number of steps; or null.
    const void* lengths = nullptr;
    DataType lengthType = DataType::Int32;
    Array initialH;
    Array initialC;
    /// The SRU's multipliers of x and of its activated c.
    Array inputMask;
    Array cellMask;

    /// h and c at every step, and after each sample's last.
    Array everyH;
    Array everyC;
    Array finalH;
    Array finalC;

    /// The way in which the first step walks R, which doesn't change the results. If each call goes on alternating
    /// where the last left off, then even single steps begin with weights that are still in the cache.
    bool startsBackwards = false;
};

/// It depends on the steps only while they are fewer than Schedule::inputRows.
size_t scratchBytes(const Problem& problem, const Schedule& schedule, int threads);

/// Allocates nothing. `scratch` is aligned, and was sized for the pool's threads.
void run(const Problem& problem, const Schedule& schedule, const Weights& weights, const Operands& operands,
         void* scratch, engine::ThreadPool& pool);

}  // namespace gyre::kernels::recurrent
