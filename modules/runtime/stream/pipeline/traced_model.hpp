#pragma once

#include "runtime/compiler.hpp"
#include "runtime/stream/analysis/time_axis.hpp"

namespace gyre::engine {

/// A model with the proof that it streams, and the lookups that cutting it into segments needs.
class TracedModel {
public:
    TracedModel(const Model& source, const TimeProof& timeProof, const Compiler& owner);

    /// The value itself or, for an output of an If, the value that the branch gives for it.
    ValueId resolve(ValueId value) const { return aliases_[value]; }
    /// A position in ModelFacts::nodes, or kNoPosition for an input or a constant.
    size_t producer(ValueId value) const { return producers_[resolve(value)]; }
    const AxisFacts& time(ValueId value) const { return proof.trace.values[value]; }
    const TensorSpec& spec(ValueId value) const { return proof.facts.spec(value); }
    const NodeFacts& entry(size_t node) const { return proof.facts.nodes[node]; }
    const NodeTrace& step(size_t node) const { return proof.trace.nodes[node]; }
    /// Whether the value is the same in every run of the model, whatever its inputs.
    bool isConstant(ValueId value) const { return !followsInputs_[value]; }

    /// Whether the value is computed once, in one segment, and handed to the others. Any other value with the axis is
    /// cheap or can't be queued, so each segment that needs it computes it again.
    bool isQueued(ValueId value) const {
        return time(value).isAlong() && !time(value).hasKeys() && time(value).origin == Origin::Data;
    }
    /// How many positions of `length` there are to each of `ticks`, if that is a whole number.
    std::optional<int64_t> perTick(const Size& length, const Size& ticks) const;

    const Model& model;
    const TimeProof& proof;
    const Compiler& compiler;

private:
    std::vector<ValueId> aliases_;
    std::vector<size_t> producers_;
    std::vector<bool> followsInputs_;
};

}  // namespace gyre::engine
