#pragma once

// What the importer knows of a value that is a sequence or an optional, and the operators on such values.

#include "importer/translate/expansion.hpp"

#include <variant>

namespace gyre::engine {

/// An optional is a sequence of one element or none. If that element is itself a sequence, it is packed.
struct Sequence {
    enum class Kind { Tensors, OptionalTensor, OptionalSequence };

    /// The elements are known one by one.
    using Listed = std::vector<ValueId>;
    /// The elements are the parts of a tensor along an axis, as SplitToSequence cuts them.
    struct Split {
        ValueId whole;
        int64_t axis;
        /// kNoValue for parts of one position, which may drop the axis.
        ValueId sizes = kNoValue;
        bool keepsAxis = true;
    };
    /// Only a run can tell the elements. They lie in one vector of bytes: see layers/control/sequences.cpp.
    struct Packed {
        ValueId bytes;
    };

    bool isEmptyList() const { return std::holds_alternative<Listed>(form) && std::get<Listed>(form).empty(); }

    std::variant<Listed, Split, Packed> form;
    Kind kind = Kind::Tensors;
};

/// Each of these adds the nodes that it needs to `expansion`, and takes the cheapest way that the form allows. A
/// position that is out of range is an error only when a run reaches it.
ValueId packSequence(Expansion& expansion, const Sequence& sequence);
ValueId sequenceLength(Expansion& expansion, const Sequence& sequence);
ValueId sequenceAt(Expansion& expansion, const Sequence& sequence, ValueId position);
ValueId optionalElement(Expansion& expansion, const Sequence& optional);
ValueId joinSequence(Expansion& expansion, const Sequence& sequence, int64_t axis, bool stacks);
/// For these two, a position of kNoValue is the end.
Sequence withInserted(Expansion& expansion, const Sequence& sequence, ValueId tensor, ValueId position);
Sequence withErased(Expansion& expansion, const Sequence& sequence, ValueId position);

/// Replaces every operator on sequences and optionals with operators on tensors, also inside If and Loop.
void lowerSequences(const ImportContext& context);

}  // namespace gyre::engine
