#pragma once

#include <gyre/tensor.hpp>

#include <string>
#include <string_view>

namespace gyre {

/// Reads a NumPy .npy file, of any order and endianness, or an ONNX TensorProto if the name ends in .pb.
GYRE_API Tensor readTensor(const std::string& path);

/// Writes a .npy file, whole or not at all.
GYRE_API void writeTensor(const std::string& path, const Tensor& tensor);

/// The same for the bytes of a .npy file in memory, such as a member of an .npz archive.
GYRE_API Tensor decodeNpy(std::string_view bytes);
GYRE_API std::string encodeNpy(const Tensor& tensor);

}  // namespace gyre
