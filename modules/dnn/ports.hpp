#pragma once

#include <gyre/model_info.hpp>

#include "graph/graph.hpp"

namespace gyre {

TensorInfo describePort(const engine::Model& model, const engine::Port& port);

}  // namespace gyre
