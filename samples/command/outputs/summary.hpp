#pragma once

#include <gyre/tensor.hpp>

#include <cmath>

namespace gyre::command {

/// Statistics of elements that may arrive in parts. The extremes and the mean are those of the finite elements.
struct Summary {
    void add(const Tensor& part);
    double mean() const { return sum / static_cast<double>(finite); }

    std::int64_t finite = 0;
    std::int64_t nans = 0;
    std::int64_t infinities = 0;
    double least = INFINITY;
    double greatest = -INFINITY;
    double sum = 0;
};

}  // namespace gyre::command
