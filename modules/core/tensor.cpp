#include <gyre/tensor.hpp>

#include "core/memory.hpp"
#include "core/types.hpp"

#include <cstring>
#include <utility>

namespace gyre {

using engine::failInput;
using engine::TensorStorage;

Tensor::Tensor(DataType type, const Shape& shape) : Tensor(TensorStorage::uninitialized(type, shape)) {
    std::memset(data_, 0, byteSize());
}

Tensor Tensor::wrap(DataType type, const Shape& shape, void* data, std::shared_ptr<void> owner) {
    if (sizeOf(type) == 0) failInput("a tensor needs an element type, but was given {}", type);
    if (engine::checkedTotal(shape) > 0 && data == nullptr) failInput("a tensor of shape {} was given no data", shape);
    Tensor tensor;
    tensor.data_ = data;
    tensor.owner_ = std::move(owner);
    tensor.type_ = type;
    tensor.shape_ = shape;
    return tensor;
}

Tensor Tensor::clone() const {
    if (type_ == DataType::Undefined) return {};
    Tensor copy = TensorStorage::uninitialized(type_, shape_);
    if (!empty()) std::memcpy(copy.data_, data_, byteSize());
    return copy;
}

Tensor Tensor::reshaped(const Shape& shape) const {
    if (engine::checkedTotal(shape) != total()) {
        failInput("{} has {} elements, but the shape {} has {}", toString(*this), total(), shape, shape.total());
    }
    Tensor result = *this;
    result.shape_ = shape;
    return result;
}

Tensor Tensor::convertedTo(DataType type) const {
    if (type == type_) return *this;
    Tensor result = TensorStorage::uninitialized(type, shape_);
    engine::convertElements(data_, type_, result.data_, type, total());
    return result;
}

void Tensor::requireType(DataType type) const {
    if (type != type_) failInput("the tensor is {}, but was read as {}", toString(*this), type);
}

void Tensor::requireTotal(std::size_t count) const {
    if (count != static_cast<std::size_t>(total())) {
        failInput("the shape {} has {} elements, but {} values were given", shape_, total(), count);
    }
}

std::string toString(const Tensor& tensor) { return toString(tensor.type()) + toString(tensor.shape()); }

}  // namespace gyre
