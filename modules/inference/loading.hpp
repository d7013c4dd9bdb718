#pragma once

// Reading ONNX models. `extras` supplies operators that gyre lacks, and may be null.

#include <gyre/descriptions.hpp>

#include "importer/onnx.hpp"

#include <string>
#include <string_view>

namespace gyre::engine {

/// A model for Network::load. Everything that gyre can't run is listed in one Unsupported fault.
ImportedModel readModelFile(const std::string& path, const ExtraOperators* extras = nullptr);
ImportedModel readModelBytes(std::string_view bytes, const ExtraOperators* extras = nullptr);

/// Describes a model even if gyre can't run it.
ModelInfo inspectModelFile(const std::string& path, const ExtraOperators* extras = nullptr);

}  // namespace gyre::engine
