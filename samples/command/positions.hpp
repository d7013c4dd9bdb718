#pragma once

// Cuts tensors along an axis, and joins them again.

#include <gyre/tensor.hpp>

#include <cstdlib>
#include <memory>
#include <vector>

namespace gyre::command {

/// A copy of `count` positions of an axis, from `first` on.
Tensor cut(const Tensor& sequence, std::size_t axis, std::int64_t first, std::int64_t count);

/// With a new first axis of size 1. The tensor shares its elements.
Shape withLeadingAxis(const Shape& shape);
inline Tensor withLeadingAxis(const Tensor& tensor) { return tensor.reshaped(withLeadingAxis(tensor.shape())); }

inline Shape withoutLeadingAxis(const Shape& shape) { return {shape.begin() + 1, shape.end()}; }

/// Joins parts along an axis as they arrive.
class Joiner {
public:
    /// The axis goes through time `runs` times, as StreamInfo::Output says. Once there are more than `mostKept`
    /// elements, the Joiner follows only their type and shape.
    explicit Joiner(std::size_t axis, std::int64_t runs = 1, std::int64_t mostKept = INT64_MAX)
        : axis_(axis), runs_(runs), mostKept_(mostKept) {}

    /// Whether the part differs from the earlier ones in nothing but its length. One of length 0 always does.
    bool fits(const Tensor& part) const;
    /// The part must fit.
    void append(const Tensor& part);

    DataType type() const { return type_; }
    const Shape& shape() const { return shape_; }
    /// Hands over the joined tensor, or Tensor() if there was no part or the elements weren't kept.
    Tensor take();

private:
    std::size_t axis_;
    std::int64_t runs_;
    std::int64_t mostKept_;
    DataType type_ = DataType::Undefined;
    Shape shape_;
    std::vector<std::int64_t> lengths_;
    /// The parts, one after another. realloc grows a large block without a second copy of it.
    std::unique_ptr<char, void (*)(void*)> bytes_{nullptr, std::free};
    std::size_t size_ = 0;
    std::size_t capacity_ = 0;
};

}  // namespace gyre::command
