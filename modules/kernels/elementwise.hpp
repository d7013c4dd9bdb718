#pragma once

#include "core/element_step.hpp"
#include "core/thread_pool.hpp"
#include "kernels/broadcast.hpp"
#include "kernels/typed_loops.hpp"

#include <optional>
#include <span>
#include <vector>

namespace gyre::kernels {

using engine::ElementOp;
using engine::ElementStep;

/// Applies a run of steps to a tensor in one pass, a cache-sized block at a time. The running value starts as operand
/// 0, and each step that takes an operand takes the next one. Operands broadcast and may have any layout.
///
/// Where all tensors are float32 the steps are vectorised. Otherwise they are computed in float64 or, for integers, in
/// 64 bits that wrap around.
class ElementwiseChain {
public:
    ElementwiseChain() = default;
    /// The output is compact.
    ElementwiseChain(std::vector<ElementStep> steps, std::span<const engine::TensorSpec> operands,
                     const engine::TensorSpec& output);

    /// The output may take the place of an operand with its type, shape and layout. An integer division by zero is an
    /// Input fault.
    void run(const void* const* operands, void* output, engine::ThreadPool& pool) const;

    std::span<const ElementStep> steps() const { return steps_; }
    const BroadcastReader& reader(size_t operand) const { return readers_[operand]; }
    DataType outputType() const { return outputType_; }

    /// Computes elements [first, last) of the output.
    using Kernel = void (*)(const ElementwiseChain& chain, const void* const* operands, void* output, int64_t first,
                            int64_t last);

private:
    Kernel kernel_ = nullptr;
    int64_t total_ = 0;
    double nanosecondsEach_ = 0;
    std::vector<ElementStep> steps_;
    std::vector<BroadcastReader> readers_;
    DataType outputType_ = DataType::Undefined;
};

/// Chooses each element from one of two tensors by a condition. All the operands broadcast, and may have any layout.
class ElementSelection {
public:
    ElementSelection() = default;
    /// The operands are a tensor of bools, and the tensors to take where it is true and where it is false. With a
    /// `comparison` that canCompare accepts, its two operands take the place of the bools.
    ElementSelection(std::span<const engine::TensorSpec> operands, const engine::TensorSpec& output,
                     std::optional<ElementOp> comparison = std::nullopt);

    static bool canCompare(ElementOp op, DataType type);

    void run(const void* const* operands, void* output, engine::ThreadPool& pool) const;

private:
    std::vector<BroadcastReader> readers_;
    StepLoop compare_ = nullptr;
    SelectionLoop select_ = nullptr;
    int64_t total_ = 0;
};

}  // namespace gyre::kernels
