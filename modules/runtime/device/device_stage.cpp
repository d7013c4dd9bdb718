#include "runtime/device/device_stage.hpp"

#include "core/memory.hpp"
#include "runtime/device/half_storage.hpp"
#include "runtime/device/round_trips.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

bool hasFewIntegers(const Step& step) {
    const auto couldBeShape = [](const TensorView& view) {
        return !view.present() || (!contains(kFloats, view.type) && view.total() <= 2 * int64_t{Shape::kMaxRank});
    };
    return std::ranges::all_of(step.inputs, couldBeShape) && std::ranges::all_of(step.outputs, couldBeShape);
}

class Preparer {
public:
    Preparer(Stage& stage, const PlanOptions& options, FormBudget& onHost, FormBudget& onDevice, bool blameModel)
        : stage_(stage),
          options_(options),
          device_(*options.settings.device),
          onHost_(onHost),
          onDevice_(onDevice),
          blameModel_(blameModel),
          locations_(locationsOf(stage)) {}

    std::shared_ptr<DeviceStage> prepare(const Program& program) {
        plan_->footprints = footprintsOf(stage_, locations_);
        chooseNodes();
        if (!options_.mayFallBack) {
            refuseFallback(program);
        } else if (options_.avoidRoundTrips) {
            avoidRoundTrips(stage_, *plan_, options_.isBody);
        }
        forEachStep([&](Step& step, size_t index) {
            if (plan_->runsOnDevice(index)) {
                pack(plan_->forms, onDevice_, [&] { moveToDevice(step, index); });
            } else {
                pack(stage_.forms, onHost_, [&] { step.layer->finalize(step.layerInputs(), Outputs(step.outputs)); });
            }
        });
        if (options_.settings.weightPrecision == WeightPrecision::Float16)
            storeHalves(stage_, *plan_, program, locations_);
        divideBindings(program);
        checkLimit();
        return plan_;
    }

private:
    Step& stepAt(size_t index) const { return index < stage_.steps.size() ? stage_.steps[index] : stage_.last; }

    void forEachStep(FunctionRef<void(Step&, size_t)> visit) {
        for (size_t index = 0; index < stage_.steps.size(); ++index) {
            try {
                visit(stage_.steps[index], index);
            } catch (...) {
                rethrowAt(stage_.steps[index], blameModel_);
            }
        }
    }

    /// Adds the packed weights that `work` asks for to `forms` and to the budget of their side.
    static void pack(std::vector<PackedWeightPtr>& forms, FormBudget& budget, FunctionRef<void()> work) {
        const size_t counted = forms.size();
        const FormRecorder recorder(forms);
        work();
        budget.add(std::span(forms).subspan(counted));
        budget.check(0);
    }

    void chooseNodes() {
        plan_->choices.resize(stage_.steps.size() + 1);
        forEachStep([&](Step& step, size_t index) {
            pack(plan_->forms, onDevice_, [&] {
                plan_->choices[index] = device_.nodeFor(*step.layer, step.layerInputs(), Outputs(step.outputs));
            });
            step.choice = &plan_->choices[index];
        });
        if (stage_.ending != Stage::Ending::Dynamic) return;
        plan_->choices.back().declinedBecause = stage_.last.node->subgraphs.empty()
                                                    ? "the size of its output depends on the data"
                                                    : "only its body runs on the device";
        stage_.last.choice = &plan_->choices.back();
    }

    /// Marks the steps that are arithmetic on shapes: each works on a few integers, and only planning, a later stage or
    /// a loop's counter reads its results.
    std::vector<bool> findShapeArithmetic(const Program& program) const {
        const Dataflow flow(plan_->footprints);
        const auto isForCaller = [&](const Extent& write) {
            return !options_.isBody && write.base >= outputBase(program, 0) && write.base < firstRegister(program);
        };
        std::vector<bool> found(plan_->choices.size(), true);
        found.back() =
            stage_.ending == Stage::Ending::Value || (stage_.last.node && !stage_.last.node->subgraphs.empty());
        for (size_t step = found.size(); step-- > 0;) {
            if (step < stage_.steps.size()) {
                found[step] = found[step] && hasFewIntegers(stage_.steps[step]) &&
                              std::ranges::none_of(plan_->footprints[step].writes, isForCaller);
            }
            for (size_t input = 0; !found[step] && input < flow.sources[step].size(); ++input) {
                for (const int32_t source : flow.sources[step][input]) {
                    if (source != Dataflow::kEarlier) found[flow.writes[source].step] = false;
                }
            }
        }
        return found;
    }

    void refuseFallback(const Program& program) const {
        const std::vector<bool> isExempt = findShapeArithmetic(program);
        std::string list;
        for (size_t index = 0; index < plan_->choices.size(); ++index) {
            const Step& step = stepAt(index);
            if (isExempt[index] || step.choice == nullptr || step.choice->node) continue;
            list += fmt::format("\n  {} '{}': {}", step.node->op->info.name, step.name, step.choice->declinedBecause);
        }
        if (!list.empty()) failUnsupported("fallback is switched off, but these layers would stay on the CPU:{}", list);
    }

    void moveToDevice(Step& step, size_t index) {
        const BackendNode& node = *plan_->choices[index].node;
        plan_->workspaceBytes = std::max(plan_->workspaceBytes, node.workspaceBytes());
        for (size_t k = 0; k < step.inputs.size(); ++k) {
            TensorView& input = step.inputs[k];
            if (!node.reads(k) || input.total() == 0) {
                locations_.erase(&input.data);
                plan_->footprints[index].reads[k] = {};
                input.data = nullptr;
            } else if (input.data != nullptr) {
                input.data = uploadConstant(input);
            }
            input.device = &device_;
        }
        for (TensorView& output : step.outputs) output.device = &device_;
    }

    void* uploadConstant(const TensorView& view) {
        const Extent extent = extentOf(view, {});
        const auto upload = [&](const Tensor& /*plain*/) {
            return std::make_shared<UploadedWeight>(device_.upload(view.as<char>() + extent.begin, extent.bytes()),
                                                    extent.bytes());
        };
        std::shared_ptr<const UploadedWeight> copy;
        if (view.weight != nullptr && view.isDense()) {
            copy = UploadedWeight::of(*view.weight, device_);
        } else if (view.weight != nullptr && view.isChannelsLast()) {
            copy = view.weight->packed<UploadedWeight>({.name = "uploaded channels last", .device = &device_}, upload);
        } else {
            // A view of a constant, which only this plan has.
            copy = upload({});
        }
        plan_->constants.push_back(copy);
        return static_cast<char*>(copy->data()) - extent.begin;
    }

    void divideBindings(const Program& program) {
        std::map<BaseId, Stage::Binding> onHost;
        std::map<BaseId, Stage::Binding> onDevice;
        for (size_t index = 0; index < plan_->choices.size(); ++index) {
            Step& step = stepAt(index);
            const auto bind = [&](void*& pointer) {
                const auto found = locations_.find(&pointer);
                if (found == locations_.end()) return;
                const auto [base, offset] = found->second;
                auto& bindings = plan_->runsOnDevice(index) ? onDevice : onHost;
                bindings.try_emplace(base, Stage::Binding{base}).first->second.offsets.emplace_back(&pointer, offset);
                if (base != kArenaBase) plan_->bases.push_back(base);
            };
            for (TensorView& view : step.inputs) bind(view.data);
            for (TensorView& view : step.outputs) bind(view.data);
            for (void*& pointer : step.internals) bind(pointer);
        }
        plan_->arenaBytes = onDevice.contains(kArenaBase) ? stage_.arenaBytes : 0;
        if (!onHost.contains(kArenaBase)) stage_.arenaBytes = 0;
        stage_.bindings.clear();
        for (auto& [base, binding] : onHost) stage_.bindings.push_back(std::move(binding));
        for (auto& [base, binding] : onDevice) plan_->bindings.push_back(std::move(binding));

        std::vector<BaseId>& bases = plan_->bases;
        for (size_t k = 0; k < stage_.outputs.size(); ++k) bases.push_back(outputBase(program, k));
        std::ranges::sort(bases);
        bases.erase(std::unique(bases.begin(), bases.end()), bases.end());
    }

    /// The limit holds for each side by itself. Both sides may hold the outputs and the registers.
    void checkLimit() const {
        const size_t limit = options_.settings.memoryLimit;
        if (limit == 0) return;
        const size_t onDevice = stage_.tensorBytes() - stage_.arenaBytes + plan_->arenaBytes + plan_->workspaceBytes;
        if (onDevice > limit) checkMemory(onDevice, limit);
        onDevice_.check(onDevice);
        onHost_.check(stage_.tensorBytes());
    }

    Stage& stage_;
    const PlanOptions& options_;
    Device& device_;
    FormBudget& onHost_;
    FormBudget& onDevice_;
    bool blameModel_;
    Locations locations_;
    std::shared_ptr<DeviceStage> plan_ = std::make_shared<DeviceStage>();
};

}  // namespace

void prepareForDevice(Stage& stage, std::span<const std::shared_ptr<Stage>> earlier, const Program& program,
                      const PlanOptions& options, FormBudget& onHost) {
    FormBudget onDevice(options.settings.memoryLimit);
    for (const auto& other : earlier) onDevice.add(other->onDevice->forms);
    const bool blameModel = program.hasFixedShapes && earlier.empty();
    stage.onDevice = Preparer(stage, options, onHost, onDevice, blameModel).prepare(program);
}

}  // namespace gyre::engine
