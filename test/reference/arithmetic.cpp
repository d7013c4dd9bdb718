#include "reference/arithmetic.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace gyre::reference {
namespace {

Group valuesOf(const Tensor& tensor) { return tensor.convertedTo(DataType::Float64).toVector<double>(); }

/// The element of `source` that broadcasts to element `flat` of `whole`.
int64_t sourceIndex(int64_t flat, const Shape& whole, const Shape& source) {
    int64_t index = 0;
    int64_t stride = 1;
    for (size_t back = 1; back <= source.size(); ++back) {
        const int64_t size = source[source.size() - back];
        index += flat % whole[whole.size() - back] % size * stride;
        flat /= whole[whole.size() - back];
        stride *= size;
    }
    return index;
}

}  // namespace

Tensor mapEach(const Tensor& x, const std::function<double(double)>& function) {
    Group values = valuesOf(x);
    for (double& value : values) value = function(value);
    return {x.shape(), values};
}

Tensor combineEach(const Tensor& x, const Tensor& y, const std::function<double(double, double)>& function) {
    Shape shape = x.shape().size() >= y.shape().size() ? x.shape() : y.shape();
    for (const Shape& source : {x.shape(), y.shape()}) {
        for (size_t back = 1; back <= source.size(); ++back) {
            if (source[source.size() - back] != 1) shape[shape.size() - back] = source[source.size() - back];
        }
    }
    const Group left = valuesOf(x);
    const Group right = valuesOf(y);
    Group values(static_cast<size_t>(shape.total()));
    for (int64_t k = 0; k < std::ssize(values); ++k) {
        values[k] = function(left[sourceIndex(k, shape, x.shape())], right[sourceIndex(k, shape, y.shape())]);
    }
    return {shape, values};
}

Tensor add(const Tensor& x, const Tensor& y) { return combineEach(x, y, std::plus()); }
Tensor subtract(const Tensor& x, const Tensor& y) { return combineEach(x, y, std::minus()); }
Tensor multiply(const Tensor& x, const Tensor& y) { return combineEach(x, y, std::multiplies()); }
Tensor divide(const Tensor& x, const Tensor& y) { return combineEach(x, y, std::divides()); }

Tensor foldAxes(const Tensor& x, const std::vector<int64_t>& axes, const std::function<double(const Group&)>& fold) {
    Shape shape = x.shape();
    for (const int64_t axis : axes) shape[axis] = 1;
    std::vector<Group> groups(static_cast<size_t>(shape.total()));
    const Group values = valuesOf(x);
    for (int64_t k = 0; k < std::ssize(values); ++k) groups[sourceIndex(k, x.shape(), shape)].push_back(values[k]);
    Group results;
    for (const Group& group : groups) results.push_back(fold(group));
    return {shape, results};
}

double sumOf(const Group& group) { return std::accumulate(group.begin(), group.end(), 0.0); }
double meanOf(const Group& group) { return sumOf(group) / static_cast<double>(group.size()); }
double largestOf(const Group& group) { return *std::max_element(group.begin(), group.end()); }

Tensor softmax(const Tensor& x, const std::vector<int64_t>& axes) {
    const Tensor powers =
        mapEach(subtract(x, foldAxes(x, axes, largestOf)), [](double value) { return std::exp(value); });
    return divide(powers, foldAxes(powers, axes, sumOf));
}

Tensor standardize(const Tensor& x, const std::vector<int64_t>& axes, double epsilon) {
    const Tensor centered = subtract(x, foldAxes(x, axes, meanOf));
    const Tensor variance = foldAxes(multiply(centered, centered), axes, meanOf);
    return divide(centered, mapEach(variance, [&](double value) { return std::sqrt(value + epsilon); }));
}

Tensor einsum(const std::vector<std::string>& terms, const std::string& output, const std::vector<Tensor>& inputs) {
    std::string letters;
    std::vector<int64_t> sizes(128, 1);
    std::vector<Group> values;
    for (size_t k = 0; k < inputs.size(); ++k) {
        values.push_back(valuesOf(inputs[k]));
        for (size_t axis = 0; axis < terms[k].size(); ++axis) {
            if (letters.find(terms[k][axis]) == std::string::npos) letters += terms[k][axis];
            if (inputs[k].shape()[axis] != 1) sizes[terms[k][axis]] = inputs[k].shape()[axis];
        }
    }
    const auto shapeOf = [&](const std::string& term) {
        Shape shape;
        for (const char letter : term) shape.push_back(sizes[letter]);
        return shape;
    };
    std::vector<int64_t> indices(sizes.size());
    const auto placeIn = [&](const std::string& term, const Shape& shape) {
        int64_t place = 0;
        for (size_t axis = 0; axis < term.size(); ++axis)
            place = place * shape[axis] + indices[term[axis]] % shape[axis];
        return place;
    };
    const Shape shape = shapeOf(output);
    Group sums(static_cast<size_t>(shape.total()));
    for (int64_t flat = 0, total = shapeOf(letters).total(); flat < total; ++flat) {
        int64_t rest = flat;
        for (const char letter : letters) {
            indices[letter] = rest % sizes[letter];
            rest /= sizes[letter];
        }
        double product = 1;
        for (size_t k = 0; k < inputs.size(); ++k) product *= values[k][placeIn(terms[k], inputs[k].shape())];
        sums[placeIn(output, shape)] += product;
    }
    return {shape, sums};
}

}  // namespace gyre::reference
