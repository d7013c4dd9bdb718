#pragma once

// A seed for the model fuzzer is an ONNX file followed by the tensors to feed it, in a field that ONNX doesn't use.

#include <cstddef>

namespace gyre::test {

/// Where this environment variable names a folder, each small model that a test loads is saved there.
inline constexpr const char* kFuzzSeedFolderVariable = "GYRE_FUZZ_SEEDS";
inline constexpr std::size_t kMaxFuzzSeedBytes = 8192;
/// Holds one TensorProto for each input, in order.
inline constexpr int kFuzzInputField = 1000;

}  // namespace gyre::test
