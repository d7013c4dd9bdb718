#pragma once

#include <gyre/tensor.hpp>

#include <string>

namespace gyre::command {

/// A value may be off by absolute + relative * |the right value|. An integer may be off by `absolute` alone.
struct Tolerance {
    double absolute = 0;
    double relative = 0;
};

/// How a tensor differs from the right one. NaN agrees with NaN, and an infinity with itself.
struct Comparison {
    bool hasSameShape() const { return shape == rightShape; }
    bool agrees() const { return hasSameShape() && outside == 0; }

    std::string name;
    DataType type = DataType::Undefined;
    Shape shape;
    Shape rightShape;
    /// The largest difference, which is infinite if only one side of some element is finite.
    double maxError = 0;
    /// The length of the difference over the length of the right tensor.
    double relativeError = 0;
    /// The elements that agree only by being NaN or infinite on both sides.
    std::int64_t notFinite = 0;
    /// The elements beyond the tolerance, and the one that is furthest beyond it.
    std::int64_t outside = 0;
    Shape worstIndex{};
    double worstValue = 0;
    double worstRightValue = 0;
};

/// The types may differ.
Comparison compare(const std::string& name, const Tensor& tensor, const Tensor& right, Tolerance tolerance);

}  // namespace gyre::command
