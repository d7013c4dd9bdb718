#pragma once

// NumPy's .npy format, versions 1 to 3.

#include <gyre/tensor.hpp>

#include "importer/byte_source.hpp"

#include <string>

namespace gyre::engine {

/// Its faults don't name the file.
Tensor readNpy(ByteSource& source);

/// What comes before the tensor's elements in a file.
std::string npyHeader(const Tensor& tensor);

}  // namespace gyre::engine
