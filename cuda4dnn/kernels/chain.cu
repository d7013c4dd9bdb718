#include "cuda4dnn/kernels/activation.cuh"
#include "cuda4dnn/kernels/addressing.cuh"
#include "cuda4dnn/kernels/elements.hpp"

namespace gyre::cuda4dnn {
namespace {

using engine::ElementOp;

/// Out of line, so that there is one copy of all these functions.
__attribute__((noinline)) __device__ float evaluateRareStep(ElementOp op, float alpha, float beta, float x, float y) {
    switch (op) {
        case ElementOp::Abs: return fabsf(x);
        case ElementOp::Neg: return -x;
        case ElementOp::Sign: return x > 0 ? 1 : x < 0 ? -1 : x;
        case ElementOp::Floor: return floorf(x);
        case ElementOp::Ceil: return ceilf(x);
        case ElementOp::Round: return rintf(x);
        case ElementOp::Square: return x * x;
        case ElementOp::Cube: return x * x * x;
        case ElementOp::Sqrt: return sqrtf(x);
        case ElementOp::HalfPower: return x == -INFINITY ? INFINITY : fabsf(sqrtf(x));
        case ElementOp::Reciprocal: return 1 / x;
        case ElementOp::Exp: return expf(x);
        case ElementOp::Log: return logf(x);
        case ElementOp::Erf: return erff(x);
        case ElementOp::Sin: return sinf(x);
        case ElementOp::Cos: return cosf(x);
        case ElementOp::Tan: return tanf(x);
        case ElementOp::Asin: return asinf(x);
        case ElementOp::Acos: return acosf(x);
        case ElementOp::Atan: return atanf(x);
        case ElementOp::Sinh: return sinhf(x);
        case ElementOp::Cosh: return coshf(x);
        case ElementOp::Asinh: return asinhf(x);
        case ElementOp::Acosh: return acoshf(x);
        case ElementOp::Atanh: return atanhf(x);
        case ElementOp::Mish: return x * tanhf(activateSmoothly({engine::Activation::Kind::Softplus}, x));
        case ElementOp::Selu: return beta * (x < 0 ? alpha * expm1f(x) : x);
        case ElementOp::Celu: return x < 0 ? alpha * expm1f(x / alpha) : x;
        case ElementOp::Shrink: return x < -alpha ? x + beta : x > alpha ? x - beta : 0;
        case ElementOp::IsNaN: return x != x;
        case ElementOp::IsInf: return fabsf(x) == INFINITY && (x > 0 ? alpha : beta) != 0;
        case ElementOp::Div: return x / y;
        case ElementOp::Max: return larger(x, y);
        case ElementOp::Min: return smaller(x, y);
        case ElementOp::Pow: return powf(x, y);
        case ElementOp::Equal: return x == y;
        case ElementOp::Less: return x < y;
        case ElementOp::LessOrEqual: return x <= y;
        case ElementOp::Greater: return x > y;
        case ElementOp::GreaterOrEqual: return x >= y;
        // The steps that are left, but for TruncatedMod, are those of integers.
        default: return fmodf(x, y);
    }
}

__device__ float evaluateStep(const engine::ElementStep& step, float x, float y) {
    switch (step.op) {
        case ElementOp::Activate: return activate(step.activation, x);
        case ElementOp::Add: return x + y;
        case ElementOp::Sub: return x - y;
        case ElementOp::Mul: return x * y;
        case ElementOp::PRelu: return x < 0 ? x * y : x;
        default: return evaluateRareStep(step.op, step.alpha, step.beta, x, y);
    }
}

template <int N>
__global__ void runChain(const __grid_constant__ ChainKernel chain) {
    const int item = itemOfThread();
    if (item >= chain.walk.count) return;
    const Position position(chain.walk, item);
    const auto read = [&](int k) {
        return load<N>(chain.operands[k].elements, position.offset(chain.operands[k].steps));
    };
    Lanes<N> value = read(0);
    for (int index = 0, operand = 1; index < chain.stepCount; ++index) {
        const engine::ElementStep& step = chain.steps[index];
        const Lanes<N> other = step.op >= ElementOp::Add ? read(operand++) : value;
        for (int k = 0; k < N; ++k) {
            value[k] = evaluateStep(step, step.swapped ? other[k] : value[k], step.swapped ? value[k] : other[k]);
        }
    }
    store(chain.output.elements, position.offset(chain.output.steps), value);
}

}  // namespace

void ChainKernel::enqueue(cudaStream_t stream) const {
    launch(isWide ? runChain<kWide> : runChain<1>, threadForEach(walk.count, stream), *this);
}

}  // namespace gyre::cuda4dnn
