#pragma once

// A stage's part on a device. For each base the device has a twin, a block with the same offsets, so one plan serves
// both sides, the host and the device. What remains is to choose a side for each step, and to copy to that side
// whatever the step reads from the other.

#include "core/device.hpp"
#include "runtime/device/route.hpp"
#include "runtime/form_budget.hpp"
#include "runtime/plan_options.hpp"

#include <list>

namespace gyre::engine {

struct DeviceStage {
    bool runsOnDevice(size_t step) const { return choices[step].node != nullptr; }

    /// Both have an entry for each step, and then one for Stage::last.
    std::vector<BackendChoice> choices;
    std::vector<Footprint> footprints;

    /// The pointers of the steps on the device. Stage::bindings keeps the others.
    std::vector<Stage::Binding> bindings;
    /// The bases that the steps read or write, and those of the outputs. The arena isn't listed.
    std::vector<BaseId> bases;
    size_t arenaBytes = 0;
    size_t workspaceBytes = 0;
    std::vector<std::shared_ptr<const void>> constants;
    /// The packed weights on the device, as Stage::forms has those on the host.
    std::vector<PackedWeightPtr> forms;

    /// A route for each combination that runs have met: where the bases were at the start, and where they were wanted.
    std::list<Route> routes;
};

/// For a stage that was planned with Settings::device: gives each step a node on the device, or else finalizes its
/// layer, and sets Stage::onDevice. `earlier` are the run's stages before this one, whose packed weights count against
/// the memory limit too. `onHost` has counted those on the host.
void prepareForDevice(Stage& stage, std::span<const std::shared_ptr<Stage>> earlier, const Program& program,
                      const PlanOptions& options, FormBudget& onHost);

}  // namespace gyre::engine
