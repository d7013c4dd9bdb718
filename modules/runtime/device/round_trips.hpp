#pragma once

#include "runtime/device/device_stage.hpp"

namespace gyre::engine {

/// Takes their nodes from the connected steps that border on the CPU's, where the CPU would be done with them before
/// their tensors had been copied there and back.
void avoidRoundTrips(const Stage& stage, DeviceStage& plan, bool isBody);

}  // namespace gyre::engine
