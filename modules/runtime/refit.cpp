// Most of a plan doesn't depend on sizes: which nodes are views, which are fused, where layouts are converted, which
// weights are packed. So a refit goes through the planner's decisions, skips those whose inputs are unchanged, and asks
// the layers of the others again. If all the answers lead to the same decisions, only the buffers are placed anew.

#include "runtime/refit.hpp"

#include "core/memory.hpp"
#include "core/refittable_layer.hpp"
#include "runtime/folding.hpp"
#include "runtime/fusion.hpp"
#include "runtime/placement.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace gyre::engine {
namespace {

/// An axis of size 0 or 1 changes what broadcasts, which layouts are equal and which steps have work.
bool areAlike(const TensorSpec& left, const TensorSpec& right) {
    const auto kindOf = [](int64_t size) { return std::min<int64_t>(size, 2); };
    return left.type == right.type && std::ranges::equal(left.shape, right.shape, {}, kindOf, kindOf);
}

bool haveSameElements(const Tensor& left, const Tensor& right) {
    return left.shape() == right.shape() &&
           (left.empty() || std::memcmp(left.data(), right.data(), left.byteSize()) == 0);
}

/// Each method that returns a bool says whether the plan still holds. What it changed before a false stays marked by
/// its time, so the next refit takes it up.
class Refitter {
public:
    Refitter(Draft& draft, ThreadPool& pool) : draft_(draft), folder_(draft, pool), now_(++draft.refits) {}

    bool refit(std::span<const TensorView> inputs, std::vector<TensorSpec>& outputs) {
        for (size_t k = 0; k < inputs.size(); ++k) {
            const SlotId slot = draft_.inputs[k];
            if (slot != kNone && !resize(slot, {inputs[k].type, inputs[k].shape})) return false;
        }
        for (Decision& decision : draft_.decisions) {
            if (!(decision.kind == Decision::Kind::Step ? refitStep(decision) : refitNode(decision))) return false;
        }
        for (size_t k = 0; k < outputs.size(); ++k) {
            const auto [result, delivered] = draft_.outputs[k];
            const TensorSpec& spec = draft_.slots[result].spec;
            outputs[k] = {spec.type, spec.shape};
            const bool isCopied = delivered != result;
            if (isCopied != needsCopy(result, k) || (isCopied && !compute(delivered, outputs[k]))) return false;
        }
        for (DraftStep& step : draft_.steps) {
            if (step.decision == kNone) refitConversion(step);
        }
        return true;
    }

private:
    bool hasChanged(SlotId slot, const Decision& since) const {
        return slot != kNone && draft_.changedAt[slot] > since.checkedAt;
    }

    /// Whether the planner would copy this slot to deliver it. Of the bases, only the constants', the inputs' and the
    /// earlier outputs' had been given when it decided.
    bool needsCopy(SlotId slot, size_t output) const {
        if (!draft_.slots[slot].spec.isDense() || !draft_.fillsBuffer(slot)) return true;
        const BaseId base = draft_.buffers[draft_.slots[slot].buffer].base;
        return base != kArenaBase && base < outputBase(draft_.program, output);
    }

    bool resize(SlotId slot, const TensorSpec& spec) {
        if (slot == kNone) return !spec.present();
        TensorSpec& old = draft_.slots[slot].spec;
        if (!areAlike(old, spec)) return false;
        if (old.shape != spec.shape || old.strides != spec.strides) {
            old = spec;
            draft_.changedAt[slot] = now_;
        }
        return true;
    }

    /// Resizes a slot that has a buffer of its own.
    bool compute(SlotId slot, const TensorSpec& spec) {
        if (!resize(slot, spec)) return false;
        if (slot == kNone) return true;
        checkMemory(spec.byteSize(), draft_.options.settings.memoryLimit);
        draft_.buffers[draft_.slots[slot].buffer].bytes = spec.byteSize();
        return true;
    }

    bool replaceValue(SlotId id, WeightPtr weight) {
        if (id == kNone || !weight) return id == kNone && !weight;
        Slot& slot = draft_.slots[id];
        if (!resize(id, {weight->type(), weight->shape()})) return false;
        if (haveSameElements(slot.weight->plain(), weight->plain())) return true;
        slot.weight = std::move(weight);
        if (slot.buffer != kNone) draft_.buffers[slot.buffer].constant = slot.weight->plain();
        draft_.changedAt[id] = now_;
        return true;
    }

    /// Starts `step` with a new copy of the node's layer, and gives its answer if that is of the same kind as before.
    std::optional<MemoryShapes> ask(const Decision& decision, DraftStep& step) {
        step.restart(*decision.node, decision.context);
        for (const Decision::Input& input : decision.inputs) step.step.inputs.push_back(draft_.view(input.given));
        std::optional shapes = step.step.layer->getMemoryShapes(step.step.layerInputs());
        if (shapes->inlinedSubgraph != decision.branch) return std::nullopt;
        if (decision.branch) return shapes;
        if (shapes->sizeDependsOnData || shapes->outputs.size() != decision.results.size() ||
            shapes->viewOffsets.empty() == (decision.kind == Decision::Kind::Views)) {
            return std::nullopt;
        }
        for (size_t k = 0; k < decision.inputs.size(); ++k) {
            const Decision::Input& input = decision.inputs[k];
            if (accessTo(k, shapes->access) != input.access || !convert(input)) return std::nullopt;
            step.reads.push_back(input.read);
            if (input.read != kNone && input.read != input.given) step.step.inputs[k] = draft_.view(input.read);
        }
        step.takeNeeds(*shapes);
        return shapes;
    }

    bool convert(const Decision::Input& input) {
        if (input.read == kNone) return true;
        const Slot& given = draft_.slots[input.given];
        if (liesAsAsked(given.spec, input.access)) return input.read == input.given;
        if (input.read == input.given) return false;
        if (given.weight) return given.weight == draft_.slots[input.read].weight;
        return compute(input.read, {given.spec.type, given.spec.shape, stridesFor(given.spec.shape, input.access)});
    }

    /// For a node that is no part of a step.
    bool refitNode(Decision& decision) {
        const auto changed = [&](const Decision::Input& input) { return hasChanged(input.given, decision); };
        if (std::ranges::none_of(decision.inputs, changed)) return true;
        const std::optional<MemoryShapes> shapes = ask(decision, spare_);
        if (!shapes || (decision.kind == Decision::Kind::Views && !refitViews(decision, *shapes)) ||
            (decision.kind == Decision::Kind::Fold && !refold(decision, shapes->outputs))) {
            return false;
        }
        decision.checkedAt = now_;
        return true;
    }

    bool refitViews(const Decision& decision, const MemoryShapes& shapes) {
        const SlotId source = decision.inputs[0].read;
        if (givesItsInput(draft_.slots[source], shapes)) return decision.results[0] == source;
        for (size_t k = 0; k < shapes.outputs.size(); ++k) {
            const TensorSpec& spec = shapes.outputs[k];
            const SlotId id = decision.results[k];
            if (id == source || (id == kNone) == spec.present()) return false;
            if (id == kNone) continue;
            Slot& slot = draft_.slots[id];
            const bool folds = draft_.slots[source].weight && folder_.admit({&spec, 1});
            if (folds != (slot.weight != nullptr)) return false;
            if (folds) {
                const TensorSpec replaced = slot.spec;
                if (!replaceValue(id, folder_.evaluateView(source, spec, shapes.viewOffsets[k]))) return false;
                folder_.release({&replaced, 1});
            } else {
                if (!resize(id, spec)) return false;
                const int64_t offset = draft_.slots[source].offset + byteOffset(spec, shapes.viewOffsets[k]);
                if (std::exchange(slot.offset, offset) != offset) draft_.changedAt[id] = now_;
            }
        }
        return true;
    }

    bool refold(const Decision& decision, std::span<const TensorSpec> outputs) {
        if (!folder_.admit(outputs)) return false;
        std::vector<WeightPtr> values = folder_.evaluate(spare_, outputs);
        std::vector<TensorSpec> replaced;
        for (size_t k = 0; k < values.size(); ++k) {
            replaced.push_back(draft_.view(decision.results[k]));
            if (!replaceValue(decision.results[k], std::move(values[k]))) return false;
        }
        folder_.release(replaced);
        return true;
    }

    /// The nodes of a step are taken together, when the last of them comes.
    bool refitStep(Decision& last) {
        if (last.step == kNone) return true;
        DraftStep& step = draft_.steps[last.step];
        nodes_ = {&last};
        while (nodes_.back()->absorber != kNone) nodes_.push_back(&draft_.decisions[nodes_.back()->absorber]);
        std::ranges::reverse(nodes_);

        const Changes changes = changesTo(last);
        if (step.step.layer && !changes.inputs && !changes.decliners) return true;
        auto* const refittable = changes.sizesOnly ? dynamic_cast<RefittableLayer*>(step.step.layer.get()) : nullptr;
        const bool isRefitted = refittable != nullptr && (!changes.inputs || refitLayer(*refittable, last, step));
        if (!(isRefitted ? isStillDeclined(*nodes_[0], step) : rebuild(step))) {
            step.step.layer = nullptr;
            return false;
        }
        if (changes.inputs) last.changedAt = now_;
        last.checkedAt = now_;
        return true;
    }

    struct Changes {
        bool inputs = false;
        /// A step that declined one of the nodes.
        bool decliners = false;
        /// Whether the step's layer sees all that changed, and could stand for the node that was declined.
        bool sizesOnly = true;
    };

    Changes changesTo(const Decision& last) const {
        Changes changes;
        for (const Decision* node : nodes_) {
            changes.sizesOnly = changes.sizesOnly && !node->isKnown;
            for (const Decision::Input& input : node->inputs) {
                if (input.decliner != kNone) {
                    changes.decliners =
                        changes.decliners || draft_.decisions[input.decliner].changedAt > last.checkedAt;
                    changes.sizesOnly = changes.sizesOnly && node == nodes_[0];
                }
                if (!hasChanged(input.given, last)) continue;
                changes.inputs = true;
                changes.sizesOnly = changes.sizesOnly && input.read == input.given && !draft_.slots[input.given].weight;
            }
        }
        return changes;
    }

    bool refitLayer(RefittableLayer& layer, const Decision& last, DraftStep& step) {
        for (size_t k = 0; k < step.reads.size(); ++k) {
            if (hasChanged(step.reads[k], last)) step.step.inputs[k] = draft_.view(step.reads[k]);
        }
        TensorSpec& output = step.step.outputs[0];
        return layer.refit(step.step.layerInputs(), output, step.internals) && compute(step.writes[0], output);
    }

    bool rebuild(DraftStep& step) {
        for (const Decision* node : nodes_) {
            DraftStep& own = node->absorber == kNone ? step : spare_;
            const std::optional<MemoryShapes> shapes = ask(*node, own);
            if (!shapes || (node->isKnown && folder_.admit(shapes->outputs))) return false;
            for (size_t k = 0; k < node->results.size(); ++k) {
                if (!compute(node->results[k], shapes->outputs[k])) return false;
                own.writes.push_back(node->results[k]);
                own.step.outputs.emplace_back(shapes->outputs[k], nullptr);
            }
            if (!isStillDeclined(*node, own)) return false;
            if (node->absorber != kNone && !absorbInto(step, own, node->link)) return false;
        }
        return true;
    }

    bool isStillDeclined(const Decision& node, DraftStep& follower) {
        for (size_t link = 0; link < node.inputs.size(); ++link) {
            if (node.inputs[link].decliner == kNone) continue;
            DraftStep& producer = draft_.steps[draft_.decisions[node.inputs[link].decliner].step];
            if (!absorbInto(producer, follower, link)) continue;
            producer.step.layer = nullptr;
            return false;
        }
        return true;
    }

    void refitConversion(DraftStep& step) const {
        if (std::max(draft_.changedAt[step.reads[0]], draft_.changedAt[step.writes[0]]) <= draft_.placedAt) return;
        step.step.layer = step.step.node->prototype->instantiate();
        step.step.inputs[0] = draft_.view(step.reads[0]);
        step.step.outputs[0] = draft_.view(step.writes[0]);
        step.isFinalized = false;
    }

    Draft& draft_;
    Folder folder_;
    uint64_t now_;
    /// Those of the current step, in order.
    std::vector<const Decision*> nodes_;
    /// For a node that has no step to itself.
    DraftStep spare_;
};

void prefetchBytes(const void* start, size_t bytes) {
    for (size_t offset = 0; offset < bytes; offset += kAlignment) {
        __builtin_prefetch(static_cast<const char*>(start) + offset, 1, 2);
        // GCC drops a loop that only prefetches.
        std::atomic_signal_fence(std::memory_order_seq_cst);
    }
}

template <typename... Vectors>
void prefetchElements(const Vectors&... vectors) {
    (prefetchBytes(vectors.data(), vectors.size() * sizeof(typename Vectors::value_type)), ...);
}

/// The runs since its last use have pushed a draft out of the cache, and a refit would fetch it line by line.
void prefetch(const Draft& draft) {
    constexpr size_t kTypicalLayerBytes = 384;
    for (const DraftStep& step : draft.steps) {
        if (step.step.layer) prefetchBytes(step.step.layer.get(), kTypicalLayerBytes);
        prefetchElements(step.step.inputs, step.step.outputs, step.reads, step.writes, step.internals);
    }
    prefetchElements(draft.decisions, draft.changedAt, draft.buffers);
    for (const Slot& slot : draft.slots) prefetchBytes(&slot, sizeof slot);
    for (const Decision& decision : draft.decisions) prefetchElements(decision.inputs, decision.results);
}

}  // namespace

bool refitStage(Stage& stage, std::span<const TensorView> inputs, ThreadPool& pool) {
    Draft& draft = *stage.draft;
    for (size_t index = 0; index < stage.steps.size(); ++index) draft.steps[index].step = std::move(stage.steps[index]);
    stage.steps.clear();
    prefetch(draft);
    try {
        if (Refitter(draft, pool).refit(inputs, stage.outputs) && draft.mayRefit) {
            placeAgain(draft, stage);
            draft.placedAt = draft.refits;
            return true;
        }
    } catch (...) {
        // The planner will meet the same fault, and name its node.
        draft.mayRefit = false;
    }
    if (!draft.mayRefit) stage.draft = nullptr;
    return false;
}

}  // namespace gyre::engine
