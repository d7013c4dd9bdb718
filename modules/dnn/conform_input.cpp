#include "dnn/conform_input.hpp"

#include <gyre/tensor_io.hpp>

#include "core/types.hpp"

#include <algorithm>

namespace gyre {

using namespace engine;

namespace {

bool fits(const Shape& shape, const Shape& declared) {
    return std::ranges::equal(shape, declared,
                              [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; });
}

std::string_view adviceFor(const Shape& shape, const Shape& declared) {
    if (shape.size() + 1 == declared.size() && fits(shape, Shape(declared.begin() + 1, declared.end()))) {
        return ": the first dimension, usually the batch, is missing";
    }
    Shape rotated = shape;
    if (shape.size() >= 3) std::rotate(rotated.end() - 3, rotated.end() - 1, rotated.end());
    const bool isPicture =
        declared.size() == 4 && (fits(rotated, declared) || fits(rotated, {declared.begin() + 1, declared.end()}));
    return isPicture ? ": the channels come last (NHWC), but belong before the rows (NCHW), as blobFromImage puts them"
                     : "";
}

Tensor convertExactly(const Tensor& tensor, const TensorInfo& input) {
    Tensor converted = tensor.convertedTo(input.type);
    const Tensor before = tensor.convertedTo(DataType::Float64);
    const Tensor after = converted.convertedTo(DataType::Float64);
    const double* first = before.data<double>();
    const double* changed = std::mismatch(first, first + before.total(), after.data<double>()).first;
    if (changed != first + before.total()) {
        failInput("the input '{}' holds {}, which doesn't fit its type, {}", input.name, *changed, input.type);
    }
    return converted;
}

template <typename T>
void normalize(Tensor& tensor, double scale, const cv::Scalar& mean, int64_t channels) {
    const int64_t plane = channels == 1 ? tensor.total() : totalOf(tensor.shape(), 2, tensor.shape().size());
    T* values = tensor.data<T>();
    for (int64_t first = 0; first < tensor.total(); first += plane) {
        const auto offset = static_cast<T>(mean[static_cast<int>(first / plane % channels)]);
        for (int64_t k = first; k < first + plane; ++k) values[k] = (values[k] - offset) * static_cast<T>(scale);
    }
}

Tensor normalized(const Tensor& tensor, const TensorInfo& input, double scale, const cv::Scalar& mean) {
    const int64_t channels = mean == cv::Scalar() || tensor.shape().size() < 2 ? 1 : tensor.shape()[1];
    if (channels > 4) {
        failInput("a mean serves up to 4 channels, but axis 1 of the input '{}' has {}", input.name, channels);
    }
    const DataType wanted = input.type == DataType::Undefined ? tensor.type() : input.type;
    const DataType type = wanted == DataType::Float64 ? wanted : DataType::Float32;
    Tensor result = tensor.type() == type ? tensor.clone() : tensor.convertedTo(type);
    visitFloat(type, [&]<typename T>(T) { normalize<T>(result, scale, mean, channels); });
    return result;
}

}  // namespace

void checkInputShape(DataType type, const Shape& shape, const TensorInfo& input) {
    if (!input.shape || fits(shape, *input.shape)) return;
    failInput("the input '{}' is {}{}, expected {}{}{}", input.name, type == DataType::Undefined ? "" : toString(type),
              shape, toString(input),
              shape.size() == input.shape->size() ? "" : fmt::format(" of rank {}", input.shape->size()),
              adviceFor(shape, *input.shape));
}

Shape conformShape(Shape shape, const TensorInfo& input, DataType type) {
    if (input.shape && input.shape->size() < 2 && shape.size() == 2 && (shape[0] == 1 || shape[1] == 1)) {
        shape = input.shape->empty() && shape.total() == 1 ? Shape() : Shape{shape.total()};
    }
    checkInputShape(type, shape, input);
    return shape;
}

Tensor conformInput(const Tensor& tensor, const TensorInfo& input) {
    if (tensor.type() == DataType::Undefined) failInput("the input '{}' was given no tensor", input.name);
    checkInputShape(tensor.type(), tensor.shape(), input);
    if (tensor.type() == input.type || input.type == DataType::Undefined) return tensor;
    if (contains(kFloats, tensor.type()) && contains(kFloats, input.type)) return tensor.convertedTo(input.type);
    if (contains(kIntegers, tensor.type()) && contains(kIntegers, input.type)) return convertExactly(tensor, input);
    failInput("the input '{}' is {}, expected {}", input.name, toString(tensor), toString(input));
}

Tensor conformInput(const cv::Mat& blob, const TensorInfo& input, double scale, const cv::Scalar& mean) {
    if (blob.empty() && blob.dims == 0) failInput("the input '{}' was given an empty Mat", input.name);
    Tensor tensor = toTensor(blob);
    tensor = tensor.reshaped(conformShape(tensor.shape(), input, tensor.type()));
    if (scale != 1 || mean != cv::Scalar()) tensor = normalized(tensor, input, scale, mean);
    // Layers that were added by hand declare no type, and cv::dnn gives them pictures as float32.
    if (input.type == DataType::Undefined && tensor.type() == DataType::UInt8)
        return tensor.convertedTo(DataType::Float32);
    if (tensor.type() == input.type || input.type == DataType::Undefined) return tensor;
    return contains(kFloats, input.type) ? tensor.convertedTo(input.type) : convertExactly(tensor, input);
}

}  // namespace gyre
