#include "core/sizes.hpp"

#include "core/fail.hpp"

#include <algorithm>

namespace gyre::engine {

int64_t checkedAdd(int64_t left, int64_t right) {
    int64_t sum = 0;
    if (__builtin_add_overflow(left, right, &sum)) failResource("a size is too large: {} + {} overflows", left, right);
    return sum;
}

int64_t clampedCount(double estimate) { return static_cast<int64_t>(std::min(estimate, 1e18)); }

int64_t checkedMultiply(int64_t left, int64_t right) {
    int64_t product = 0;
    if (__builtin_mul_overflow(left, right, &product)) {
        failResource("a size is too large: {} * {} overflows", left, right);
    }
    return product;
}

int64_t checkedTotal(const Shape& shape) {
    constexpr int64_t kMaxElements = int64_t{1} << 48;
    int64_t product = 1;
    for (const int64_t size : shape) {
        if (size < 0) failInput("the shape {} has a negative size", shape);
        if (__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product) || product > kMaxElements) {
            failResource("the shape {} is too large for any memory", shape);
        }
    }
    return shape.total();
}

int64_t totalOf(const Shape& shape, size_t first, size_t last) {
    int64_t product = 1;
    for (size_t axis = first; axis < last; ++axis) product *= shape[axis];
    return product;
}

Shape filledShape(size_t rank, int64_t size) {
    Shape shape;
    for (size_t axis = 0; axis < rank; ++axis) shape.push_back(size);
    return shape;
}

size_t resolveAxis(int64_t axis, size_t rank, std::string_view name) {
    const auto count = static_cast<int64_t>(rank);
    if (axis < -count || axis >= count) failInput("{} is {}, out of range for a tensor of rank {}", name, axis, rank);
    return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

Shape broadcastShapes(const Shape& left, const Shape& right) {
    const bool leftIsLonger = left.size() >= right.size();
    Shape result = leftIsLonger ? left : right;
    const Shape& shorter = leftIsLonger ? right : left;
    for (size_t axis = 0; axis < shorter.size(); ++axis) {
        int64_t& size = result[result.size() - shorter.size() + axis];
        if (size == 1) size = shorter[axis];
        if (size != shorter[axis] && shorter[axis] != 1) {
            failInput("the shapes {} and {} don't broadcast: sizes must be equal or 1", left, right);
        }
    }
    return result;
}

}  // namespace gyre::engine
