#pragma once

// A stage's part on a device. The device has a twin of each base with the same offsets, so the planner's work serves
// both sides, and what is left is to choose a side for each step and to copy what it reads from the other.

#include "core/device.hpp"
#include "runtime/device/route.hpp"
#include "runtime/plan_options.hpp"

#include <list>

namespace gyre::engine {

struct DeviceStage {
    bool runsOnDevice(size_t step) const { return choices[step].node != nullptr; }

    /// These two have one for each step, and then one for Stage::last.
    std::vector<BackendChoice> choices;
    std::vector<Footprint> footprints;

    /// The pointers of the steps on the device. Stage::bindings keeps the others.
    std::vector<Stage::Binding> bindings;
    /// The bases that the stage touches or gives, except the arena.
    std::vector<BaseId> bases;
    size_t arenaBytes = 0;
    size_t workspaceBytes = 0;
    std::vector<std::shared_ptr<const void>> constants;

    /// One for each way in which those bases have been found and wanted.
    std::list<Route> routes;
};

/// Gives each step of a stage that was planned with Settings::device its node, or else finalizes its layer, and sets
/// Stage::onDevice.
void prepareForDevice(Stage& stage, const Program& program, const PlanOptions& options, bool blameModel);

}  // namespace gyre::engine
