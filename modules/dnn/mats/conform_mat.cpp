#include "dnn/mats/conform_mat.hpp"

#include <gyre/tensor_io.hpp>

#include "core/types.hpp"
#include "dnn/mats/mats.hpp"

namespace gyre {

using namespace engine;

namespace {

template <typename T>
void normalize(Tensor& tensor, double scale, const cv::Scalar& mean, int64_t channels) {
    const int64_t plane = channels == 1 ? tensor.total() : totalOf(tensor.shape(), 2, tensor.shape().size());
    T* values = tensor.data<T>();
    for (int64_t first = 0; first < tensor.total(); first += plane) {
        const auto offset = static_cast<T>(mean[static_cast<int>(first / plane % channels)]);
        for (int64_t k = first; k < first + plane; ++k) values[k] = (values[k] - offset) * static_cast<T>(scale);
    }
}

Tensor normalized(const Tensor& tensor, const TensorInfo& input, double scale, const cv::Scalar& mean,
                  const Converter& converter) {
    const int64_t channels = mean == cv::Scalar() || tensor.shape().size() < 2 ? 1 : tensor.shape()[1];
    if (channels > 4) {
        failInput("a mean serves up to 4 channels, but axis 1 of the input '{}' has {}", input.name, channels);
    }
    const DataType wanted = input.type == DataType::Undefined ? tensor.type() : input.type;
    // A float64 value may fit float32 only once it has been scaled.
    const bool isWide = wanted == DataType::Float64 || tensor.type() == DataType::Float64;
    const DataType type = isWide ? DataType::Float64 : DataType::Float32;
    Tensor result = converter.convert(tensor, type);
    visitFloat(type, [&]<typename T>(T) { normalize<T>(result, scale, mean, channels); });
    if (const std::optional<double> value = findOverflow(tensor, result)) {
        failInput("the input '{}' holds {}, which doesn't fit {} after the mean and the scale", input.name, *value,
                  type);
    }
    return result;
}

}  // namespace

Shape conformShape(Shape shape, const TensorInfo& input, DataType type) {
    if (input.shape && input.shape->size() < 2 && shape.size() == 2 && (shape[0] == 1 || shape[1] == 1)) {
        shape = input.shape->empty() && shape.total() == 1 ? Shape() : Shape{shape.total()};
    }
    checkInputShape(type, shape, input);
    return shape;
}

Tensor conformMat(const cv::Mat& blob, const TensorInfo& input, double scale, const cv::Scalar& mean,
                  const Converter& converter) {
    if (blob.empty() && blob.dims == 0) failInput("the input '{}' was given an empty Mat", input.name);
    Tensor tensor = toTensor(blob);
    tensor = tensor.reshaped(conformShape(tensor.shape(), input, tensor.type()));
    if (scale != 1 || mean != cv::Scalar()) tensor = normalized(tensor, input, scale, mean, converter);
    if (input.type != DataType::Undefined) return convertChecked(tensor, input.type, "input", input.name, converter);
    // Layers that were added by hand declare no type, and cv::dnn gives them pictures as float32.
    return tensor.type() == DataType::UInt8 ? converter.convert(tensor, DataType::Float32) : tensor;
}

Tensor lentMat(const cv::Mat& blob, const TensorInfo& input) {
    if (isUnset(blob)) failInput("the input '{}' was given an empty Mat", input.name);
    if (!blob.empty() && !blob.isContinuous()) {
        failInput("the Mat for the input '{}' isn't continuous, so it can't be lent: use setInput", input.name);
    }
    const Tensor tensor = toTensor(blob);
    const Shape shape = conformShape(tensor.shape(), input, tensor.type());
    // A result of gyre's own is known to be followed by slack, which saves a run from ever copying it.
    const Tensor* const whole = tensorBehind(blob);
    const bool isWhole = whole != nullptr && whole->type() == tensor.type() && whole->total() == tensor.total();
    return (isWhole ? *whole : tensor).reshaped(shape);
}

}  // namespace gyre
