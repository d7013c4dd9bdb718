#include "runtime/device/half_storage.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Tensors that share memory form a group, which is stored as float16 whole or not at all.
class Narrower {
public:
    Narrower(Stage& stage, const DeviceStage& plan, const Program& program)
        : stage_(stage),
          plan_(plan),
          firstRegister_(firstRegister(program)),
          flow_(plan.footprints),
          groups_(flow_.writes.size()),
          mustStay_(flow_.writes.size()),
          mayBeLarge_(flow_.writes.size()) {}

    void judge() {
        for (size_t write = 0; write < flow_.writes.size(); ++write)
            mayBeLarge_[write] = mayGiveLarge(flow_.writes[write].step);
        for (size_t step = 0; step < flow_.sources.size(); ++step) {
            for (size_t input = 0; input < flow_.sources[step].size(); ++input) judgeRead(step, input);
        }
        for (size_t write = 0; write < flow_.writes.size(); ++write) judgeWrite(write);
        for (size_t write = 0; write < flow_.writes.size(); ++write) {
            if (mustStay_[write]) mustStay_[groups_.of(write)] = true;
        }
    }

    void retype(Locations& locations) {
        for (size_t write = 0; write < flow_.writes.size(); ++write) {
            const auto [step, output] = flow_.writes[write];
            if (!mustStay_[groups_.of(write)]) stage_.steps[step].outputs[output].type = DataType::Float16;
        }
        for (size_t step = 0; step < stage_.steps.size(); ++step) {
            for (size_t input = 0; input < flow_.sources[step].size(); ++input) {
                const int32_t source = soleSource(step, input);
                if (source == Dataflow::kEarlier || mustStay_[groups_.of(source)]) continue;
                TensorView& view = stage_.steps[step].inputs[input];
                view.type = DataType::Float16;
                int64_t& offset = locations.at(&view.data).offset;
                offset -= (offset - extentOfWrite(source).begin) / 2;
            }
        }
    }

private:
    const Extent& extentOfWrite(size_t write) const {
        return plan_.footprints[flow_.writes[write].step].writes[flow_.writes[write].output];
    }

    int32_t soleSource(size_t step, size_t input) const {
        const std::vector<int32_t>& sources = flow_.sources[step][input];
        return sources.size() == 1 ? sources[0] : Dataflow::kEarlier;
    }

    /// Whether the input may hold values beyond float16's range. What an earlier stage left in a register may.
    bool mayReadLarge(size_t step, size_t input) const {
        if (stage_.steps[step].inputs[input].type != DataType::Float32) return false;
        return std::ranges::any_of(flow_.sources[step][input], [&](int32_t source) -> bool {
            if (source != Dataflow::kEarlier) return mayBeLarge_[source];
            return plan_.footprints[step].reads[input].base >= firstRegister_;
        });
    }

    bool mayGiveLarge(size_t step) const {
        if (!plan_.runsOnDevice(step)) return true;
        const BackendNode& node = *plan_.choices[step].node;
        for (size_t input = 0; input < flow_.sources[step].size(); ++input) {
            if (mayReadLarge(step, input) && !node.roundsToHalf(input)) return true;
        }
        return node.mayLeaveHalfRange();
    }

    void keepSources(size_t step, size_t input) {
        for (const int32_t source : flow_.sources[step][input]) {
            if (source != Dataflow::kEarlier) mustStay_[source] = true;
        }
    }

    void judgeRead(size_t step, size_t input) {
        const bool agrees = plan_.runsOnDevice(step) && soleSource(step, input) != Dataflow::kEarlier &&
                            stage_.steps[step].inputs[input].type == DataType::Float32 &&
                            plan_.choices[step].node->takesHalf(input) &&
                            (!mayReadLarge(step, input) || plan_.choices[step].node->roundsToHalf(input));
        if (!agrees) keepSources(step, input);
    }

    void judgeWrite(size_t write) {
        const auto [step, output] = flow_.writes[write];
        const Extent& extent = extentOfWrite(write);
        if (extent.base != kArenaBase || stage_.steps[step].outputs[output].type != DataType::Float32 ||
            !plan_.runsOnDevice(step) || !plan_.choices[step].node->givesHalf(output)) {
            mustStay_[write] = true;
        }
        const std::vector<Extent>& reads = plan_.footprints[step].reads;
        for (size_t input = 0; input < reads.size(); ++input) {
            if (!reads[input].overlaps(extent)) continue;
            const int32_t source = soleSource(step, input);
            if (source != Dataflow::kEarlier && reads[input] == extent && extentOfWrite(source) == extent) {
                groups_.join(source, write);
            } else {
                // An input that was computed inside the output would no longer be at its place there.
                mustStay_[write] = true;
                keepSources(step, input);
            }
        }
    }

    Stage& stage_;
    const DeviceStage& plan_;
    BaseId firstRegister_;
    Dataflow flow_;
    Groups groups_;
    /// Both have an entry for each of flow_.writes.
    std::vector<bool> mustStay_;
    std::vector<bool> mayBeLarge_;
};

}  // namespace

void storeHalves(Stage& stage, const DeviceStage& plan, const Program& program, Locations& locations) {
    Narrower narrower(stage, plan, program);
    narrower.judge();
    narrower.retype(locations);
}

}  // namespace gyre::engine
