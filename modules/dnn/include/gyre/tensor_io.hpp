#pragma once

#include <gyre/tensor.hpp>
#include <gyre/tensor_file.hpp>

#include <opencv2/core.hpp>

#include <string>

namespace gyre {

/// Shares the Mat's elements if it is continuous, and copies them if not. Several channels become a last axis.
GYRE_API Tensor toTensor(const cv::Mat& mat);

/// Shares the elements, and keeps them alive, where this OpenCV has their type. OpenCV 4 has no rank below 2, so
/// there a scalar is 1 x 1 and a vector a column; bool becomes CV_8U; and 64-bit and unsigned 32-bit integers become
/// CV_32S, which is an UnsupportedError if a value doesn't fit.
GYRE_API cv::Mat toMat(const Tensor& tensor);

/// Reads an ONNX TensorProto, whatever the file is called, as toMat gives it.
GYRE_API cv::Mat readTensorFromONNX(const std::string& path);

}  // namespace gyre
