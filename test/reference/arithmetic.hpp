#pragma once

// Broadcasting and reduction in float64, one element at a time. Inputs may have any type.

#include <gyre/tensor.hpp>

#include <functional>
#include <string>
#include <vector>

namespace gyre::reference {

Tensor mapEach(const Tensor& x, const std::function<double(double)>& function);

/// With NumPy's broadcasting.
Tensor combineEach(const Tensor& x, const Tensor& y, const std::function<double(double, double)>& function);

Tensor add(const Tensor& x, const Tensor& y);
Tensor subtract(const Tensor& x, const Tensor& y);
Tensor multiply(const Tensor& x, const Tensor& y);
Tensor divide(const Tensor& x, const Tensor& y);

using Group = std::vector<double>;

/// One value for each group of elements that differ only along `axes`, which stay with size 1.
Tensor foldAxes(const Tensor& x, const std::vector<int64_t>& axes, const std::function<double(const Group&)>& fold);

double sumOf(const Group& group);
double meanOf(const Group& group);
double largestOf(const Group& group);

Tensor softmax(const Tensor& x, const std::vector<int64_t>& axes);

/// (x - mean) / sqrt(variance + epsilon)
Tensor standardize(const Tensor& x, const std::vector<int64_t>& axes, double epsilon);

/// With one term of letters for each input. An axis of size 1 broadcasts.
Tensor einsum(const std::vector<std::string>& terms, const std::string& output, const std::vector<Tensor>& inputs);

}  // namespace gyre::reference
