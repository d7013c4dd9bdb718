#pragma once

#include <gyre/layer.hpp>

#include <string>

namespace gyre {

/// The types that LayerFactory knows from the start.
bool isBuiltinLayer(const std::string& type);

/// Null for any other type.
cv::Ptr<Layer> createBuiltinLayer(const std::string& type, const LayerParams& params);

}  // namespace gyre
