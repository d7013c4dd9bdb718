#pragma once

#include "runtime/plan_options.hpp"
#include "runtime/stage.hpp"

#include <deque>
#include <memory_resource>
#include <vector>

namespace gyre::engine {

/// Positions in StageBuilder::slots and StageBuilder::buffers, or kNone.
using SlotId = int32_t;
using BufferId = int32_t;
inline constexpr int32_t kNone = -1;

/// Memory that slots lie in. One in the arena has no place there yet.
struct Buffer {
    size_t bytes = 0;
    BaseId base = kArenaBase;
    Tensor constant{};
};

/// A tensor while planning. A known one has a weight, and gets a buffer only if a step reads its elements.
struct Slot {
    TensorSpec spec{};
    BufferId buffer = kNone;
    int64_t offset = 0;
    WeightPtr weight{};
    /// How many inputs and outputs name it, and the step that could absorb a sole reader.
    int32_t readers = 0;
    int32_t producer = kNone;
    /// A list of the same values in other layouts and types, so that readers share conversions.
    SlotId nextVariant = kNone;
};

inline Access accessTo(size_t input, std::span<const Access> accesses) {
    return input < accesses.size() ? accesses[input] : Access::Dense;
}
bool liesAsAsked(const TensorSpec& spec, Access access);
/// Of the conversion for a tensor that doesn't.
Strides stridesFor(const Shape& shape, Access access);

/// Whether these views are just the input itself.
bool givesItsInput(const Slot& input, const MemoryShapes& views);
int64_t byteOffset(const TensorSpec& view, int64_t elementOffset);

struct PendingStep {
    /// Moves what placement needs out of the layer's answer.
    void takeNeeds(MemoryShapes& shapes);

    /// Its views have no addresses yet. Without a node, it was moved away.
    Step step{};
    /// One for each view; kNone where there is no data.
    std::vector<SlotId> reads{};
    std::vector<SlotId> writes{};
    std::vector<size_t> internals{};
    uint32_t inPlaceInputs = 0;
    std::vector<int64_t> inputOffsets{};
    /// Of the weights that finalize packs.
    size_t packedBytes = 0;
    bool isFinalized = false;
};

/// A stage whose tensors have shapes and layouts, but no places.
struct StageBuilder {
    StageBuilder(const Program& source, const PlanOptions& choices);

    SlotId addKnown(WeightPtr weight);
    /// A slot in a new buffer, which must be within the memory limit.
    SlotId addComputed(const TensorSpec& spec);
    SlotId addView(SlotId source, const TensorSpec& spec, int64_t elementOffset);
    BufferId addBuffer(Buffer buffer);

    TensorView view(SlotId slot) const;
    /// Gives a known slot its buffer.
    BufferId bufferOf(SlotId slot);
    bool fillsBuffer(SlotId slot) const;

    /// These give the slot itself if it is so already. `reader` names any step that they add.
    SlotId withStrides(SlotId slot, const Strides& strides, std::string_view reader);
    SlotId withType(SlotId slot, DataType type, std::string_view reader);
    /// Adds a step that copies the slot into a new one.
    SlotId copy(SlotId slot, const TensorSpec& target, std::string_view reader);
    /// Copies at once. The result is only storage: its elements lie by `strides`.
    Tensor copyNow(const TensorView& source, const Strides& strides) const;

    /// A register that this stage doesn't use yet.
    BaseId takeRegister();

    const Program& program;
    const PlanOptions& options;
    /// For the many small things that last as long as the builder: malloc is the largest cost of planning.
    std::pmr::monotonic_buffer_resource memory;
    /// A deque, so that references survive additions.
    std::pmr::deque<Slot> slots{&memory};
    std::vector<Buffer> buffers;
    std::vector<PendingStep> steps;
    /// Whether each base is in use.
    std::vector<bool> takenBases;
    BaseId nextRegister = firstRegister(program);
    /// Of the values that ShapeFolder counts.
    size_t foldedBytes = 0;

private:
    SlotId addSlot(Slot slot);
    SlotId findVariant(SlotId slot, DataType type, const Strides& strides) const;
    SlotId addVariant(SlotId slot, SlotId variant);
    Step conversionStep(std::string_view reader) const;
};

}  // namespace gyre::engine
