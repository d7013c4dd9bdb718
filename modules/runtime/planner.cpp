// The walk over a program's nodes. Each one becomes a known value, a view, part of an earlier step, or a step.

#include "runtime/planner.hpp"

#include "core/widening.hpp"
#include "runtime/folding.hpp"
#include "runtime/fusion.hpp"
#include "runtime/placement.hpp"
#include "runtime/stage_builder.hpp"

#include <algorithm>
#include <unordered_map>

namespace gyre::engine {
namespace {

class Planner {
public:
    Planner(StageBuilder& builder, const StageStart& start, ThreadPool& pool)
        : program_(builder.program),
          builder_(builder),
          folder_(builder_, pool),
          position_(start.position),
          blameModel_(program_.hasFixedShapes && start.position == 0) {
        std::unordered_map<BaseId, BufferId> buffers;
        for (const LiveValue& live : start.values) {
            blameModel_ = blameModel_ && !live.weight;
            define(live.variable, live.weight ? builder_.addKnown(live.weight) : inherit(live, buffers));
        }
    }

    std::shared_ptr<Stage> plan(ThreadPool& packingPool) {
        while (position_ < program_.instructions.size() && stage_->ending == Stage::Ending::Finished) {
            const Instruction& instruction = program_.instructions[position_];
            if (instruction.node != nullptr) {
                planNode(instruction);
            } else {
                leaveSubgraph(instruction);
            }
        }
        if (stage_->ending == Stage::Ending::Finished) {
            deliverOutputs();
        } else {
            carryLiveValues();
        }
        place(builder_, *stage_, blameModel_, packingPool);
        return stage_;
    }

private:
    SlotId inherit(const LiveValue& live, std::unordered_map<BaseId, BufferId>& buffers) {
        const auto [entry, isNew] = buffers.try_emplace(live.base);
        if (isNew || live.base == kConstantBase) {
            entry->second = builder_.addBuffer({.base = live.base, .constant = live.constant});
        }
        if (live.base != kConstantBase) {
            builder_.takenBases.resize(std::max<size_t>(builder_.takenBases.size(), live.base + 1));
            builder_.takenBases[live.base] = true;
        }
        builder_.slots.push_back({.spec = live.spec, .buffer = entry->second, .offset = live.offset});
        return static_cast<SlotId>(builder_.slots.size() - 1);
    }

    void define(VariableId variable, SlotId slot) {
        if (variable == kNoValue || slot == kNone) return;
        slots_[variable] = slot;
        builder_.slots[slot].readers += program_.variables[variable].readers;
    }

    /// For a slot that gets a further name, whose readers replace the one that gives it.
    SlotId passOn(SlotId slot) {
        --builder_.slots[slot].readers;
        return slot;
    }

    SlotId slotOf(VariableId variable) {
        if (variable == kNoValue) return kNone;
        if (const auto found = slots_.find(variable); found != slots_.end()) return found->second;
        const Value& value = *program_.variables[variable].value;
        if (!value.constant) failModel("nothing gives '{}' a value", value.name);
        return slots_[variable] = builder_.addKnown(value.constant);
    }

    void leaveSubgraph(const Instruction& end) {
        for (size_t k = 0; k < std::min(end.inputs.size(), end.outputs.size()); ++k) {
            define(end.outputs[k], passOn(slotOf(end.inputs[k])));
        }
        position_ = end.next;
    }

    void planNode(const Instruction& instruction) {
        PendingStep step = beginStep(instruction);
        try {
            step.step.layerInputs().expectType(0, instruction.node->op->info.types);
            const Widening widening = widenHalves(step);
            planLayer(instruction, step, step.step.layer->getMemoryShapes(step.step.layerInputs()), widening);
        } catch (const ValueNeeded& needed) {
            endForValue(instruction.inputs[needed.input], step.step);
        } catch (...) {
            rethrowAt(beginStep(instruction).step, blameModel_);
        }
    }

    PendingStep beginStep(const Instruction& instruction) {
        const Node& node = *instruction.node;
        LayerContext context{&node.op->info, &builder_.options.settings, instruction.outputs.size()};
        for (size_t k = 0; k < std::min<size_t>(context.outputCount, 64); ++k) {
            const VariableId output = instruction.outputs[k];
            if (output == kNoValue || program_.variables[output].readers == 0) context.unwantedOutputs |= 1ULL << k;
        }
        PendingStep step{
            .step = {.layer = node.prototype->instantiate(), .context = context, .node = &node, .name = node.name}};
        step.reads.reserve(instruction.inputs.size());
        step.step.inputs.reserve(instruction.inputs.size());
        for (const VariableId input : instruction.inputs) addRead(step, slotOf(input));
        return step;
    }

    void addRead(PendingStep& step, SlotId slot) const {
        step.reads.push_back(slot);
        step.step.inputs.push_back(builder_.view(slot));
    }

    void replaceRead(PendingStep& step, size_t index, SlotId slot) const {
        if (std::exchange(step.reads[index], slot) != slot) step.step.inputs[index] = builder_.view(slot);
    }

    Widening widenHalves(PendingStep& step) {
        Widening widening;
        if (step.step.context.info->takesFloat16) return widening;
        for (size_t k = 0; k < step.reads.size(); ++k) {
            const DataType type = step.step.inputs[k].type;
            widening.note(k, type);
            if (type != DataType::Float16) continue;
            replaceRead(step, k, builder_.withType(step.reads[k], DataType::Float32, step.step.name));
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
        const uint64_t narrowed = widening.narrowedOutputs(shapes);
        position_ = instruction.next;
        if (shapes.sizeDependsOnData) {
            endWithDynamicStep(instruction, std::move(step), narrowed);
            return;
        }

        std::vector<SlotId> results;
        if (!shapes.viewOffsets.empty()) {
            results = addViews(step.reads[0], shapes);
        } else if (isKnown && folder_.admit(shapes.outputs)) {
            for (WeightPtr& value : folder_.evaluate(step, shapes.outputs)) {
                results.push_back(value ? builder_.addKnown(std::move(value)) : kNone);
            }
        } else {
            results = addStep(std::move(step), shapes.outputs, narrowed == 0);
        }
        for (size_t k = 0; k < std::min(results.size(), instruction.outputs.size()); ++k) {
            SlotId slot = results[k];
            if (slot != kNone && (narrowed >> std::min<size_t>(k, 63) & 1) != 0 &&
                builder_.slots[slot].spec.type == DataType::Float32) {
                slot = builder_.withType(slot, DataType::Float16, instruction.node->name);
            }
            define(instruction.outputs[k], slot);
        }
    }

    /// Converts the inputs to the layouts asked for, and says whether all that the layer reads is known.
    bool applyAccess(PendingStep& step, const std::vector<Access>& accesses) {
        bool isKnown = true;
        for (size_t k = 0; k < step.reads.size(); ++k) {
            if (step.reads[k] == kNone) continue;
            const Slot& slot = builder_.slots[step.reads[k]];
            const Access access = accessTo(k, accesses);
            if (access == Access::None || (access == Access::Packed && slot.weight)) {
                if (slot.weight) stage_->weights.push_back(slot.weight);
                if (access == Access::Packed) step.packedBytes += slot.spec.byteSize();
                step.reads[k] = kNone;
                continue;
            }
            isKnown = isKnown && slot.weight;
            if (liesAsAsked(slot.spec, access)) continue;
            replaceRead(step, k,
                        builder_.withStrides(step.reads[k], stridesFor(slot.spec.shape, access), step.step.name));
        }
        return isKnown;
    }

    std::vector<SlotId> addViews(SlotId source, const MemoryShapes& shapes) {
        const Slot& input = builder_.slots[source];
        if (givesItsInput(input, shapes)) return {passOn(source)};
        std::vector<SlotId> results;
        for (size_t k = 0; k < shapes.outputs.size(); ++k) {
            const TensorSpec& spec = shapes.outputs[k];
            if (!spec.present()) {
                results.push_back(kNone);
            } else if (input.weight && folder_.admit({&spec, 1})) {
                results.push_back(builder_.addKnown(folder_.evaluateView(source, spec, shapes.viewOffsets[k])));
            } else {
                results.push_back(builder_.addView(source, spec, shapes.viewOffsets[k]));
            }
        }
        return results;
    }

    std::vector<SlotId> addStep(PendingStep step, const std::vector<TensorSpec>& outputs, bool mayFuse) {
        size_t presentCount = 0;
        step.step.outputs.reserve(outputs.size());
        for (const TensorSpec& spec : outputs) {
            step.writes.push_back(spec.present() ? builder_.addComputed(spec) : kNone);
            step.step.outputs.emplace_back(spec, nullptr);
            presentCount += spec.present() ? 1 : 0;
        }
        std::vector<SlotId> results = step.writes;
        const bool hasOneOutput = presentCount == 1 && outputs[0].total() > 0 && outputs[0].present();
        if (hasOneOutput && mayFuse && builder_.options.fuse) fuseIntoProducer(builder_, step);
        if (hasOneOutput) builder_.slots[step.writes[0]].producer = static_cast<int32_t>(builder_.steps.size());
        builder_.steps.push_back(std::move(step));
        return results;
    }

    void endForValue(VariableId variable, const Step& reader) {
        const SlotId slot = slotOf(variable);
        PendingStep step{.step = {.context = reader.context, .node = reader.node, .name = reader.name}};
        addRead(step, builder_.withStrides(slot, denseStrides(builder_.slots[slot].spec.shape), reader.name));
        builder_.steps.push_back(std::move(step));
        slots_.erase(variable);
        stage_->ending = Stage::Ending::Value;
        stage_->results = {{.variable = variable}};
    }

    void endWithDynamicStep(const Instruction& instruction, PendingStep step, uint64_t narrowed) {
        for (const VariableId capture : instruction.captures) {
            const SlotId slot = slotOf(capture);
            addRead(step, builder_.withStrides(slot, denseStrides(builder_.slots[slot].spec.shape), step.step.name));
        }
        step.step.captureCount = instruction.captures.size();
        builder_.steps.push_back(std::move(step));
        stage_->ending = Stage::Ending::Dynamic;
        stage_->narrowedResults = narrowed;
        for (const VariableId output : instruction.outputs) {
            stage_->results.push_back({.variable = output, .base = builder_.takeRegister()});
        }
    }

    void carryLiveValues() {
        stage_->next.position = position_;
        for (const auto& [variable, id] : slots_) {
            const Variable& use = program_.variables[variable];
            if (use.readers == 0 || use.lastRead < position_ || use.value->constant) continue;
            const Slot& slot = builder_.slots[id];
            LiveValue live{.variable = variable, .spec = slot.spec, .offset = slot.offset, .weight = slot.weight};
            if (!slot.weight) {
                Buffer& buffer = builder_.buffers[slot.buffer];
                if (buffer.base == kArenaBase) {
                    buffer.base = builder_.takeRegister();
                    stage_->registers.push_back({buffer.base, buffer.bytes});
                }
                live.base = buffer.base;
                live.constant = buffer.constant;
            }
            stage_->next.values.push_back(std::move(live));
        }
    }

    /// An output is computed straight into the caller's tensor where it has a dense buffer to itself.
    void deliverOutputs() {
        for (size_t k = 0; k < program_.outputs.size(); ++k) {
            SlotId slot = slotOf(program_.outputs[k]);
            const Slot& result = builder_.slots[slot];
            const TensorSpec dense(result.spec.type, result.spec.shape);
            if (!result.spec.isDense() || !builder_.fillsBuffer(slot) ||
                builder_.buffers[result.buffer].base != kArenaBase) {
                slot = builder_.copy(slot, dense, program_.variables[program_.outputs[k]].value->name);
            }
            builder_.buffers[builder_.slots[slot].buffer].base = outputBase(program_, k);
            stage_->outputs.push_back(dense);
        }
    }

    const Program& program_;
    StageBuilder& builder_;
    ShapeFolder folder_;
    std::shared_ptr<Stage> stage_ = std::make_shared<Stage>();
    std::pmr::unordered_map<VariableId, SlotId> slots_{&builder_.memory};
    size_t position_;
    bool blameModel_;
};

}  // namespace

std::shared_ptr<Stage> planStage(const Program& program, const StageStart& start, const PlanOptions& options,
                                 ThreadPool& pool, bool isFirst) {
    StageBuilder builder(program, options);
    return Planner(builder, start, pool).plan(isFirst ? pool : ThreadPool::serial());
}

}  // namespace gyre::engine
