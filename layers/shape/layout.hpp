#pragma once

// What the layers that move elements share: axes, strides and addresses.

#include "core/registry.hpp"

#include <optional>
#include <vector>

namespace gyre::engine {

/// An operator that takes float16 as it is, and by default every other type too.
constexpr OperatorInfo movingElements(OperatorInfo info, TypeSet types = kAllTypes) {
    info.types = types;
    info.takesFloat16 = true;
    info.unroundedInputs = SIZE_MAX;
    return info;
}

/// The same for an operator whose result depends on the true types of its inputs.
constexpr OperatorInfo seeingTrueTypes(OperatorInfo info, TypeSet types = kAllTypes) {
    info = movingElements(info, types);
    info.unroundedInputs = 0;
    return info;
}

/// The positions of `axes`, which may be negative but must differ.
std::vector<size_t> resolveDistinctAxes(const std::vector<int64_t>& axes, size_t rank, std::string_view name = "axes");
/// Likewise, but no axes stand for all.
std::vector<size_t> resolveAxesOrAll(const std::vector<int64_t>& axes, size_t rank);

/// The value of an integer input with one element for each of `count` things, which `each` names.
std::vector<int64_t> intsForEach(const Inputs& in, size_t index, size_t count, std::string_view each);

/// A compact tensor of another shape of the same rank, whose axes lie in the order of `model`'s.
TensorSpec laidOutLike(const TensorSpec& model, const Shape& shape);

/// The strides under which `shape` reaches the tensor's elements in row-major order, if there are any.
std::optional<Strides> reshapedStrides(const TensorSpec& tensor, const Shape& shape);

/// The answer of a layer whose one output is a view of input 0, and whose other inputs were read while planning.
MemoryShapes viewOfInput(const Inputs& in, const Shape& shape, const Strides& strides, int64_t offset = 0);

/// Input 0 as it lies, and nothing of the others.
std::vector<Access> onlyFirstInput(const Inputs& in);

/// The address `offset` elements past a tensor's first.
inline std::byte* addressOf(const TensorView& tensor, int64_t offset) {
    return tensor.as<std::byte>() + offset * static_cast<int64_t>(sizeOf(tensor.type));
}

/// An element of an int32 or int64 tensor.
inline int64_t indexAt(const TensorView& indices, int64_t position) {
    return indices.type == DataType::Int64 ? indices.as<int64_t>()[position] : indices.as<int32_t>()[position];
}

/// Steps through a shape in row-major order. Returns false, with all zeros, after the last position.
inline bool advance(Shape& position, const Shape& shape) {
    for (size_t axis = shape.size(); axis-- > 0;) {
        if (++position[axis] < shape[axis]) return true;
        position[axis] = 0;
    }
    return false;
}

inline int64_t offsetOf(const Shape& position, const Strides& strides) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < position.size(); ++axis) offset += position[axis] * strides[axis];
    return offset;
}

/// The sizes of axes [first, last), and two shapes one after the other.
inline Shape axesOf(const Shape& shape, size_t first, size_t last) {
    return {shape.begin() + first, shape.begin() + last};
}
Shape joined(Shape outer, const Shape& inner);

}  // namespace gyre::engine
