#include "kernels/epilogue.hpp"

#include "kernels/activation.hpp"
#include "kernels/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/epilogue.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

/// result = source * alpha * scale + bias + residual
void scaleAndAdd(Rows source, float alpha, const float* scale, const float* bias, Rows residual, Result result,
                 int64_t rows, int64_t columns) {
    const Floats d;
    if (columns == 1 && source.stride == 1 && result.stride == 1 && (!residual.data || residual.stride == 1)) {
        const Vector factor = hn::Set(d, scale ? alpha * *scale : alpha);
        const Vector shift = hn::Set(d, bias ? *bias : 0);
        for (int64_t row = 0; row < rows; row += kLanes) {
            Vector value = hn::MulAdd(hn::LoadU(d, source.data + row), factor, shift);
            if (residual.data) value = hn::Add(value, hn::LoadU(d, residual.data + row));
            storeUpTo(value, result.data + row, rows - row);
        }
        return;
    }
    for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < columns; column += kLanes) {
            auto value = hn::Mul(hn::LoadU(d, source.data + row * source.stride + column), hn::Set(d, alpha));
            if (scale) value = hn::Mul(value, hn::LoadU(d, scale + column));
            if (bias) value = hn::Add(value, hn::LoadU(d, bias + column));
            if (residual.data) value = hn::Add(value, hn::LoadU(d, residual.data + row * residual.stride + column));
            storeUpTo(value, result.data + row * result.stride + column, columns - column);
        }
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(scaleAndAdd);

void applyEpilogue(const Epilogue& epilogue, Rows sums, Result result, int64_t rows, int64_t columns) {
    const auto& [alpha, scale, bias, residual, activation, lateScale, lateBias] = epilogue;
    if (sums.data != result.data || alpha != 1 || scale || bias || residual.data) {
        HWY_DYNAMIC_DISPATCH(scaleAndAdd)(sums, alpha, scale, bias, residual, result, rows, columns);
    }
    if (result.stride == columns) {
        activate(activation, result.data, result.data, rows * columns);
    } else {
        activateRows(activation, result.data, rows, columns, result.stride);
    }
    if (lateScale || lateBias) {
        const Rows activated{result.data, result.stride};
        HWY_DYNAMIC_DISPATCH(scaleAndAdd)(activated, 1, lateScale, lateBias, {}, result, rows, columns);
    }
}

SplitEpilogue::SplitEpilogue(const Epilogue& whole)
    : quick{.alpha = whole.alpha, .scale = whole.scale, .bias = whole.bias, .residual = whole.residual},
      rest{.lateScale = whole.lateScale, .lateBias = whole.lateBias} {
    using enum engine::Activation::Kind;
    const auto kind = whole.activation.kind;
    const bool isQuick = kind == Identity || kind == Relu || kind == Clip || kind == HardSwish;
    (isQuick ? quick : rest).activation = whole.activation;
    hasRest = !isQuick || rest.lateScale || rest.lateBias;
}

}  // namespace gyre::kernels
#endif
