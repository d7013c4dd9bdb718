#pragma once

// Conversions between OpenCV's arrays, shapes and types, and the engine's.

#include <gyre/data_type.hpp>
#include <gyre/layer.hpp>
#include <gyre/shape.hpp>
#include <gyre/tensor.hpp>

#include <opencv2/core.hpp>

#include <vector>

namespace gyre {

/// A vector of Mat or UMat, or a single array.
std::vector<cv::Mat> matsOf(cv::InputArrayOfArrays arrays);

/// Hands over Mats that nothing else holds, to a vector of Mat or UMat or, if there is just one, to any array.
void deliverMats(std::vector<cv::Mat> mats, cv::OutputArrayOfArrays target);

/// Whether a Mat or MatShape is default-constructed. A scalar, or a shape with a size of 0, is not.
inline bool isUnset(const cv::Mat& mat) { return mat.dims == 0 && mat.empty(); }
inline bool isUnset(const MatShape& sizes) { return sizes.size() == 0 && sizes.empty(); }

/// The tensor whose elements a Mat shares, if the Mat or its parent came from toMat. Otherwise null.
const Tensor* tensorBehind(const cv::Mat& mat);

/// As toMat, for a Net's input buffer, which isInputBlob then recognises.
cv::Mat toInputBlob(const Tensor& buffer);
bool isInputBlob(const cv::Mat& mat);

Shape toShape(const MatShape& sizes);
MatShape toMatShape(const Shape& sizes);

/// Both are for single-channel types. toMatType gives the type that toMat would.
DataType toDataType(MatType type);
MatType toMatType(DataType type);

}  // namespace gyre
