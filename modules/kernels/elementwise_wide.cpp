// Elementwise steps on every type but float32. Each block is widened to one of three types, so that no operation is
// compiled more than three times. Only the commonest steps, on masks and indices, also have loops in their own types
// (typed_loops.hpp).

#include "core/types.hpp"
#include "kernels/activation.hpp"
#include "kernels/elementwise_kernels.hpp"
#include "kernels/typed_loops.hpp"

#include <cmath>
#include <cstddef>
#include <type_traits>

namespace gyre::kernels {
namespace {

using enum ElementOp;

constexpr int64_t kBlock = 512;

template <typename T>
constexpr bool isNegative(T value) {
    if constexpr (std::is_signed_v<T>) return value < 0;
    return false;
}

/// A negative exponent gives the integer part of the fraction.
template <typename T>
uint64_t integerPower(T base, T exponent) {
    if (isNegative(exponent) && base != 1 && base != static_cast<T>(-1)) {
        if (base == 0) engine::failInput("the integer 0 is raised to a negative power");
        return 0;
    }
    uint64_t result = 1;
    auto square = static_cast<uint64_t>(base);
    for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, square *= square) {
        if ((bits & 1) != 0) result *= square;
    }
    return result;
}

template <typename T>
uint64_t divide(ElementOp op, T x, T y) {
    if (y == 0) engine::failInput("an integer is divided by zero");
    // The processor traps on the lowest integer over -1.
    if (isNegative(y) && y == static_cast<T>(-1)) return op == Div ? -static_cast<uint64_t>(x) : 0;
    if (op == Div) return x / y;
    const T remainder = x % y;
    return op == FlooredMod && remainder != 0 && isNegative(remainder) != isNegative(y) ? remainder + y : remainder;
}

/// The bits of the result. Whatever may overflow is computed unsigned, where it wraps around.
template <typename T>
[[gnu::always_inline]] inline uint64_t evaluateIntegers(ElementOp op, T x, T y) {
    const auto left = static_cast<uint64_t>(x);
    const auto right = static_cast<uint64_t>(y);
    switch (op) {
        case Activate: return isNegative(x) ? 0 : left;  // Relu
        case Abs: return isNegative(x) ? -left : left;
        case Neg: return -left;
        case Sign: return isNegative(x) ? ~uint64_t{0} : x != 0;
        case Not: return x == 0;
        case BitwiseNot: return ~left;
        case Add: return left + right;
        case Sub: return left - right;
        case Mul: return left * right;
        case Max: return std::max(x, y);
        case Min: return std::min(x, y);
        case PRelu: return isNegative(x) ? left * right : left;
        case Pow: return integerPower(x, y);
        case Equal: return x == y;
        case Less: return x < y;
        case LessOrEqual: return x <= y;
        case Greater: return x > y;
        case GreaterOrEqual: return x >= y;
        case BitwiseAnd: return left & right;
        case BitwiseOr: return left | right;
        case BitwiseXor: return left ^ right;
        case ShiftLeft: return right < 64 ? left << right : 0;
        case ShiftRight: return right < 64 ? left >> right : 0;
        default: return divide(op, x, y);
    }
}

template <typename T>
[[gnu::always_inline]] inline T evaluateBinary(ElementOp op, T x, T y) {
    switch (op) {
        case Add: return x + y;
        case Sub: return x - y;
        case Mul: return x * y;
        case Div: return x / y;
        case Max: return x > y || std::isnan(x) ? x : y;
        case Min: return x < y || std::isnan(x) ? x : y;
        case PRelu: return x < 0 ? x * y : x;
        case Pow: return std::pow(x, y);
        case Equal: return x == y;
        case Less: return x < y;
        case LessOrEqual: return x <= y;
        case Greater: return x > y;
        case GreaterOrEqual: return x >= y;
        default: return std::fmod(x, y);
    }
}

template <typename T>
void applyStep(const ElementStep& step, const T* x, const T* y, T* result, int64_t count) {
    for (int64_t k = 0; k < count; ++k) {
        if constexpr (std::is_integral_v<T>) {
            result[k] = static_cast<T>(evaluateIntegers(step.op, x[k], y[k]));
        } else {
            result[k] = evaluateStep(step, x[k], y[k]);
        }
    }
}

template <typename T>
void runWide(const ElementwiseChain& chain, const void* const* operands, void* output, int64_t first, int64_t last) {
    T gathered[kBlock];
    T value[kBlock];
    T other[kBlock];
    for (; first < last; first += kBlock) {
        const int64_t count = std::min(kBlock, last - first);
        size_t operand = 0;
        const auto widenNextOperand = [&](T* target) {
            const BroadcastReader& reader = chain.reader(operand);
            const void* block = reader.read(operands[operand++], first, count, gathered);
            engine::convertElements(block, reader.type(), target, kDataTypeOf<T>, count);
        };
        widenNextOperand(value);
        for (const ElementStep& step : chain.steps()) {
            if (step.takesOperand()) widenNextOperand(other);
            const T* y = step.takesOperand() ? other : value;
            applyStep(step, step.swapped ? y : value, step.swapped ? value : y, value, count);
        }
        void* target = static_cast<std::byte*>(output) + first * sizeOf(chain.outputType());
        engine::convertElements(value, kDataTypeOf<T>, target, chain.outputType(), count);
    }
}

void runNatively(const ElementwiseChain& chain, const void* const* operands, void* output, int64_t first,
                 int64_t last) {
    const ElementStep& step = chain.steps()[0];
    const StepLoop loop = findStepLoop(step.op, chain.reader(0).type());
    OperandBlocks left(chain.reader(0), operands[0]);
    const size_t second = step.takesOperand() ? 1 : 0;
    OperandBlocks right(chain.reader(second), operands[second]);
    for (; first < last; first += OperandBlocks::kElements) {
        const int64_t count = std::min(OperandBlocks::kElements, last - first);
        const void* const x = left.read(first, count);
        loop(x, second == 0 ? x : right.read(first, count),
             static_cast<std::byte*>(output) + first * sizeOf(chain.outputType()), count);
    }
}

}  // namespace

ElementwiseChain::Kernel nativeStepKernel(const ElementStep& step, DataType type) {
    return !step.swapped && findStepLoop(step.op, type) != nullptr ? runNatively : nullptr;
}

ElementwiseChain::Kernel wideChainKernel(DataType wide) {
    if (wide == DataType::Float64) return runWide<double>;
    return wide == DataType::UInt64 ? runWide<uint64_t> : runWide<int64_t>;
}

bool isIntegerStep(const ElementStep& step) {
    if (step.op == Activate) return step.activation.kind == engine::Activation::Kind::Relu;
    return step.op <= Sign || step.op >= Not;
}

double evaluateStep(const ElementStep& step, double x, double y) {
    const double alpha = step.alpha;
    const double beta = step.beta;
    switch (step.op) {
        case Activate: return activate(step.activation, x);
        case Abs: return std::abs(x);
        case Neg: return -x;
        case Sign: return x > 0 ? 1 : x < 0 ? -1 : x;
        case Floor: return std::floor(x);
        case Ceil: return std::ceil(x);
        case Round: return std::nearbyint(x);
        case Square: return x * x;
        case Cube: return x * x * x;
        case Sqrt: return std::sqrt(x);
        case HalfPower: return std::pow(x, 0.5);
        case Reciprocal: return 1 / x;
        case Exp: return std::exp(x);
        case Log: return std::log(x);
        case Erf: return std::erf(x);
        case Sin: return std::sin(x);
        case Cos: return std::cos(x);
        case Tan: return std::tan(x);
        case Asin: return std::asin(x);
        case Acos: return std::acos(x);
        case Atan: return std::atan(x);
        case Sinh: return std::sinh(x);
        case Cosh: return std::cosh(x);
        case Asinh: return std::asinh(x);
        case Acosh: return std::acosh(x);
        case Atanh: return std::atanh(x);
        case Mish: return x * std::tanh(activate({engine::Activation::Kind::Softplus}, x));
        case Selu: return beta * (x < 0 ? alpha * std::expm1(x) : x);
        case Celu: return x < 0 ? alpha * std::expm1(x / alpha) : x;
        case Shrink: return x < -alpha ? x + beta : x > alpha ? x - beta : 0;
        case IsNaN: return std::isnan(x);
        case IsInf: return std::isinf(x) && (x > 0 ? alpha : beta) != 0;
        default: return evaluateBinary(step.op, x, y);
    }
}

}  // namespace gyre::kernels
