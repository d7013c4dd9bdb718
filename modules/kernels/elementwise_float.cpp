// Elementwise steps on float32. Each step is a loop over a block that stays in L1, and only the last writes the output.

#include "kernels/activation.hpp"
#include "kernels/elementwise_kernels.hpp"
#include "kernels/simd_targets.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise_float.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using lanes::all;
using lanes::Floats;
using lanes::kTag;

/// The running value, an operand and the output of one block take 24 KB.
constexpr int64_t kBlock = 2048;

/// A block of an operand, or one value that stands for all of it.
struct Block {
    const float* data;
    bool uniform;
};

/// A row's last vector is written whole: the next row overwrites the excess, and `target` has room for the last one's.
void expandPatch(const BroadcastReader& reader, const float* source, int64_t rows, int64_t columns, float* target) {
    const int64_t step = reader.columnStride();
    const int64_t rowStride = reader.rowStride();
    for (int64_t row = 0; row < rows; ++row, source += rowStride, target += columns) {
        if (step == 1) {
            for (int64_t k = 0; k < columns; k += lanes::kCount)
                hn::StoreU(hn::LoadU(kTag, source + k), kTag, target + k);
        } else if (step == 0) {
            const Floats value = all(*source);
            for (int64_t k = 0; k < columns; k += lanes::kCount) hn::StoreU(value, kTag, target + k);
        } else {
            for (int64_t k = 0; k < columns; ++k) target[k] = source[k * step];
        }
    }
}

HWY_NOINLINE Block expand(const BroadcastReader& reader, const float* source, int64_t first, int64_t count,
                          bool mayBeUniform, float* scratch) {
    float* target = scratch;
    for (BroadcastReader::Cursor cursor(reader, first, count); !cursor.done();) {
        const auto [offset, rows, columns] = cursor.next();
        if (columns == count && reader.columnStride() == 1) return {source + offset, false};
        if (columns == count && reader.columnStride() == 0 && mayBeUniform) return {source + offset, true};
        expandPatch(reader, source + offset, rows, columns, target);
        target += rows * columns;
    }
    return {scratch, false};
}

HWY_INLINE Block read(const BroadcastReader& reader, const void* operand, int64_t first, int64_t count,
                      bool mayBeUniform, float* scratch) {
    const auto* source = static_cast<const float*>(operand);
    if (reader.isContiguous()) return {source + first, false};
    if (reader.isUniform() && mayBeUniform) return {source, true};
    return expand(reader, source, first, count, mayBeUniform, scratch);
}

template <typename Function>
HWY_INLINE void mapBlock(const float* x, float* result, int64_t count, const Function& function) {
    lanes::forEach(0, count, [&](auto at) HWY_ATTR { at.store(function(at.load(x)), result); });
}

/// At most one of the two is uniform.
template <typename Function>
HWY_INLINE void combineBlocks(Block x, Block y, float* result, int64_t count, const Function& function) {
    if (y.uniform) {
        mapBlock(x.data, result, count,
                 [&, right = all(*y.data)](Floats left) HWY_ATTR { return function(left, right); });
    } else if (x.uniform) {
        mapBlock(y.data, result, count,
                 [&, left = all(*x.data)](Floats right) HWY_ATTR { return function(left, right); });
    } else {
        lanes::forEach(0, count,
                       [&](auto at) HWY_ATTR { at.store(function(at.load(x.data), at.load(y.data)), result); });
    }
}

/// tanh(ln(1 + e)) is n / (n + 2) with n = e * (e + 2), and is 1 in float32 from x = 20 on.
HWY_INLINE Floats mish(Floats x) {
    const Floats e = math::exp(kTag, math::atMost(x, all(20)));
    const Floats n = hn::Mul(e, hn::Add(e, all(2)));
    return hn::Mul(x, hn::Div(n, hn::Add(n, all(2))));
}

/// Adding 2^23 leaves no bits for a fraction.
HWY_INLINE Floats roundToEven(Floats x) {
    const Floats limit = all(0x1p23F);
    const Floats size = hn::Abs(x);
    return hn::IfThenElse(hn::Lt(size, limit), hn::CopySign(hn::Sub(hn::Add(size, limit), limit), x), x);
}

void applyUnary(const ElementStep& step, const float* in, float* result, int64_t count) {
    using enum ElementOp;
    const auto map = [&](const auto& function) HWY_ATTR { mapBlock(in, result, count, function); };
    switch (step.op) {
        case Activate: return activate(step.activation, in, result, count);
        case Abs: return map([](Floats x) HWY_ATTR { return hn::Abs(x); });
        case Neg: return map([](Floats x) HWY_ATTR { return hn::Neg(x); });
        case Floor: return map([](Floats x) HWY_ATTR { return hn::Floor(x); });
        case Ceil: return map([](Floats x) HWY_ATTR { return hn::Ceil(x); });
        case Round: return map([](Floats x) HWY_ATTR { return roundToEven(x); });
        case Square: return map([](Floats x) HWY_ATTR { return hn::Mul(x, x); });
        case Cube: return map([](Floats x) HWY_ATTR { return hn::Mul(hn::Mul(x, x), x); });
        case Sqrt: return map([](Floats x) HWY_ATTR { return hn::Sqrt(x); });
        case Reciprocal: return map([](Floats x) HWY_ATTR { return hn::Div(all(1), x); });
        case Exp: return map([](Floats x) HWY_ATTR { return math::exp(kTag, x); });
        case Log: return map([](Floats x) HWY_ATTR { return math::log(kTag, x); });
        case Erf: return map([](Floats x) HWY_ATTR { return math::erf(kTag, x); });
        case Mish: return map([](Floats x) HWY_ATTR { return mish(x); });
        case Selu:
            activate({engine::Activation::Kind::Elu, step.alpha}, in, result, count);
            return activate({engine::Activation::Kind::Affine, step.beta}, result, result, count);
        case Sin:
            for (int64_t k = 0; k < count; ++k) result[k] = std::sin(in[k]);
            return;
        case Cos:
            for (int64_t k = 0; k < count; ++k) result[k] = std::cos(in[k]);
            return;
        default:
            for (int64_t k = 0; k < count; ++k) result[k] = static_cast<float>(evaluateStep(step, in[k]));
    }
}

void applyBinary(const ElementStep& step, Block left, Block right, float* result, int64_t count) {
    using enum ElementOp;
    const auto combine = [&](const auto& function) HWY_ATTR { combineBlocks(left, right, result, count, function); };
    switch (step.op) {
        case Add: return combine([](Floats x, Floats y) HWY_ATTR { return hn::Add(x, y); });
        case Sub: return combine([](Floats x, Floats y) HWY_ATTR { return hn::Sub(x, y); });
        case Mul: return combine([](Floats x, Floats y) HWY_ATTR { return hn::Mul(x, y); });
        case Div: return combine([](Floats x, Floats y) HWY_ATTR { return hn::Div(x, y); });
        case Max: return combine([](Floats x, Floats y) HWY_ATTR { return lanes::larger(x, y); });
        case Min: return combine([](Floats x, Floats y) HWY_ATTR { return lanes::smaller(x, y); });
        case PRelu:
            return combine([](Floats x, Floats y)
                               HWY_ATTR { return hn::IfThenElse(hn::Lt(x, all(0)), hn::Mul(x, y), x); });
        default:
            for (int64_t k = 0; k < count; ++k) {
                const float x = left.data[left.uniform ? 0 : k];
                const float y = right.data[right.uniform ? 0 : k];
                result[k] = step.op == Pow ? std::pow(x, y) : static_cast<float>(evaluateStep(step, x, y));
            }
    }
}

void runFloats(const ElementwiseChain& chain, const void* const* operands, void* output, int64_t first, int64_t last) {
    HWY_ALIGN float running[kBlock + lanes::kCount];
    HWY_ALIGN float expanded[kBlock + lanes::kCount];
    const std::span<const ElementStep> steps = chain.steps();
    for (; first < last; first += kBlock) {
        const int64_t count = std::min(kBlock, last - first);
        Block value = read(chain.reader(0), operands[0], first, count, steps[0].takesOperand(), running);
        size_t operand = 1;
        for (const ElementStep& step : steps) {
            float* result = &step == &steps.back() ? static_cast<float*>(output) + first : running;
            if (step.takesOperand()) {
                const Block other =
                    read(chain.reader(operand), operands[operand], first, count, !value.uniform, expanded);
                applyBinary(step, step.swapped ? other : value, step.swapped ? value : other, result, count);
                ++operand;
            } else {
                applyUnary(step, value.data, result, count);
            }
            value = {result, false};
        }
    }
}

}  // namespace

ElementwiseChain::Kernel findFloatChainKernel() { return runFloats; }

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(findFloatChainKernel);

ElementwiseChain::Kernel floatChainKernel() { return HWY_DYNAMIC_DISPATCH(findFloatChainKernel)(); }

}  // namespace gyre::kernels
#endif
