#pragma once

#include "core/activation.hpp"
#include "core/thread_pool.hpp"
#include "kernels/broadcast.hpp"

#include <span>
#include <vector>

namespace gyre::kernels {

/// A function of the running value x, and from Add on of an operand y too. A test gives 1 or 0.
enum class ElementOp : uint8_t {
    Activate,
    Abs,
    Neg,
    Sign,
    Floor,
    Ceil,
    Round,
    Square,
    Cube,
    Sqrt,
    Reciprocal,
    Exp,
    Log,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Mish,
    Selu,    ///< beta * (x, or alpha * (e^x - 1) below 0)
    Celu,    ///< x, or alpha * (e^(x / alpha) - 1) below 0
    Shrink,  ///< x moved by beta towards 0, or 0 within [-alpha, alpha]
    IsNaN,
    IsInf,  ///< alpha and beta say whether the positive and the negative one count
    Not,
    BitwiseNot,

    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
    PRelu,
    Pow,
    TruncatedMod,  ///< with the sign of x
    FlooredMod,    ///< with the sign of y
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    BitwiseAnd,
    BitwiseOr,
    BitwiseXor,
    ShiftLeft,
    ShiftRight,
};

struct ElementStep {
    bool takesOperand() const { return op >= ElementOp::Add; }

    ElementOp op = ElementOp::Activate;
    float alpha = 0;
    float beta = 0;
    engine::Activation activation{};
    /// The operand is x, and the running value y.
    bool swapped = false;
};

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

/// Chooses each element from one of two tensors by a third of bools. All three broadcast, and may have any layout.
class ElementSelection {
public:
    ElementSelection() = default;
    ElementSelection(const engine::TensorSpec& condition, const engine::TensorSpec& ifTrue,
                     const engine::TensorSpec& ifFalse, const engine::TensorSpec& output);

    void run(const void* condition, const void* ifTrue, const void* ifFalse, void* output,
             engine::ThreadPool& pool) const;

private:
    BroadcastReader condition_;
    BroadcastReader ifTrue_;
    BroadcastReader ifFalse_;
    int64_t total_ = 0;
};

}  // namespace gyre::kernels
