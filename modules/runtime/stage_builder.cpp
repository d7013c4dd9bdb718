#include "runtime/stage_builder.hpp"

#include "core/memory.hpp"
#include "runtime/fusion.hpp"

namespace gyre::engine {
namespace {

/// A stage may be a small part of a long program, so room is reserved for this many nodes at most.
constexpr size_t kMostReservedNodes = 256;
/// What a convolutional network's nodes take of the builder's memory, on average.
constexpr size_t kBytesForNode = 2048;

struct RearrangedWeight final : PackedWeight {
    explicit RearrangedWeight(Tensor elements) : storage(std::move(elements)), address(storage.data()) {}
    size_t byteSize() const override { return storage.byteSize(); }
    Tensor storage;
    void* address;
};

}  // namespace

int64_t byteOffset(const TensorSpec& view, int64_t elementOffset) {
    return view.total() == 0 ? 0 : elementOffset * static_cast<int64_t>(sizeOf(view.type));
}

void PendingStep::takeNeeds(MemoryShapes& shapes) {
    internals = std::move(shapes.internals);
    inPlaceInputs = shapes.inPlaceInputs;
    inputOffsets = std::move(shapes.inputOffsets);
}

StageBuilder::StageBuilder(const Program& source, const PlanOptions& choices)
    : program(source),
      options(choices),
      expectedNodes(std::min(program.instructions.size(), kMostReservedNodes) + 1),
      memory(expectedNodes * kBytesForNode) {
    steps.reserve(expectedNodes + expectedNodes / 4);
    buffers.reserve(4 * expectedNodes);
}

PendingStep StageBuilder::newStep(const Node& node, std::string_view name, LayerContext context) {
    context.settings = &options.settings;
    return {.step = {.inputs = std::pmr::vector<TensorView>(&memory),
                     .outputs = std::pmr::vector<TensorView>(&memory),
                     .context = context,
                     .node = &node,
                     .name = name,
                     .absorbed = std::pmr::vector<const Node*>(&memory)},
            .reads = std::pmr::vector<SlotId>(&memory),
            .writes = std::pmr::vector<SlotId>(&memory)};
}

void StageBuilder::addRead(PendingStep& pending, SlotId slot) const {
    pending.reads.push_back(slot);
    if (slot == kNone) {
        pending.step.inputs.emplace_back();
    } else {
        pending.step.inputs.emplace_back(slots[slot].spec, nullptr).weight = slots[slot].weight.get();
    }
}

SlotId StageBuilder::addKnown(WeightPtr weight) {
    const TensorSpec spec(weight->type(), weight->shape());
    return addSlot(spec, kNone, 0, std::move(weight));
}

SlotId StageBuilder::addConstant(const Constant& constant) {
    const SlotId slot = addSlot(constant.spec, kNone, 0, WeightPtr(WeightPtr(), constant.weight));
    slots[slot].elements = constant.elements;
    return slot;
}

SlotId StageBuilder::addComputed(const TensorSpec& spec) {
    const size_t bytes = spec.byteSize();
    checkMemory(bytes, options.settings.memoryLimit);
    return addSlot(spec, addBuffer({.bytes = bytes}));
}

SlotId StageBuilder::addView(SlotId source, const TensorSpec& spec, int64_t elementOffset) {
    return addSlot(spec, bufferOf(source), slots[source].offset + byteOffset(spec, elementOffset));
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
    if (entry.buffer != kNone) return entry.buffer;
    if (entry.elements != nullptr) return entry.buffer = addBuffer({.base = kConstantBase, .address = entry.elements});
    const auto plain = std::make_shared<Tensor>(entry.weight->plain());
    return entry.buffer = addBuffer({.base = kConstantBase, .address = plain->data(), .owner = plain});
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

    // A known slot is dense, and channels-last is the only other layout that a layer can ask for.
    const auto form = source.weight->packed<RearrangedWeight>({.name = "channels last"}, [&](const Tensor& plain) {
        return std::make_shared<RearrangedWeight>(copyNow(TensorView(plain), strides));
    });
    const BufferId buffer = addBuffer({.base = kConstantBase, .address = form->address, .owner = form});
    return addVariant(slot, addSlot(target, buffer, 0, source.weight));
}

SlotId StageBuilder::withType(SlotId slot, DataType type, std::string_view reader) {
    if (slots[slot].spec.type == type) return slot;
    if (slots[slot].weight) return addKnown(slots[slot].weight->convertedTo(type));
    const Strides strides = slots[slot].spec.compactStrides();
    if (const SlotId found = findVariant(slot, type, strides); found != kNone) return found;
    const TensorSpec target(type, slots[slot].spec.shape, strides);
    // Rounding to float16 changes the values, so the rounded slot is no variant of its source.
    const SlotId converted = copy(withStrides(slot, strides, reader), target, reader);
    return type == DataType::Float16 ? converted : addVariant(slot, converted);
}

SlotId StageBuilder::copy(SlotId slot, const TensorSpec& target, std::string_view reader) {
    bufferOf(slot);
    PendingStep pending = newStep(program.conversion, reader, conversionContext());
    pending.step.layer = program.conversion.prototype->instantiate();
    addRead(pending, slot);
    try {
        pending.writes = {addComputed(target)};
    } catch (...) {
        rethrowAt(pending.step);
    }
    pending.step.outputs = {view(pending.writes[0])};
    if (options.fuse && target.type == slots[slot].spec.type && target.total() > 0) {
        fuseIntoProducer(*this, pending);
        // A step is named after the model's nodes alone.
        std::erase(pending.step.absorbed, &program.conversion);
    }
    steps.push_back(std::move(pending));
    return steps.back().writes[0];
}

Tensor StageBuilder::copyNow(const TensorView& source, const Strides& strides) const {
    Tensor result = TensorStorage::uninitialized(source.type, source.shape);
    if (result.empty()) return result;
    const TensorView target(TensorSpec(source.type, source.shape, strides), result.data());
    const std::unique_ptr<Layer> layer = program.conversion.prototype->instantiate();
    const LayerContext context = conversionContext();
    const Inputs in({&source, 1}, context);
    const Outputs out({&target, 1});
    layer->finalize(in, out);
    layer->forward({in, out, {}, ThreadPool::serial()});
    return result;
}

BaseId StageBuilder::takeRegister() {
    while (static_cast<size_t>(nextRegister) < takenBases.size() && takenBases[nextRegister]) ++nextRegister;
    return nextRegister++;
}

SlotId StageBuilder::addSlot(const TensorSpec& spec, BufferId buffer, int64_t offset, WeightPtr weight) {
    slots.push_back({.spec = spec, .buffer = buffer, .offset = offset, .weight = std::move(weight)});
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

}  // namespace gyre::engine
