#pragma once

// Operators that have no layer of their own, because other operators say the same. The importer writes those instead.

#include "importer/translate/expansion.hpp"

#include <span>

namespace gyre::engine {

/// Checks a node's inputs and outputs against its operator's signature, and gives the reader of its attributes.
NodeReader checkedReader(const Node& node);

/// What the translator of one node works with. An attribute that it doesn't ask `attributes` for is refused.
class Translation : public Expansion {
public:
    /// `scalarType` is float64 if the node's first input is, and otherwise float32.
    Translation(const ImportContext& context, const Node& source, DataType scalarType)
        : Expansion(context, source.name),
          attributes(checkedReader(source)),
          source_(source),
          scalarType_(scalarType) {}

    /// kNoValue where the node has none.
    ValueId input(size_t index) const { return source_.input(index); }
    bool has(size_t index) const { return input(index) != kNoValue; }
    bool wants(size_t output) const { return attributes.hasOutput(output); }
    void give(size_t output, ValueId value) { bind(wants(output) ? source_.outputs[output] : kNoValue, value); }

    /// Constants for arithmetic with the node's first input. They stay float32 beside float16, as layers compute in
    /// that.
    ValueId numbers(const Shape& shape, const std::vector<float>& values) {
        return constant(Tensor(shape, values).convertedTo(scalarType_));
    }
    ValueId number(float value) { return numbers({}, {value}); }
    /// Adds nothing for a factor of 1.
    ValueId times(ValueId value, float factor) { return factor == 1 ? value : add({"Mul", {value, number(factor)}}); }

    /// Those of these attributes that the node has, for another operator to read and check.
    Attributes forwarded(std::initializer_list<std::string_view> names);

    NodeReader attributes;

private:
    const Node& source_;
    DataType scalarType_;
};

struct TranslatedOperator {
    /// It has no `create`.
    Operator op;
    /// Null for the operators on sequences and optionals, which lowerSequences takes once the whole graph is there.
    void (*translate)(Translation&) = nullptr;
};

std::span<const TranslatedOperator> translatedOperators();
/// Null if there is none. The default domain is "".
const TranslatedOperator* findTranslated(std::string_view domain, std::string_view name, int opset);

/// The parts of that list.
void listAttentionOperators(std::vector<TranslatedOperator>& list);
void listFusedOperators(std::vector<TranslatedOperator>& list);
void listSequenceOperators(std::vector<TranslatedOperator>& list);

}  // namespace gyre::engine
