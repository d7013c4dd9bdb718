#include "kernels/gradient/slopes.hpp"

#include "core/fail.hpp"
#include "kernels/activation.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::kernels::gradient {

template <typename T>
void activateClipped(const engine::Activation& activation, float clip, const T* inputs, T* values, int64_t count) {
    if (std::isinf(clip)) return activate(activation, inputs, values, count);
    for (int64_t k = 0; k < count; ++k) values[k] = std::clamp<T>(inputs[k], -clip, clip);
    activate(activation, values, values, count);
}

template <typename T>
void findSlopes(const engine::Activation& activation, float clip, const T* inputs, const T* values, T* slopes,
                int64_t count) {
    const auto fill = [&](const auto& slope) {
        if (std::isinf(clip)) {
            for (int64_t k = 0; k < count; ++k) slopes[k] = slope(inputs[k], values[k]);
            return;
        }
        for (int64_t k = 0; k < count; ++k) slopes[k] = std::abs(inputs[k]) >= clip ? 0 : slope(inputs[k], values[k]);
    };
    const T alpha = activation.alpha;
    const T beta = activation.beta;
    const auto square = [](T x) { return x * x; };
    using Kind = engine::Activation::Kind;
    switch (activation.kind) {
        case Kind::Sigmoid: return fill([](T, T y) -> T { return y * (1 - y); });
        case Kind::Tanh: return fill([](T, T y) -> T { return 1 - y * y; });
        case Kind::Identity: return fill([](T, T) -> T { return 1; });
        case Kind::Affine: return fill([=](T, T) -> T { return alpha; });
        case Kind::Relu: return fill([](T x, T) -> T { return x > 0 ? 1 : 0; });
        case Kind::LeakyRelu: return fill([=](T x, T) -> T { return x >= 0 ? 1 : alpha; });
        case Kind::ThresholdedRelu: return fill([=](T x, T) -> T { return x > alpha ? 1 : 0; });
        case Kind::Elu: return fill([=](T x, T y) -> T { return x >= 0 ? 1 : y + alpha; });
        case Kind::Softsign: return fill([=](T x, T) -> T { return 1 / square(1 + std::abs(x)); });
        case Kind::Softplus: return fill([](T x, T) -> T { return 1 / (1 + std::exp(-x)); });
        case Kind::ScaledTanh:
            return fill([=](T x, T) -> T { return alpha * beta * (1 - square(std::tanh(beta * x))); });
        case Kind::HardSigmoid:
            return fill([=](T x, T) -> T { return alpha * x + beta >= 0 && alpha * x + beta <= 1 ? alpha : 0; });
        default: engine::failUnsupported("the activation has no gradient");
    }
}

template void activateClipped(const engine::Activation&, float, const float*, float*, int64_t);
template void activateClipped(const engine::Activation&, float, const double*, double*, int64_t);
template void findSlopes(const engine::Activation&, float, const float*, const float*, float*, int64_t);
template void findSlopes(const engine::Activation&, float, const double*, const double*, double*, int64_t);

}  // namespace gyre::kernels::gradient
