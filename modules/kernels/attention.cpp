#include "kernels/attention.hpp"

#include "kernels/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

using lanes::all;
using lanes::Floats;

void rotateFloatHalf(const float* x, const float* cosines, const float* partners, const float* sines, float sign,
                     int64_t count, float* y) {
    lanes::forEach(0, count, [&](auto at) HWY_ATTR {
        const Floats turned = hn::Mul(hn::Mul(at.load(partners), all(sign)), at.load(sines));
        at.store(hn::MulAdd(at.load(x), at.load(cosines), turned), y);
    });
}

void rotateFloatPairs(const float* x, const float* cosines, const float* sines, int64_t count, bool interleaved,
                      float* y) {
    if (interleaved) {
        for (int64_t k = 0; k < count; ++k) {
            y[2 * k] = cosines[k] * x[2 * k] - sines[k] * x[2 * k + 1];
            y[2 * k + 1] = sines[k] * x[2 * k] + cosines[k] * x[2 * k + 1];
        }
        return;
    }
    lanes::forEach(0, count, [&](auto at) HWY_ATTR {
        const Floats first = at.load(x);
        const Floats second = at.load(x + count);
        at.store(hn::NegMulAdd(at.load(sines), second, hn::Mul(at.load(cosines), first)), y);
        at.store(hn::MulAdd(at.load(sines), first, hn::Mul(at.load(cosines), second)), y + count);
    });
}

void filterFloatRow(const float* x, const float* weights, int64_t taps, float bias, int64_t count, float* y) {
    lanes::forEach(0, count, [&](auto at) HWY_ATTR {
        Floats sum = all(bias);
        for (int64_t k = 0; k < taps; ++k) sum = hn::MulAdd(at.load(x + k), all(weights[k]), sum);
        at.store(sum, y);
    });
}

// The state's columns are independent, so each vector of them goes through the whole step.
void advanceFloatState(const LinearAttentionStep& step, float* state) {
    const int64_t rows = step.keySize;
    const int64_t stride = step.valueSize;
    lanes::forEach(0, stride, [&](auto at) HWY_ATTR {
        Floats written = at.load(step.value);
        if (step.beta != nullptr) {
            for (int64_t k = 0; k < rows; ++k) {
                written = hn::NegMulAdd(at.load(state + k * stride), all(step.decay[k] * step.key[k]), written);
            }
            written = hn::Mul(written, all(*step.beta));
        }
        for (int64_t k = 0; k < rows; ++k) {
            const Floats kept = hn::Mul(at.load(state + k * stride), all(step.decay[k]));
            at.store(hn::MulAdd(all(step.key[k]), written, kept), state + k * stride);
        }
        for (int64_t query = 0; query < step.queryCount; ++query) {
            Floats sum = all(0);
            for (int64_t k = 0; k < rows; ++k) {
                sum = hn::MulAdd(at.load(state + k * stride), all(step.queries[query * rows + k]), sum);
            }
            at.store(hn::Mul(sum, all(step.scale)), step.outputs + query * stride);
        }
    });
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(rotateFloatHalf);
HWY_EXPORT(rotateFloatPairs);
HWY_EXPORT(filterFloatRow);
HWY_EXPORT(advanceFloatState);

void rotateHalf(const float* x, const float* cosines, const float* partners, const float* sines, float sign,
                int64_t count, float* y) {
    HWY_DYNAMIC_DISPATCH(rotateFloatHalf)(x, cosines, partners, sines, sign, count, y);
}

void rotatePairs(const float* x, const float* cosines, const float* sines, int64_t count, bool interleaved, float* y) {
    HWY_DYNAMIC_DISPATCH(rotateFloatPairs)(x, cosines, sines, count, interleaved, y);
}

void filterRow(const float* x, const float* weights, int64_t taps, float bias, int64_t count, float* y) {
    HWY_DYNAMIC_DISPATCH(filterFloatRow)(x, weights, taps, bias, count, y);
}

void advanceLinearAttention(const LinearAttentionStep& step, float* state) {
    HWY_DYNAMIC_DISPATCH(advanceFloatState)(step, state);
}

}  // namespace gyre::kernels
#endif
