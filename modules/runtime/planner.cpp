// The walk over a program's nodes. Each one becomes a known value, a view, part of an earlier step, or a step.
//
// float16 is a type of storage. Layers compute in float32, and a result that the model types as float16 stays float32,
// "unrounded", until it becomes an output or meets a layer that needs true float16, such as a Cast to that type. So the
// square of 800 inside a spelled-out norm doesn't overflow.

#include "runtime/planner.hpp"

#include "core/widening.hpp"
#include "runtime/folding.hpp"
#include "runtime/fusion.hpp"
#include "runtime/placement.hpp"
#include "runtime/prefetch.hpp"
#include "runtime/stage_builder.hpp"

#include <algorithm>
#include <unordered_map>

namespace gyre::engine {
namespace {

bool liesAsAsked(const TensorSpec& spec, Access access) {
    return access == Access::Strided || (access == Access::ChannelsLast ? spec.isChannelsLast() : spec.isDense());
}

/// Whether a layer that answers with these views only passes its input through.
bool givesItsInput(const Slot& input, const MemoryShapes& views) {
    if (views.outputs.size() != 1 || views.viewOffsets[0] != 0) return false;
    const TensorSpec& spec = views.outputs[0];
    return spec.type == input.spec.type && spec.shape == input.spec.shape && spec.hasStrides(input.spec.strides) &&
           (!input.weight || spec.isDense());
}

/// `mask` is from Widening::narrowedOutputs.
bool standsForHalf(uint64_t mask, size_t output) { return (mask >> std::min<size_t>(output, 63) & 1) != 0; }

/// What a variable holds. Two variables may share a slot and differ in the flag, as on the two sides of a Cast.
struct Definition {
    SlotId slot = kNone;
    bool isUnrounded = false;
};

class Planner {
public:
    Planner(StageBuilder& builder, Stage& stage, const StageStart& start, ThreadPool& pool)
        : program_(builder.program),
          builder_(builder),
          stage_(stage),
          folder_(builder_, pool),
          position_(start.position),
          blameModel_(program_.hasFixedShapes && start.position == 0) {
        definitions_.reserve(4 * builder_.expectedNodes);
        std::unordered_map<BaseId, BufferId> buffers;
        for (const LiveValue& live : start.values) {
            blameModel_ = blameModel_ && !live.weight;
            define(live.variable, live.weight ? builder_.addKnown(live.weight) : inherit(live, buffers),
                   live.isUnrounded);
        }
    }

    void plan(FormBudget& budget, ThreadPool& packingPool) {
        while (position_ < program_.instructions.size() && stage_.ending == Stage::Ending::Finished) {
            const Instruction& instruction = program_.instructions[position_];
            prefetchAhead();
            if (instruction.node != nullptr) {
                planNode(instruction);
            } else {
                leaveSubgraph(instruction);
            }
        }
        if (stage_.ending == Stage::Ending::Finished) {
            deliverOutputs();
        } else {
            carryLiveValues();
        }
        place(builder_, stage_, budget, blameModel_, packingPool);
    }

private:
    /// Each level of pointers is fetched a few instructions before the next is read.
    void prefetchAhead() const {
        const std::span<const Instruction> ahead = std::span(program_.instructions).subspan(position_);
        if (ahead.size() > 6) prefetch(&ahead[6], sizeof(Instruction));
        if (ahead.size() > 4) {
            prefetch(ahead[4].inputs.data(), 1);
            prefetch(ahead[4].outputs.data(), 1);
        }
        prefetch(builder_.steps.data() + builder_.steps.size(), sizeof(PendingStep), sizeof(PendingStep));
        if (ahead.size() <= 2) return;
        prefetch(ahead[2].prototype, kPrefetchedLayerBytes);
        for (const VariableId input : ahead[2].inputs) {
            if (input != kNoValue && program_.variables[input].constant != kNoValue) {
                prefetch(&program_.constants[program_.variables[input].constant], sizeof(Constant));
            }
        }
    }

    SlotId inherit(const LiveValue& live, std::unordered_map<BaseId, BufferId>& buffers) {
        const auto [entry, isNew] = buffers.try_emplace(live.base);
        if (isNew || live.base == kConstantBase) {
            entry->second = builder_.addBuffer({.base = live.base, .address = live.address, .owner = live.owner});
        }
        if (live.base != kConstantBase) {
            builder_.takenBases.resize(std::max<size_t>(builder_.takenBases.size(), live.base + 1));
            builder_.takenBases[live.base] = true;
        }
        builder_.slots.push_back({.spec = live.spec, .buffer = entry->second, .offset = live.offset});
        return static_cast<SlotId>(builder_.slots.size() - 1);
    }

    void define(VariableId variable, SlotId slot, bool isHalfInModel) {
        if (variable == kNoValue || slot == kNone) return;
        Slot& entry = builder_.slots[slot];
        definitions_[variable] = {slot, isHalfInModel && entry.spec.type == DataType::Float32};
        entry.readers += program_.variables[variable].readers;
    }

    /// For a node that passes `slot` through: the node stops counting as a reader, and define() then adds the readers
    /// of its output.
    SlotId passOn(SlotId slot) {
        --builder_.slots[slot].readers;
        return slot;
    }

    Definition definitionOf(VariableId variable) {
        if (variable == kNoValue) return {};
        if (const auto found = definitions_.find(variable); found != definitions_.end()) return found->second;
        const Variable& use = program_.variables[variable];
        if (use.constant == kNoValue) failModel("nothing gives '{}' a value", use.value->name);
        const Constant& constant = program_.constants[use.constant];
        return definitions_[variable] = {builder_.addConstant(constant), constant.isUnrounded};
    }

    /// The variable's slot, in the type that the model gives it.
    SlotId rounded(VariableId variable, std::string_view reader) {
        const auto [slot, isUnrounded] = definitionOf(variable);
        return isUnrounded ? builder_.withType(slot, DataType::Float16, reader) : slot;
    }

    SlotId dense(SlotId slot, std::string_view reader) {
        return builder_.withStrides(slot, denseStrides(builder_.slots[slot].spec.shape), reader);
    }

    void leaveSubgraph(const Instruction& end) {
        for (size_t k = 0; k < std::min(end.inputs.size(), end.outputs.size()); ++k) {
            const auto [slot, isUnrounded] = definitionOf(end.inputs[k]);
            define(end.outputs[k], passOn(slot), isUnrounded);
        }
        position_ = end.next;
    }

    void planNode(const Instruction& instruction) {
        PendingStep step = beginStep(instruction);
        try {
            const Widening widening = adaptHalves(instruction, step);
            planLayer(instruction, step, step.step.layer->getMemoryShapes(step.step.layerInputs()), widening);
        } catch (const ValueNeeded& needed) {
            endForValue(instruction.inputs[needed.input], instruction);
        } catch (...) {
            Step failed = beginStep(instruction).step;
            for (size_t k = 0; k < instruction.inputs.size(); ++k) {
                if (definitionOf(instruction.inputs[k]).isUnrounded) failed.inputs[k].type = DataType::Float16;
            }
            rethrowAt(failed, blameModel_);
        }
    }

    PendingStep beginStep(const Instruction& instruction) {
        PendingStep step = builder_.newStep(*instruction.node, instruction.name, instruction.context);
        step.step.layer = instruction.prototype->instantiate();
        step.reads.reserve(instruction.inputs.size());
        step.step.inputs.reserve(instruction.inputs.size());
        firstUnrounded_ = SIZE_MAX;
        for (const VariableId input : instruction.inputs) {
            const auto [slot, isUnrounded] = definitionOf(input);
            if (isUnrounded) firstUnrounded_ = std::min(firstUnrounded_, step.reads.size());
            builder_.addRead(step, slot);
        }
        return step;
    }

    void replaceRead(PendingStep& step, size_t index, SlotId slot) const {
        if (std::exchange(step.reads[index], slot) != slot) step.step.inputs[index] = builder_.view(slot);
    }

    /// Checks the type of the first input. Then widens each float16 input, or rounds each unrounded one, as the
    /// operator's OperatorInfo asks.
    Widening adaptHalves(const Instruction& instruction, PendingStep& step) {
        const OperatorInfo& info = *instruction.context.info;
        if (firstUnrounded_ == 0 && !contains(info.types, DataType::Float16)) {
            step.step.inputs[0].type = DataType::Float16;
        }
        step.step.layerInputs().expectType(0, info.types);

        // A layer that only moves elements leaves them float16, unless some are float32 already.
        size_t widenedCount = info.takesFloat16 ? info.unroundedInputs : SIZE_MAX;
        if (info.takesFloat16 && firstUnrounded_ >= widenedCount) widenedCount = 0;
        Widening widening;
        for (size_t k = 0; k < step.reads.size(); ++k) {
            const bool isUnrounded = k >= firstUnrounded_ && definitionOf(instruction.inputs[k]).isUnrounded;
            const DataType type = isUnrounded ? DataType::Float16 : step.step.inputs[k].type;
            if (k < widenedCount) widening.note(k, type);
            if (type != DataType::Float16) continue;
            const DataType wanted = k < widenedCount ? DataType::Float32 : DataType::Float16;
            replaceRead(step, k, builder_.withType(step.reads[k], wanted, step.step.name));
        }
        return widening;
    }

    void planLayer(const Instruction& instruction, PendingStep& step, MemoryShapes shapes, const Widening& widening) {
        if (shapes.inlinedSubgraph) {
            position_ = instruction.branches[*shapes.inlinedSubgraph];
            return;
        }
        const bool isKnown = applyAccess(step, shapes.access) && !step.step.context.info->isRandom;
        step.takeNeeds(shapes);
        const uint64_t halves = widening.narrowedOutputs(shapes);
        position_ = instruction.next;
        if (shapes.sizeDependsOnData) {
            endWithDynamicStep(instruction, std::move(step), halves);
            return;
        }

        results_.clear();
        if (!shapes.viewOffsets.empty()) {
            addViews(step.reads[0], shapes);
        } else if (isKnown && folder_.admit(shapes.outputs)) {
            for (WeightPtr& value : folder_.evaluate(step, shapes.outputs)) {
                results_.push_back(value ? builder_.addKnown(std::move(value)) : kNone);
            }
        } else {
            addStep(step, shapes.outputs);
        }
        for (size_t k = 0; k < std::min(results_.size(), instruction.outputs.size()); ++k) {
            define(instruction.outputs[k], results_[k], standsForHalf(halves, k));
        }
    }

    /// Converts the inputs to the layouts asked for, and says whether all that the layer reads is known.
    bool applyAccess(PendingStep& step, const std::vector<Access>& accesses) {
        bool isKnown = true;
        for (size_t k = 0; k < step.reads.size(); ++k) {
            if (step.reads[k] == kNone) continue;
            const Slot& slot = builder_.slots[step.reads[k]];
            const Access access = k < accesses.size() ? accesses[k] : Access::Dense;
            if (access == Access::None || (access == Access::Packed && slot.weight)) {
                if (slot.weight.use_count() > 0) stage_.weights.push_back(slot.weight);
                if (access == Access::Packed) step.packedBytes += slot.spec.byteSize();
                step.reads[k] = kNone;
                continue;
            }
            isKnown = isKnown && slot.weight;
            if (liesAsAsked(slot.spec, access)) continue;
            const Strides strides =
                access == Access::ChannelsLast ? channelsLastStrides(slot.spec.shape) : denseStrides(slot.spec.shape);
            replaceRead(step, k, builder_.withStrides(step.reads[k], strides, step.step.name));
        }
        return isKnown;
    }

    void addViews(SlotId source, const MemoryShapes& shapes) {
        const Slot& input = builder_.slots[source];
        if (givesItsInput(input, shapes)) return results_.push_back(passOn(source));
        for (size_t k = 0; k < shapes.outputs.size(); ++k) {
            const TensorSpec& spec = shapes.outputs[k];
            if (!spec.present()) {
                results_.push_back(kNone);
            } else if (input.weight && folder_.admit({&spec, 1})) {
                results_.push_back(builder_.addKnown(folder_.evaluateView(source, spec, shapes.viewOffsets[k])));
            } else {
                results_.push_back(builder_.addView(source, spec, shapes.viewOffsets[k]));
            }
        }
    }

    /// Moves `step` into the builder.
    void addStep(PendingStep& step, const std::vector<TensorSpec>& outputs) {
        size_t presentCount = 0;
        step.step.outputs.reserve(outputs.size());
        for (const TensorSpec& spec : outputs) {
            results_.push_back(spec.present() ? builder_.addComputed(spec) : kNone);
            step.step.outputs.emplace_back(spec, nullptr);
            presentCount += spec.present() ? 1 : 0;
        }
        step.writes.assign(results_.begin(), results_.end());
        const bool hasOneOutput = presentCount == 1 && outputs[0].total() > 0 && outputs[0].present();
        if (hasOneOutput && builder_.options.fuse) fuseIntoProducer(builder_, step);
        if (hasOneOutput) builder_.slots[step.writes[0]].producer = static_cast<int32_t>(builder_.steps.size());
        builder_.steps.push_back(std::move(step));
    }

    void endForValue(VariableId variable, const Instruction& reader) {
        const auto [slot, isUnrounded] = definitionOf(variable);
        PendingStep step = builder_.newStep(*reader.node, reader.name, reader.context);
        builder_.addRead(step, dense(slot, step.step.name));
        builder_.steps.push_back(std::move(step));
        definitions_.erase(variable);
        stage_.ending = Stage::Ending::Value;
        stage_.results = {{.variable = variable, .isUnrounded = isUnrounded}};
    }

    void endWithDynamicStep(const Instruction& instruction, PendingStep step, uint64_t halves) {
        for (const VariableId capture : instruction.captures) {
            builder_.addRead(step, dense(rounded(capture, step.step.name), step.step.name));
        }
        step.step.captureCount = instruction.captures.size();
        builder_.steps.push_back(std::move(step));
        stage_.ending = Stage::Ending::Dynamic;
        for (size_t k = 0; k < instruction.outputs.size(); ++k) {
            stage_.results.push_back({.variable = instruction.outputs[k],
                                      .base = builder_.takeRegister(),
                                      .isUnrounded = standsForHalf(halves, k)});
        }
    }

    /// Lists the values that later stages read, and moves them out of the arena, which each stage lays out afresh.
    void carryLiveValues() {
        stage_.next.position = position_;
        for (const auto& [variable, definition] : definitions_) {
            const Variable& use = program_.variables[variable];
            if (use.readers == 0 || use.lastRead < position_ || use.constant != kNoValue) continue;
            const Slot& slot = builder_.slots[definition.slot];
            LiveValue live{.variable = variable,
                           .spec = slot.spec,
                           .offset = slot.offset,
                           .weight = slot.weight,
                           .isUnrounded = definition.isUnrounded};
            if (!slot.weight) {
                Buffer& buffer = builder_.buffers[slot.buffer];
                if (buffer.base == kArenaBase) {
                    buffer.base = builder_.takeRegister();
                    stage_.registers.push_back({buffer.base, buffer.bytes});
                }
                live.base = buffer.base;
                live.address = buffer.address;
                live.owner = buffer.owner;
            }
            stage_.next.values.push_back(std::move(live));
        }
    }

    /// An output that fills a dense buffer of the arena is computed straight into the caller's tensor. Any other is
    /// copied there.
    void deliverOutputs() {
        for (size_t k = 0; k < program_.outputs.size(); ++k) {
            const VariableId variable = program_.outputs[k];
            const std::string_view name = program_.variables[variable].value->name;
            const bool rounds = builder_.options.roundOutputs;
            SlotId slot = rounds ? rounded(variable, name) : definitionOf(variable).slot;
            if (!rounds) stage_.unroundedOutputs.push_back(definitionOf(variable).isUnrounded);
            const Slot& result = builder_.slots[slot];
            const TensorSpec output(result.spec.type, result.spec.shape);
            if (!result.spec.isDense() || !builder_.fillsBuffer(slot) ||
                builder_.buffers[result.buffer].base != kArenaBase) {
                slot = builder_.copy(slot, output, name);
            }
            builder_.buffers[builder_.slots[slot].buffer].base = outputBase(program_, k);
            stage_.outputs.push_back(output);
        }
    }

    const Program& program_;
    StageBuilder& builder_;
    Stage& stage_;
    ShapeFolder folder_;
    std::pmr::unordered_map<VariableId, Definition> definitions_{&builder_.memory};
    size_t position_;
    bool blameModel_;
    /// For the node that is being planned: its first unrounded input, or SIZE_MAX, and the slots of its outputs.
    size_t firstUnrounded_ = SIZE_MAX;
    std::vector<SlotId> results_;
};

}  // namespace

std::shared_ptr<Stage> planStage(const Program& program, const StageStart& start, const PlanOptions& options,
                                 FormBudget& budget, ThreadPool& pool, bool packsInParallel) {
    auto stage = std::make_shared<Stage>();
    const FormRecorder recorder(stage->forms);
    StageBuilder builder(program, options);
    Planner(builder, *stage, start, pool).plan(budget, packsInParallel ? pool : ThreadPool::serial());
    return stage;
}

}  // namespace gyre::engine
