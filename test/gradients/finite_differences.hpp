#pragma once

#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <cmath>
#include <functional>
#include <numeric>

namespace gyre::test {

inline Tensor randomDoubles(const Shape& shape) { return randomTensor(shape, DataType::Float64); }

inline double dot(const Tensor& left, const Tensor& right) {
    REQUIRE(left.total() == right.total());
    return std::inner_product(left.data<double>(), left.data<double>() + left.total(), right.data<double>(), 0.0);
}

/// Moves `variable`, whose elements `loss` reads, a little each way along a random direction. The loss must change as
/// the gradient says.
inline void checkSlope(Tensor variable, const Tensor& gradient, const std::function<double()>& loss) {
    constexpr double kStep = 1e-6;
    REQUIRE(gradient.shape() == variable.shape());
    const Tensor start = variable.clone();
    const Tensor direction = randomDoubles(variable.shape());
    const auto moveBy = [&](double distance) {
        for (int64_t k = 0; k < variable.total(); ++k) {
            variable.data<double>()[k] = start.data<double>()[k] + distance * direction.data<double>()[k];
        }
    };
    moveBy(kStep);
    const double above = loss();
    moveBy(-kStep);
    const double below = loss();
    moveBy(0);
    CHECK(dot(gradient, direction) == Approx((above - below) / (2 * kStep)).epsilon(1e-6).margin(1e-7));
}

}  // namespace gyre::test
