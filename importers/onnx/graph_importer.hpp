#pragma once

#include "importer/onnx.hpp"
#include "importer/tensor_reader.hpp"

namespace gyre::engine {

/// Builds the engine's graph from a parsed file: binds names to values, inlines functions and prepares each layer.
ImportedModel importGraph(const ModelFile& file, TensorReader& tensors, const Registry& registry,
                          const ExtraOperators* extras);

}  // namespace gyre::engine
