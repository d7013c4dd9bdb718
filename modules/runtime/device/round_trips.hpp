#pragma once

#include "runtime/device/device_stage.hpp"

namespace gyre::engine {

/// Moves small groups of steps back to the CPU. A group is a connected set of steps on the device that exchanges
/// tensors with a step on the CPU. It moves if the CPU would compute it in less time than the copies take.
void avoidRoundTrips(const Stage& stage, DeviceStage& plan, bool isBody);

}  // namespace gyre::engine
