#pragma once

// A cv::Mat as a model's input.

#include <gyre/descriptions.hpp>

#include "inference/conform_input.hpp"

#include <opencv2/core.hpp>

namespace gyre {

/// A Mat's shape as the input takes it. OpenCV 4 has no rank below 2, so a single row or column serves as a vector. A
/// shape that the model doesn't allow is an InputError, whose message shows `type`.
Shape conformShape(Shape shape, const TensorInfo& input, DataType type = DataType::Undefined);

/// (blob - mean) * scale, in the input's type and shape. OpenCV 4 lacks some types, so any type converts here if its
/// values fit.
Tensor conformMat(const cv::Mat& blob, const TensorInfo& input, double scale = 1, const cv::Scalar& mean = {},
                  const engine::Converter& converter = {});

/// The Mat's own elements in the input's shape, for a loan. A Mat that isn't continuous is an InputError.
Tensor lentMat(const cv::Mat& blob, const TensorInfo& input);

}  // namespace gyre
