#pragma once

// Each target takes any bytes. It may only return: a crash, a hang or an exception other than a gyre::Error is a fault.

#include <string_view>

namespace gyre::fuzz {

/// Imports, plans and runs a model, which may be followed by its inputs (see support/fuzz_seed.hpp).
void model(std::string_view bytes);
void npy(std::string_view bytes);
/// An ONNX TensorProto.
void pb(std::string_view bytes);
/// A stream's saved state.
void state(std::string_view bytes);

}  // namespace gyre::fuzz
