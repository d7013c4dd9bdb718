#include "kernels/activation.hpp"

#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/activation.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using engine::Activation;

template <Activation::Kind kind>
void activateRun(float alpha, float beta, const float* source, float* target, size_t count) {
    const hn::ScalableTag<float> d;
    const size_t lanes = hn::Lanes(d);
    size_t done = 0;
    for (; done + lanes <= count; done += lanes) {
        hn::StoreU(math::activateAs<kind>(d, hn::LoadU(d, source + done), alpha, beta), d, target + done);
    }
    if (const size_t rest = count - done; rest > 0) {
        storeFirst(math::activateAs<kind>(d, loadFirst(d, source + done, rest), alpha, beta), d, target + done, rest);
    }
}

template <size_t... kinds>
constexpr auto listRuns(std::index_sequence<kinds...>) {
    return std::array{&activateRun<static_cast<Activation::Kind>(kinds)>...};
}

constexpr auto kRuns = listRuns(std::make_index_sequence<static_cast<size_t>(Activation::Kind::GeluTanh) + 1>());

}  // namespace

void activateFloats(const Activation& activation, const float* source, float* target, int64_t rows, int64_t count,
                    int64_t stride) {
    const auto run = kRuns[static_cast<size_t>(activation.kind)];
    for (int64_t row = 0; row < rows; ++row) {
        run(activation.alpha, activation.beta, source + row * stride, target + row * stride,
            static_cast<size_t>(count));
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {
namespace {

using engine::Activation;

HWY_EXPORT(activateFloats);

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// Unlike std::clamp it allows low > high, which gives `high`.
double limited(double x, double low, double high) { return std::min(std::max(x, low), high); }

}  // namespace

void activate(const Activation& activation, const float* source, float* target, int64_t count) {
    if (activation.kind == Activation::Kind::Identity && source == target) return;
    HWY_DYNAMIC_DISPATCH(activateFloats)(activation, source, target, 1, count, 0);
}

void activateRows(const Activation& activation, float* values, int64_t rows, int64_t count, int64_t stride) {
    if (activation.kind == Activation::Kind::Identity) return;
    HWY_DYNAMIC_DISPATCH(activateFloats)(activation, values, values, rows, count, stride);
}

void activate(const Activation& activation, const double* source, double* target, int64_t count) {
    for (int64_t index = 0; index < count; ++index) target[index] = activate(activation, source[index]);
}

double activate(const Activation& activation, double x) {
    using enum Activation::Kind;
    const double alpha = activation.alpha;
    const double beta = activation.beta;
    switch (activation.kind) {
        case Identity: break;
        case Relu: return x < 0 ? 0 : x;
        case Clip: return limited(x, alpha, beta);
        case LeakyRelu: return x < 0 ? alpha * x : x;
        case ThresholdedRelu: return x <= alpha ? 0 : x;
        case Affine: return alpha * x + beta;
        case HardSigmoid: return limited(alpha * x + beta, 0, 1);
        case HardSwish: return x * limited(x / 6 + 0.5, 0, 1);
        case Sigmoid: return sigmoid(x);
        case Swish: return x * sigmoid(alpha * x);
        case Tanh: return std::tanh(x);
        case ScaledTanh: return alpha * std::tanh(beta * x);
        case Elu: return x < 0 ? alpha * std::expm1(x) : x;
        case Softsign: return std::isinf(x) ? std::copysign(1.0, x) : x / (1 + std::abs(x));
        case Softplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
        case Gelu: return std::isinf(x) ? std::max(x, 0.0) : x * std::erfc(-x / std::numbers::sqrt2) / 2;
        case GeluTanh: return x * sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x));
    }
    return x;
}

}  // namespace gyre::kernels
#endif
