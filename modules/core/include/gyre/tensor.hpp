#pragma once

#include <gyre/data_type.hpp>
#include <gyre/export.hpp>
#include <gyre/shape.hpp>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

namespace gyre {

namespace engine {
struct TensorStorage;
}

/// A contiguous row-major array. Copies share their elements, as with cv::Mat; clone() makes a separate one.
class GYRE_API Tensor {
public:
    /// No tensor: its type is Undefined and empty() is true.
    Tensor() = default;

    /// A tensor of zeros.
    Tensor(DataType type, const Shape& shape);

    /// A copy of `values`, whose number must be shape.total().
    template <typename T>
    Tensor(const Shape& shape, const std::vector<T>& values) : Tensor(kDataTypeOf<T>, shape) {
        requireTotal(values.size());
        std::copy(values.begin(), values.end(), data<T>());
    }

    /// The same, so that a shape of `{}`, for a scalar, isn't taken for a type.
    template <typename T>
    Tensor(std::initializer_list<std::int64_t> shape, const std::vector<T>& values) : Tensor(Shape(shape), values) {}

    /// A tensor over the caller's memory, which must outlive it unless `owner` keeps it alive.
    static Tensor wrap(DataType type, const Shape& shape, void* data, std::shared_ptr<void> owner = nullptr);

    DataType type() const { return type_; }
    const Shape& shape() const { return shape_; }
    std::int64_t total() const { return type_ == DataType::Undefined ? 0 : shape_.total(); }
    std::size_t byteSize() const { return static_cast<std::size_t>(total()) * sizeOf(type_); }
    bool empty() const { return total() == 0; }

    void* data() { return data_; }
    const void* data() const { return data_; }

    /// The elements. It is an InputError if T is not their type.
    template <typename T>
    T* data() {
        requireType(kDataTypeOf<T>);
        return static_cast<T*>(data_);
    }
    template <typename T>
    const T* data() const {
        requireType(kDataTypeOf<T>);
        return static_cast<const T*>(data_);
    }
    template <typename T>
    std::vector<T> toVector() const {
        return std::vector<T>(data<T>(), data<T>() + total());
    }

    Tensor clone() const;

    /// The same elements, shared, under another shape of the same total.
    Tensor reshaped(const Shape& shape) const;

    /// The elements as another type, by the rules of ONNX's Cast. The result shares them if the type is the same.
    Tensor convertedTo(DataType type) const;

private:
    friend struct engine::TensorStorage;

    void requireType(DataType type) const;
    void requireTotal(std::size_t count) const;

    void* data_ = nullptr;
    std::shared_ptr<void> owner_;
    DataType type_ = DataType::Undefined;
    bool ownsAllocation_ = false;
    Shape shape_;
};

/// As in "float32[1, 3, 224, 224]".
GYRE_API std::string toString(const Tensor& tensor);

}  // namespace gyre
