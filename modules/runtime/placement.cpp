#include "runtime/placement.hpp"

#include "core/memory.hpp"
#include "runtime/arena_layout.hpp"

#include <algorithm>
#include <exception>
#include <limits>
#include <map>

namespace gyre::engine {
namespace {

constexpr size_t kNever = std::numeric_limits<size_t>::max();

/// Packing this much takes far longer than handing it to another thread.
constexpr size_t kLargeWeightBytes = size_t{128} << 10;

/// The first and the last step that use a buffer, and the buffer's place. It lies `offset` bytes into the buffer
/// `holder`, or into its own base if it has no holder.
struct Usage {
    size_t first = kNever;
    size_t last = 0;
    BufferId holder = kNone;
    int64_t offset = 0;
    BufferId nextStarting = kNone;
    BufferId nextEnding = kNone;
};

/// A step's scratch memory, and its place.
struct Internal {
    size_t bytes = 0;
    BaseId base = kArenaBase;
    size_t offset = 0;
};

/// A position in a buffer that has no holder.
struct Place {
    BufferId root;
    int64_t offset;
};

/// What came of finalizing a step ahead of the others, on any thread.
struct EarlyResult {
    bool isDone = false;
    std::exception_ptr fault;
    std::vector<PackedWeightPtr> forms;
};

class Placer {
public:
    Placer(StageBuilder& builder, Stage& stage) : builder_(builder), steps_(builder.steps), stage_(stage) {}

    /// Drops the steps whose outputs nothing reads, as when only the shape of an output was needed.
    void dropIdleSteps() {
        std::vector<bool> isRead(builder_.buffers.size());
        const auto matters = [&](SlotId slot) {
            if (slot == kNone || builder_.slots[slot].spec.total() == 0) return false;
            const BufferId buffer = builder_.slots[slot].buffer;
            return isRead[buffer] || builder_.buffers[buffer].base != kArenaBase;
        };
        for (size_t index = steps_.size(); index-- > 0;) {
            PendingStep& step = steps_[index];
            if (!endsStage(index) && !std::ranges::any_of(step.writes, matters)) {
                step.step.node = nullptr;
                continue;
            }
            for (const SlotId slot : step.reads) {
                if (slot == kNone) continue;
                const auto buffer = static_cast<size_t>(builder_.bufferOf(slot));
                if (buffer < isRead.size()) isRead[buffer] = true;
            }
        }
        std::erase_if(steps_, [](const PendingStep& step) { return step.step.node == nullptr; });
    }

    void place() {
        findLifetimes();
        for (size_t index = 0; builder_.options.inPlace && index < steps_.size(); ++index) {
            overwriteInput(index);
            gatherInputs(steps_[index]);
        }
        layOut();
        checkMemory(stage_.tensorBytes(), builder_.options.settings.memoryLimit);
        stage_.baseCount = static_cast<size_t>(builder_.nextRegister);
    }

    /// Moves the steps into the stage, and lists their pointers by base.
    void emit() {
        size_t bytes = 1;
        size_t pointerCount = internals_.size();
        for (const PendingStep& pending : steps_) {
            const size_t views = pending.step.inputs.size() + pending.step.outputs.size();
            bytes +=
                views * sizeof(TensorView) + (pending.internals.size() + pending.step.absorbed.size()) * sizeof(void*);
            pointerCount += views;
        }
        std::pmr::memory_resource* const memory = &stage_.memory.emplace(bytes);
        stage_.steps.reserve(steps_.size());
        if (builder_.options.shareArena && stage_.arenaBytes > 0) bindingOf(kArenaBase).offsets.reserve(pointerCount);
        for (size_t index = 0; index < steps_.size(); ++index) {
            Step& source = steps_[index].step;
            Step step{.layer = std::move(source.layer),
                      .inputs = {source.inputs, memory},
                      .outputs = {source.outputs, memory},
                      .internals = std::pmr::vector<void*>(steps_[index].internals.size(), nullptr, memory),
                      .captureCount = source.captureCount,
                      .context = source.context,
                      .node = source.node,
                      .name = source.name,
                      .absorbed = {source.absorbed, memory}};
            if (endsStage(index)) {
                stage_.last = std::move(step);
            } else {
                stage_.steps.push_back(std::move(step));
            }
            bindStep(index);
        }
    }

    void finalize(FormBudget& budget, bool blameModel, ThreadPool& pool) {
        // With a device, prepareForDevice finalizes the steps, since only it knows which of them stay on the CPU.
        const bool onCpu = builder_.options.settings.device == nullptr;
        // Under a limit the weights are packed one by one, so that packing stops as soon as the limit is passed.
        const bool isLimited = builder_.options.settings.memoryLimit != 0;
        std::vector<EarlyResult> early;
        if (onCpu && !isLimited) early = finalizeLargeSteps(pool);
        const size_t tensorBytes = stage_.tensorBytes();
        size_t counted = 0;
        for (size_t index = 0; index < steps_.size(); ++index) {
            if (index + 2 < steps_.size()) prefetchWeights(steps_[index + 2]);
            try {
                if (index < early.size() && early[index].isDone) {
                    if (early[index].fault) std::rethrow_exception(early[index].fault);
                    stage_.forms.insert(stage_.forms.end(), early[index].forms.begin(), early[index].forms.end());
                } else if (onCpu || endsStage(index)) {
                    finalize(emitted(index));
                }
                if (!isLimited) continue;
                budget.add(std::span(stage_.forms).subspan(std::exchange(counted, stage_.forms.size())));
                budget.check(tensorBytes);
            } catch (...) {
                rethrowAt(emitted(index), blameModel);
            }
        }
    }

private:
    bool endsStage(size_t index) const {
        return stage_.ending != Stage::Ending::Finished && index + 1 == steps_.size();
    }

    Step& emitted(size_t index) { return endsStage(index) ? stage_.last : stage_.steps[index]; }

    static void prefetchWeights(const PendingStep& pending) {
        for (size_t k = 0; k < pending.reads.size(); ++k) {
            const Weight* const weight = pending.step.inputs[k].weight;
            if (weight != nullptr && pending.reads[k] == kNone) prefetch(weight, sizeof(Weight));
        }
    }

    static void finalize(Step& step) {
        if (step.layer) step.layer->finalize(step.layerInputs(), Outputs(step.outputs));
    }

    /// Gives a result for each step, or none at all. Faults are kept, so that the first step's can be reported
    /// whichever thread met its fault first.
    std::vector<EarlyResult> finalizeLargeSteps(ThreadPool& pool) {
        if (pool.threads() == 1) return {};
        std::vector<size_t> large;
        for (size_t index = 0; index < steps_.size(); ++index) {
            if (steps_[index].packedBytes >= kLargeWeightBytes) large.push_back(index);
        }
        if (large.size() < 2) return {};
        std::vector<EarlyResult> results(steps_.size());
        pool.run(std::ssize(large), [&](int64_t task, int) {
            EarlyResult& result = results[large[task]];
            const FormRecorder recorder(result.forms);
            result.isDone = true;
            try {
                finalize(emitted(large[task]));
            } catch (...) {
                result.fault = std::current_exception();
            }
        });
        return results;
    }

    void findLifetimes() {
        usages_.resize(builder_.buffers.size());
        firstInternals_.reserve(steps_.size());
        const auto touch = [&](BufferId buffer, size_t index) {
            usages_[buffer].first = std::min(usages_[buffer].first, index);
            usages_[buffer].last = index;
        };
        for (size_t index = 0; index < steps_.size(); ++index) {
            for (const auto* slots : {&steps_[index].reads, &steps_[index].writes}) {
                for (const SlotId slot : *slots) {
                    if (slot != kNone) touch(builder_.slots[slot].buffer, index);
                }
            }
            firstInternals_.push_back(internals_.size());
            for (const size_t bytes : steps_[index].internals) {
                try {
                    checkMemory(bytes, builder_.options.settings.memoryLimit);
                } catch (...) {
                    rethrowAt(steps_[index].step);
                }
                internals_.push_back({bytes});
            }
        }
    }

    /// Follows the holders to the outermost buffer. A chain of in-place layers makes a long path, so this halves it.
    Place find(BufferId buffer) {
        int64_t offset = 0;
        while (usages_[buffer].holder != kNone) {
            Usage& usage = usages_[buffer];
            if (const Usage& holder = usages_[usage.holder]; holder.holder != kNone) {
                usage.offset += holder.offset;
                usage.holder = holder.holder;
            }
            offset += usage.offset;
            buffer = usage.holder;
        }
        return {buffer, offset};
    }

    /// The outermost buffer that holds the slot, if it is in the arena and the slot fills it. Otherwise kNone.
    BufferId movableRoot(SlotId slot) {
        if (slot == kNone || !builder_.fillsBuffer(slot) || builder_.slots[slot].spec.total() == 0) return kNone;
        const BufferId root = find(builder_.slots[slot].buffer).root;
        const Buffer& buffer = builder_.buffers[root];
        return buffer.base == kArenaBase && buffer.bytes == builder_.slots[slot].spec.byteSize() ? root : kNone;
    }

    void moveInto(BufferId buffer, BufferId holder, int64_t offset) {
        usages_[buffer].holder = holder;
        usages_[buffer].offset = offset;
        usages_[holder].first = std::min(usages_[holder].first, usages_[buffer].first);
        usages_[holder].last = std::max(usages_[holder].last, usages_[buffer].last);
    }

    /// Puts the step's output in the place of an input that the layer may overwrite and no later step reads.
    void overwriteInput(size_t index) {
        const PendingStep& step = steps_[index];
        if (step.inPlaceInputs == 0 || step.writes.empty() || step.writes[0] == kNone) return;
        const Slot& output = builder_.slots[step.writes[0]];
        const auto mayOverwrite = [&](size_t input) {
            const TensorSpec& spec = step.step.inputs[input];
            return input < 32 && (step.inPlaceInputs >> input & 1) != 0 && spec.type == output.spec.type &&
                   spec.shape == output.spec.shape && spec.hasStrides(output.spec.strides);
        };
        for (size_t input = 0; input < std::min<size_t>(step.reads.size(), 32); ++input) {
            const BufferId root = mayOverwrite(input) ? movableRoot(step.reads[input]) : kNone;
            bool isFree = root != kNone && usages_[root].last == index;
            for (size_t other = 0; isFree && other < step.reads.size(); ++other) {
                const SlotId slot = step.reads[other];
                isFree = slot == kNone || find(builder_.slots[slot].buffer).root != root || mayOverwrite(other);
            }
            if (isFree) {
                moveInto(root, output.buffer, 0);
                return;
            }
        }
    }

    /// Has the inputs of a layer such as Concat computed in their places inside its output.
    void gatherInputs(const PendingStep& step) {
        for (size_t input = 0; input < step.inputOffsets.size(); ++input) {
            const Slot& output = builder_.slots[step.writes[0]];
            const BufferId root = movableRoot(step.reads[input]);
            const TensorSpec& spec = step.step.inputs[input];
            if (root == kNone || root == output.buffer || spec.type != output.spec.type ||
                spec.rank() != output.spec.rank() || !spec.hasStrides(output.spec.strides)) {
                continue;
            }
            moveInto(root, output.buffer, step.inputOffsets[input] * static_cast<int64_t>(sizeOf(spec.type)));
        }
    }

    void layOut() {
        // For each step, the heads of two lists: the buffers whose first use is there, and those whose last use is.
        std::vector<BufferId> starting(steps_.size(), kNone);
        std::vector<BufferId> ending(steps_.size(), kNone);
        for (auto id = static_cast<BufferId>(usages_.size()); id-- > 0;) {
            Usage& usage = usages_[id];
            if (usage.first == kNever || usage.holder != kNone) continue;
            Buffer& buffer = builder_.buffers[id];
            if (buffer.owner) {
                stage_.constants.push_back(buffer.owner);
            } else if (buffer.base == kArenaBase && !builder_.options.shareArena) {
                buffer.base = addRegister(buffer.bytes);
            } else if (buffer.base == kArenaBase) {
                usage.nextStarting = std::exchange(starting[usage.first], id);
                usage.nextEnding = std::exchange(ending[usage.last], id);
            }
        }
        ArenaLayout layout;
        for (size_t index = 0; index < steps_.size(); ++index) {
            for (BufferId id = starting[index]; id != kNone; id = usages_[id].nextStarting) {
                usages_[id].offset = static_cast<int64_t>(layout.take(builder_.buffers[id].bytes));
            }
            layOutInternals(index, layout);
            for (BufferId id = ending[index]; id != kNone; id = usages_[id].nextEnding) {
                layout.giveBack(static_cast<size_t>(usages_[id].offset), builder_.buffers[id].bytes);
            }
        }
        stage_.arenaBytes = layout.totalBytes();
    }

    std::span<Internal> internalsOf(size_t index) {
        return std::span(internals_).subspan(firstInternals_[index], steps_[index].internals.size());
    }

    void layOutInternals(size_t index, ArenaLayout& layout) {
        if (!builder_.options.shareArena) {
            for (Internal& internal : internalsOf(index)) internal.base = addRegister(internal.bytes);
            return;
        }
        for (Internal& internal : internalsOf(index)) {
            if (internal.bytes > 0) internal.offset = layout.take(internal.bytes);
        }
        for (const Internal& internal : internalsOf(index)) {
            if (internal.bytes > 0) layout.giveBack(internal.offset, internal.bytes);
        }
    }

    BaseId addRegister(size_t bytes) {
        stage_.registers.push_back({builder_.takeRegister(), bytes});
        return stage_.registers.back().base;
    }

    void bindStep(size_t index) {
        Step& step = emitted(index);
        const auto bindViews = [&](std::span<TensorView> views, std::span<const SlotId> slots) {
            for (size_t k = 0; k < slots.size(); ++k) {
                if (slots[k] == kNone) continue;
                const Slot& slot = builder_.slots[slots[k]];
                bind(views[k].data, slot.buffer, slot.offset);
                if (slot.weight.use_count() > 0) stage_.weights.push_back(slot.weight);
            }
        };
        bindViews(step.inputs, steps_[index].reads);
        bindViews(step.outputs, steps_[index].writes);
        void** pointer = step.internals.data();
        for (const Internal& internal : internalsOf(index)) {
            bindingOf(internal.base).offsets.emplace_back(pointer++, internal.offset);
        }
    }

    Stage::Binding& bindingOf(BaseId base) {
        // Nearly every pointer lies in the same base as the one before it.
        if (latestBinding_ >= stage_.bindings.size() || stage_.bindings[latestBinding_].base != base) {
            const auto [entry, isNew] = bindings_.try_emplace(base, stage_.bindings.size());
            if (isNew) stage_.bindings.push_back({.base = base});
            latestBinding_ = entry->second;
        }
        return stage_.bindings[latestBinding_];
    }

    void bind(void*& pointer, BufferId id, int64_t offset) {
        const Place place = find(id);
        Buffer& buffer = builder_.buffers[place.root];
        offset += place.offset + usages_[place.root].offset;
        if (buffer.base == kConstantBase) {
            pointer = static_cast<char*>(buffer.address) + offset;
            return;
        }
        bindingOf(buffer.base).offsets.emplace_back(&pointer, offset);
    }

    StageBuilder& builder_;
    std::vector<PendingStep>& steps_;
    Stage& stage_;
    std::vector<Usage> usages_;
    std::vector<Internal> internals_;
    /// For each step, the position in internals_ of its first scratch buffer.
    std::vector<size_t> firstInternals_;
    std::map<BaseId, size_t> bindings_;
    size_t latestBinding_ = 0;
};

}  // namespace

void place(StageBuilder& builder, Stage& stage, FormBudget& budget, bool blameModel, ThreadPool& pool) {
    Placer placer(builder, stage);
    placer.dropIdleSteps();
    placer.place();
    placer.emit();
    placer.finalize(budget, blameModel, pool);
}

}  // namespace gyre::engine
