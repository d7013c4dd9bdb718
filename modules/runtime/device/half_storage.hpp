#pragma once

#include "runtime/device/device_stage.hpp"

namespace gyre::engine {

/// Retypes as float16 each float32 tensor of the arena whose writer and readers all accept that. The tensor then fills
/// the first half of its place. A tensor that may pass float16's range, such as a square or a mean of squares, is
/// retyped only if all its readers would round it in any case.
void storeHalves(Stage& stage, const DeviceStage& plan, const Program& program, Locations& locations);

}  // namespace gyre::engine
