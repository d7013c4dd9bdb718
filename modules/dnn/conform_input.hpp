#pragma once

#include <gyre/model_info.hpp>

#include <opencv2/core.hpp>

namespace gyre {

/// Refuses a shape that the model doesn't allow. The type is for the message.
void checkInputShape(DataType type, const Shape& shape, const TensorInfo& input);

/// The tensor as the input's type, sharing its elements if it is that already. Floating-point types convert to each
/// other, as do integers that fit. Any other type, or a shape against the declared one, is an InputError.
Tensor conformInput(const Tensor& tensor, const TensorInfo& input);

/// A Mat's shape as the input takes it. OpenCV 4 has no rank below 2, so a single row or column serves as a vector. A
/// shape against the declared one is an InputError, which shows `type`.
Shape conformShape(Shape shape, const TensorInfo& input, DataType type = DataType::Undefined);

/// The input from (blob - mean) * scale. OpenCV 4 lacks some types, so here any type converts if no value changes.
Tensor conformInput(const cv::Mat& blob, const TensorInfo& input, double scale, const cv::Scalar& mean);

}  // namespace gyre
