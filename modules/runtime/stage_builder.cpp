#include "runtime/stage_builder.hpp"

#include "core/memory.hpp"

namespace gyre::engine {
namespace {

struct RearrangedWeight final : PackedWeight {
    explicit RearrangedWeight(Tensor elements) : storage(std::move(elements)) {}
    size_t byteSize() const override { return storage.byteSize(); }
    Tensor storage;
};

}  // namespace

bool liesAsAsked(const TensorSpec& spec, Access access) {
    return access == Access::Strided || (access == Access::ChannelsLast ? spec.isChannelsLast() : spec.isDense());
}

Strides stridesFor(const Shape& shape, Access access) {
    return access == Access::ChannelsLast ? channelsLastStrides(shape) : denseStrides(shape);
}

bool givesItsInput(const Slot& input, const MemoryShapes& views) {
    if (views.outputs.size() != 1 || views.viewOffsets[0] != 0) return false;
    const TensorSpec& spec = views.outputs[0];
    return spec.type == input.spec.type && spec.shape == input.spec.shape && spec.hasStrides(input.spec.strides) &&
           (!input.weight || spec.isDense());
}

int64_t byteOffset(const TensorSpec& view, int64_t elementOffset) {
    return view.total() == 0 ? 0 : elementOffset * static_cast<int64_t>(sizeOf(view.type));
}

void PendingStep::takeNeeds(MemoryShapes& shapes) {
    internals = std::move(shapes.internals);
    inPlaceInputs = shapes.inPlaceInputs;
    inputOffsets = std::move(shapes.inputOffsets);
}

StageBuilder::StageBuilder(const Program& source, const PlanOptions& choices) : program(source), options(choices) {
    // A stage may be a small part of a long program.
    constexpr size_t kMostReserved = 256;
    const size_t expected = std::min(program.instructions.size(), kMostReserved);
    steps.reserve(expected + expected / 4);
    buffers.reserve(4 * expected);
}

SlotId StageBuilder::addKnown(WeightPtr weight) {
    const TensorSpec spec(weight->type(), weight->shape());
    return addSlot({.spec = spec, .weight = std::move(weight)});
}

SlotId StageBuilder::addComputed(const TensorSpec& spec) {
    checkMemory(spec.byteSize(), options.settings.memoryLimit);
    return addSlot({.spec = spec, .buffer = addBuffer({.bytes = spec.byteSize()})});
}

SlotId StageBuilder::addView(SlotId source, const TensorSpec& spec, int64_t elementOffset) {
    const int64_t offset = slots[source].offset + byteOffset(spec, elementOffset);
    return addSlot({.spec = spec, .buffer = bufferOf(source), .offset = offset});
}

BufferId StageBuilder::addBuffer(Buffer buffer) {
    buffers.push_back(std::move(buffer));
    return static_cast<BufferId>(buffers.size() - 1);
}

TensorView StageBuilder::view(SlotId slot) const {
    if (slot == kNone) return {};
    TensorView result(slots[slot].spec, nullptr);
    result.weight = slots[slot].weight.get();
    return result;
}

BufferId StageBuilder::bufferOf(SlotId slot) {
    Slot& entry = slots[slot];
    if (entry.buffer == kNone) entry.buffer = addBuffer({.base = kConstantBase, .constant = entry.weight->plain()});
    return entry.buffer;
}

bool StageBuilder::fillsBuffer(SlotId slot) const {
    const Slot& entry = slots[slot];
    return entry.buffer != kNone && entry.offset == 0 && entry.spec.byteSize() == buffers[entry.buffer].bytes &&
           entry.spec.isCompact();
}

SlotId StageBuilder::withStrides(SlotId slot, const Strides& strides, std::string_view reader) {
    const Slot& source = slots[slot];
    if (const SlotId found = findVariant(slot, source.spec.type, strides); found != kNone) return found;
    const TensorSpec target(source.spec.type, source.spec.shape, strides);
    if (!source.weight) return addVariant(slot, copy(slot, target, reader));

    // A known slot is dense, so this is the only other layout that a layer can ask for.
    const auto form = source.weight->packed<RearrangedWeight>({.name = "channels last"}, [&](const Tensor& plain) {
        return std::make_shared<RearrangedWeight>(copyNow(TensorView(plain), strides));
    });
    const BufferId buffer = addBuffer({.base = kConstantBase, .constant = form->storage});
    return addVariant(slot, addSlot({.spec = target, .buffer = buffer, .weight = source.weight}));
}

SlotId StageBuilder::withType(SlotId slot, DataType type, std::string_view reader) {
    if (slots[slot].spec.type == type) return slot;
    if (slots[slot].weight) return addKnown(slots[slot].weight->convertedTo(type));
    const Strides strides = slots[slot].spec.compactStrides();
    if (const SlotId found = findVariant(slot, type, strides); found != kNone) return found;
    const TensorSpec target(type, slots[slot].spec.shape, strides);
    // Only widening is exact, so a narrowed slot must not lead back to its source, nor its source to it.
    const SlotId converted = copy(withStrides(slot, strides, reader), target, reader);
    return type == DataType::Float16 ? converted : addVariant(slot, converted);
}

SlotId StageBuilder::copy(SlotId slot, const TensorSpec& target, std::string_view reader) {
    bufferOf(slot);
    PendingStep pending{.step = conversionStep(reader), .reads = {slot}};
    pending.step.inputs = {view(slot)};
    try {
        pending.writes = {addComputed(target)};
    } catch (...) {
        rethrowAt(pending.step);
    }
    pending.step.outputs = {view(pending.writes[0])};
    steps.push_back(std::move(pending));
    return steps.back().writes[0];
}

Tensor StageBuilder::copyNow(const TensorView& source, const Strides& strides) const {
    Tensor result = TensorStorage::uninitialized(source.type, source.shape);
    if (result.empty()) return result;
    const TensorView target(TensorSpec(source.type, source.shape, strides), result.data());
    const Step step = conversionStep({});
    const Inputs in({&source, 1}, step.context);
    const Outputs out({&target, 1});
    step.layer->finalize(in, out);
    step.layer->forward({in, out, {}, ThreadPool::serial()});
    return result;
}

BaseId StageBuilder::takeRegister() {
    while (static_cast<size_t>(nextRegister) < takenBases.size() && takenBases[nextRegister]) ++nextRegister;
    return nextRegister++;
}

SlotId StageBuilder::addSlot(Slot slot) {
    slots.push_back(std::move(slot));
    return static_cast<SlotId>(slots.size() - 1);
}

SlotId StageBuilder::findVariant(SlotId slot, DataType type, const Strides& strides) const {
    while (slot != kNone && (slots[slot].spec.type != type || !slots[slot].spec.hasStrides(strides))) {
        slot = slots[slot].nextVariant;
    }
    return slot;
}

SlotId StageBuilder::addVariant(SlotId slot, SlotId variant) {
    slots[variant].nextVariant = std::exchange(slots[slot].nextVariant, variant);
    return variant;
}

Step StageBuilder::conversionStep(std::string_view reader) const {
    const Node& node = program.conversion;
    return {.layer = node.prototype->instantiate(),
            .context = {.info = &node.op->info, .settings = &options.settings},
            .node = &node,
            .name = reader};
}

}  // namespace gyre::engine
