#pragma once

#include "runtime/device/device_stage.hpp"

namespace gyre::engine {

/// Retypes as float16 each float32 tensor of the arena that only nodes which can take that write and read. It then
/// fills the first half of its place.
void storeHalves(Stage& stage, const DeviceStage& plan, Locations& locations);

}  // namespace gyre::engine
