#pragma once

#include "runtime/plan_options.hpp"
#include "runtime/prefetch.hpp"
#include "runtime/stage.hpp"

#include <deque>
#include <memory_resource>
#include <vector>

namespace gyre::engine {

/// Positions in StageBuilder::slots and StageBuilder::buffers, or kNone.
using SlotId = int32_t;
using BufferId = int32_t;
inline constexpr int32_t kNone = -1;

/// A block of memory that one or more slots lie in. A buffer in the arena gets its offset only in placement.
struct Buffer {
    size_t bytes = 0;
    BaseId base = kArenaBase;
    /// Where the base is kConstantBase: the memory itself, and its owner unless the program keeps it alive.
    void* address = nullptr;
    std::shared_ptr<const void> owner{};
};

/// A tensor while planning. A known tensor has a weight, and gets a buffer only if a step reads its elements.
struct Slot {
    TensorSpec spec{};
    BufferId buffer = kNone;
    int64_t offset = 0;
    /// For a constant of the program this pointer owns nothing, so that copies of it touch no reference count.
    WeightPtr weight{};
    /// The same as Constant::elements, for a constant of the program.
    void* elements = nullptr;
    /// How many node inputs and graph outputs read the slot.
    int32_t readers = 0;
    /// The step whose only output this is. That step may absorb the slot's reader, if there is just one.
    int32_t producer = kNone;
    /// Links the slots that hold the same values in other layouts and types, so that readers share conversions.
    SlotId nextVariant = kNone;
};

/// A step whose tensors have no addresses yet.
struct PendingStep {
    /// Takes from the layer's answer what placement will need.
    void takeNeeds(MemoryShapes& shapes);

    /// Its node is null once the step has been dropped, or moved to the place of a follower that it absorbed.
    Step step{};
    /// The slot of each input and output; kNone where the layer gets no data.
    std::pmr::vector<SlotId> reads{};
    std::pmr::vector<SlotId> writes{};
    /// As in MemoryShapes.
    std::vector<size_t> internals{};
    uint32_t inPlaceInputs = 0;
    std::vector<int64_t> inputOffsets{};
    /// The size of the weights that finalize will pack.
    size_t packedBytes = 0;
};

/// A stage under construction: its tensors have shapes and layouts, but no addresses.
struct StageBuilder {
    StageBuilder(const Program& source, const PlanOptions& choices);

    /// A step without tensors or a layer, which is not in `steps` yet.
    PendingStep newStep(const Node& node, std::string_view name, LayerContext context);
    void addRead(PendingStep& pending, SlotId slot) const;

    SlotId addKnown(WeightPtr weight);
    SlotId addConstant(const Constant& constant);
    /// A slot in a new buffer, which must be within the memory limit.
    SlotId addComputed(const TensorSpec& spec);
    SlotId addView(SlotId source, const TensorSpec& spec, int64_t elementOffset);
    BufferId addBuffer(Buffer buffer);

    TensorView view(SlotId slot) const;
    /// The slot's buffer. For a known slot it is made on the first call.
    BufferId bufferOf(SlotId slot);
    bool fillsBuffer(SlotId slot) const;

    /// A slot with the same values and these strides, or this type: `slot` itself, an earlier conversion, or a new one.
    /// A new conversion step is named after `reader`.
    SlotId withStrides(SlotId slot, const Strides& strides, std::string_view reader);
    SlotId withType(SlotId slot, DataType type, std::string_view reader);
    /// Adds a step that copies the slot into a new one. The step that computes the slot may absorb the copy.
    SlotId copy(SlotId slot, const TensorSpec& target, std::string_view reader);
    /// Copies while planning. The result is only storage: its elements lie by `strides`, not in row-major order.
    Tensor copyNow(const TensorView& source, const Strides& strides) const;

    /// A register that this stage doesn't use yet.
    BaseId takeRegister();

    const Program& program;
    const PlanOptions& options;
    /// How many nodes to reserve room for.
    size_t expectedNodes;
    /// Holds the many small arrays that last as long as the builder, because malloc is the largest cost of planning.
    PrefetchingResource memory;
    /// A deque, so that references survive additions.
    std::pmr::deque<Slot> slots{&memory};
    std::vector<Buffer> buffers;
    std::vector<PendingStep> steps;
    /// Whether each base holds a value that an earlier stage left.
    std::vector<bool> takenBases;
    BaseId nextRegister = firstRegister(program);

private:
    SlotId addSlot(const TensorSpec& spec, BufferId buffer, int64_t offset = 0, WeightPtr weight = {});
    SlotId findVariant(SlotId slot, DataType type, const Strides& strides) const;
    SlotId addVariant(SlotId slot, SlotId variant);
    LayerContext conversionContext() const { return {&program.conversion.op->info, &options.settings}; }
};

/// An offset in elements of `view`'s type, in bytes. It is 0 for an empty view, whose offset may lie outside its
/// buffer.
int64_t byteOffset(const TensorSpec& view, int64_t elementOffset);

}  // namespace gyre::engine
