#include "runtime/device/round_trips.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

// Orders of magnitude for one core, and for PCIe behind a copy into pinned memory. They are estimates, not measured.
constexpr double kFlopsPerMicrosecond = 30'000;
constexpr double kBytesPerMicrosecond = 10'000;
constexpr double kCopiedBytesPerMicrosecond = 5'000;
constexpr double kRoundTripMicroseconds = 20;

/// A connected set of steps on the device.
struct Island {
    bool isWorthTheTrip() const {
        return !bordersOnHost || hostMicroseconds > kRoundTripMicroseconds + copiedBytes / kCopiedBytesPerMicrosecond;
    }

    bool bordersOnHost = false;
    double hostMicroseconds = 0;
    double copiedBytes = 0;
};

double hostMicroseconds(const Step& step) {
    double bytes = 0;
    for (const TensorView& view : step.inputs) bytes += static_cast<double>(view.byteSize());
    for (const TensorView& view : step.outputs) bytes += static_cast<double>(view.byteSize());
    const auto flops = static_cast<double>(step.layer->flops(step.layerInputs(), Outputs(step.outputs)));
    return std::max(flops / kFlopsPerMicrosecond, bytes / kBytesPerMicrosecond);
}

/// Calls `visit(step, extent, source)` for each source of each input of each step. The source is a position in
/// flow.writes, or kEarlier.
template <typename Visit>
void forEachLink(const DeviceStage& plan, const Dataflow& flow, const Visit& visit) {
    for (size_t reader = 0; reader < flow.sources.size(); ++reader) {
        for (size_t input = 0; input < flow.sources[reader].size(); ++input) {
            for (const int32_t source : flow.sources[reader][input]) {
                visit(reader, plan.footprints[reader].reads[input], source);
            }
        }
    }
}

}  // namespace

void avoidRoundTrips(const Stage& stage, DeviceStage& plan, bool isBody) {
    const Dataflow flow(plan.footprints);
    Groups groups(plan.choices.size());
    forEachLink(plan, flow, [&](size_t reader, const Extent& /*read*/, int32_t source) {
        if (source == Dataflow::kEarlier) return;
        const size_t writer = flow.writes[source].step;
        if (plan.runsOnDevice(reader) && plan.runsOnDevice(writer)) groups.join(reader, writer);
    });

    std::vector<Island> islands(plan.choices.size(), {.bordersOnHost = isBody});
    std::vector<bool> isCounted(flow.writes.size());
    forEachLink(plan, flow, [&](size_t reader, const Extent& read, int32_t source) {
        if (source == Dataflow::kEarlier) return;
        const size_t writer = flow.writes[source].step;
        if (plan.runsOnDevice(reader) == plan.runsOnDevice(writer)) return;
        Island& island = islands[groups.of(plan.runsOnDevice(reader) ? reader : writer)];
        island.bordersOnHost = true;
        if (!isCounted[source]) island.copiedBytes += static_cast<double>(read.bytes());
        isCounted[source] = true;
    });
    for (size_t step = 0; step < stage.steps.size(); ++step) {
        if (plan.runsOnDevice(step)) islands[groups.of(step)].hostMicroseconds += hostMicroseconds(stage.steps[step]);
    }

    for (size_t step = 0; step < stage.steps.size(); ++step) {
        if (!plan.runsOnDevice(step) || islands[groups.of(step)].isWorthTheTrip()) continue;
        plan.choices[step] = {.declinedBecause = "copying its tensors would take longer than its work"};
    }
}

}  // namespace gyre::engine
