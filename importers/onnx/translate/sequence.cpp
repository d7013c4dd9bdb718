#include "importer/translate/sequence.hpp"

namespace gyre::engine {
namespace {

using Listed = Sequence::Listed;
using Split = Sequence::Split;
using Packed = Sequence::Packed;

/// The index that a constant position names in a listed sequence, if it is in range.
std::optional<int64_t> listedIndex(const Expansion& expansion, const Sequence& sequence, ValueId position,
                                   bool mayBeEnd = false) {
    const auto* elements = std::get_if<Listed>(&sequence.form);
    if (elements == nullptr) return std::nullopt;
    const int64_t count = std::ssize(*elements);
    int64_t index = mayBeEnd ? count : -1;
    if (position != kNoValue) {
        const WeightPtr constant = expansion.context().fixedConstant(position);
        if (!constant || !contains(kIndices, constant->type()) || constant->shape().total() != 1) return std::nullopt;
        index = *constant->plain().convertedTo(DataType::Int64).data<int64_t>();
    }
    if (index < -count || index >= count + (mayBeEnd ? 1 : 0)) return std::nullopt;
    return index < 0 ? index + count : index;
}

}  // namespace

ValueId packSequence(Expansion& expansion, const Sequence& sequence) {
    if (const auto* packed = std::get_if<Packed>(&sequence.form)) return packed->bytes;
    if (const auto* split = std::get_if<Split>(&sequence.form)) {
        return expansion.addInternal({"SplitToSequence",
                                      {split->whole, split->sizes},
                                      {{"axis", split->axis}, {"keepdims", int64_t{split->keepsAxis}}}});
    }
    if (sequence.isEmptyList()) return expansion.constant(Tensor(DataType::UInt8, {0}));
    return expansion.addInternal({"SequenceConstruct", std::get<Listed>(sequence.form)});
}

ValueId sequenceLength(Expansion& expansion, const Sequence& sequence) {
    if (const auto* elements = std::get_if<Listed>(&sequence.form)) return expansion.integer(std::ssize(*elements));
    const auto* split = std::get_if<Split>(&sequence.form);
    if (split == nullptr) return expansion.addInternal({"SequenceLength", {packSequence(expansion, sequence)}});
    if (split->sizes == kNoValue) return expansion.sizeOfAxis(split->whole, split->axis);
    return expansion.addInternal({"SplitCount", {split->whole, split->sizes}, {{"axis", split->axis}}});
}

ValueId sequenceAt(Expansion& expansion, const Sequence& sequence, ValueId position) {
    if (const auto index = listedIndex(expansion, sequence, position)) return std::get<Listed>(sequence.form)[*index];
    const auto* split = std::get_if<Split>(&sequence.form);
    if (split == nullptr) return expansion.addInternal({"SequenceAt", {packSequence(expansion, sequence), position}});
    const Attributes axis = {{"axis", split->axis}};
    if (split->sizes != kNoValue)
        return expansion.addInternal({"SplitPart", {split->whole, split->sizes, position}, axis});
    const ValueId scalar = expansion.add({"Reshape", {position, expansion.ints({})}});
    const ValueId part = expansion.add({"Gather", {split->whole, scalar}, axis});
    return split->keepsAxis ? expansion.add({"Unsqueeze", {part, expansion.ints({split->axis})}}) : part;
}

ValueId optionalElement(Expansion& expansion, const Sequence& optional) {
    if (listedIndex(expansion, optional, kNoValue)) return std::get<Listed>(optional.form)[0];
    return expansion.addInternal({"OptionalGetElement", {packSequence(expansion, optional), expansion.integer(0)}});
}

ValueId joinSequence(Expansion& expansion, const Sequence& sequence, int64_t axis, bool stacks) {
    if (const auto* split = std::get_if<Split>(&sequence.form)) {
        if (stacks && !split->keepsAxis) return expansion.moveAxis(split->whole, split->axis, axis);
        if (!stacks && split->keepsAxis && split->sizes == kNoValue && split->axis == axis) return split->whole;
    }
    if (const auto* elements = std::get_if<Listed>(&sequence.form); elements != nullptr && !elements->empty()) {
        Listed parts = *elements;
        const ValueId axes = stacks ? expansion.ints({axis}) : kNoValue;
        for (ValueId& part : parts) part = stacks ? expansion.add({"Unsqueeze", {part, axes}}) : part;
        return expansion.add({"Concat", std::move(parts), {{"axis", axis}}});
    }
    return expansion.addInternal(
        {"ConcatFromSequence", {packSequence(expansion, sequence)}, {{"axis", axis}, {"new_axis", int64_t{stacks}}}});
}

Sequence withInserted(Expansion& expansion, const Sequence& sequence, ValueId tensor, ValueId position) {
    if (const auto index = listedIndex(expansion, sequence, position, true)) {
        Listed elements = std::get<Listed>(sequence.form);
        elements.insert(elements.begin() + *index, tensor);
        return {std::move(elements)};
    }
    const ValueId packed = packSequence(expansion, sequence);
    const ValueId inserted = packSequence(expansion, {Listed{tensor}});
    return {Packed{position == kNoValue ? expansion.add({"Concat", {packed, inserted}, {{"axis", int64_t{0}}}})
                                        : expansion.addInternal({"SequenceInsert", {packed, position, inserted}})}};
}

Sequence withErased(Expansion& expansion, const Sequence& sequence, ValueId position) {
    if (const auto index = listedIndex(expansion, sequence, position)) {
        Listed elements = std::get<Listed>(sequence.form);
        elements.erase(elements.begin() + *index);
        return {std::move(elements)};
    }
    const ValueId packed = packSequence(expansion, sequence);
    return {Packed{
        expansion.addInternal({"SequenceErase", {packed, position == kNoValue ? expansion.integer(-1) : position}})}};
}

}  // namespace gyre::engine
