#pragma once

#include "core/activation.hpp"

#include <cstdint>

namespace gyre::engine {

/// A function of the running value x, and from Add on of an operand y too. A test gives 1 or 0.
enum class ElementOp : std::uint8_t {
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
    HalfPower,  ///< pow(x, 0.5), which unlike Sqrt is 0 at -0 and infinity at -infinity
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
    Activation activation{};
    /// The operand is x, and the running value y.
    bool swapped = false;
};

}  // namespace gyre::engine
