#include "core/tensor_view.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace gyre::engine {

Strides denseStrides(const Shape& shape) {
    Strides strides = shape;
    uint64_t stride = 1;  // unsigned, as the shape may not have been checked yet
    for (size_t axis = shape.size(); axis-- > 0;) {
        strides[axis] = static_cast<int64_t>(stride);
        stride *= static_cast<uint64_t>(std::max<int64_t>(shape[axis], 1));
    }
    return strides;
}

Strides channelsLastStrides(const Shape& shape) {
    if (shape.size() < 3) return denseStrides(shape);
    Strides strides = shape;
    uint64_t stride = 1;
    const auto layOut = [&](size_t axis) {
        strides[axis] = static_cast<int64_t>(stride);
        stride *= static_cast<uint64_t>(std::max<int64_t>(shape[axis], 1));
    };
    layOut(1);
    for (size_t axis = shape.size(); axis-- > 2;) layOut(axis);
    layOut(0);
    return strides;
}

TensorSpec::TensorSpec(DataType elementType, const Shape& sizes)
    : TensorSpec(elementType, sizes, denseStrides(sizes)) {}

TensorSpec::TensorSpec(DataType elementType, const Shape& sizes, const Strides& layout)
    : type(elementType), shape(sizes), strides(layout) {
    checkedTotal(shape);
}

bool TensorSpec::hasStrides(const Strides& other) const {
    for (size_t axis = 0; axis < rank(); ++axis) {
        if (shape[axis] != 1 && strides[axis] != other[axis]) return total() == 0;
    }
    return true;
}

bool TensorSpec::isDense() const {
    int64_t expected = 1;
    for (size_t axis = rank(); axis-- > 0;) {
        if (shape[axis] != 1 && strides[axis] != expected) return total() == 0;
        expected *= shape[axis];
    }
    return true;
}

bool TensorSpec::isCompact() const { return isDense() || hasStrides(compactStrides()); }

Strides TensorSpec::compactStrides() const {
    // Only axes that move through memory have an order. The others keep their places among them.
    const auto moves = [&](size_t axis) { return shape[axis] > 1 && strides[axis] != 0; };
    std::array<size_t, Shape::kMaxRank> order{};
    for (size_t axis = 0; axis < rank(); ++axis) order[axis] = axis;
    for (size_t outer = 0; outer < rank(); ++outer) {
        for (size_t inner = outer + 1; moves(outer) && inner < rank(); ++inner) {
            if (moves(inner) && std::abs(strides[order[inner]]) > std::abs(strides[order[outer]])) {
                std::swap(order[inner], order[outer]);
            }
        }
    }
    Strides result = shape;
    int64_t stride = 1;
    for (size_t place = rank(); place-- > 0;) {
        result[order[place]] = stride;
        stride *= std::max<int64_t>(shape[order[place]], 1);
    }
    return result;
}

std::string toString(const TensorSpec& spec) {
    return spec.present() ? toString(spec.type) + toString(spec.shape) : "absent";
}

// A view doesn't know whether it is read or written: layers get their inputs' views on the promise not to write.
TensorView::TensorView(const Tensor& tensor)
    : TensorSpec(tensor.type(), tensor.shape()), data(const_cast<void*>(tensor.data())) {}

}  // namespace gyre::engine
