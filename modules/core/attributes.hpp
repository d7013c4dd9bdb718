#pragma once

#include <gyre/tensor.hpp>

#include "core/sizes.hpp"

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace gyre::engine {

/// A graph attribute: its position among the node's subgraphs, and how many values it takes and gives.
struct SubgraphRef {
    size_t index = 0;
    size_t inputCount = 0;
    size_t outputCount = 0;
};

using AttributeValue = std::variant<int64_t, float, std::string, Tensor, SubgraphRef, std::vector<int64_t>,
                                    std::vector<float>, std::vector<std::string>>;

struct Attribute {
    std::string name;
    AttributeValue value;
};

using Attributes = std::vector<Attribute>;

/// The attribute's value if it is there with that type, else null.
template <typename T>
const T* findAttribute(const Attributes& attributes, std::string_view name) {
    for (const Attribute& attribute : attributes) {
        if (attribute.name == name) return std::get_if<T>(&attribute.value);
    }
    return nullptr;
}

/// What a layer's constructor reads. An attribute of another type is a Model fault, and one that the constructor never
/// asks for is refused as unknown: so ask for each one that the node's opset has, and for no other.
class NodeReader {
public:
    /// `inputs` and `outputs` say which positions the node fills.
    NodeReader(const Attributes& attributes, int opset, std::vector<bool> inputs, std::vector<bool> outputs);

    int opset() const { return opset_; }
    size_t inputCount() const { return inputs_.size(); }
    size_t outputCount() const { return outputs_.size(); }
    bool hasInput(size_t index) const { return index < inputs_.size() && inputs_[index]; }
    bool hasOutput(size_t index) const { return index < outputs_.size() && outputs_[index]; }

    /// T is one of AttributeValue's types.
    template <typename T>
    std::optional<T> find(std::string_view name) {
        const AttributeValue* value = take(name, AttributeValue(std::in_place_type<T>).index());
        return value != nullptr ? std::optional<T>(*std::get_if<T>(value)) : std::nullopt;
    }
    template <typename T>
    T required(std::string_view name) {
        std::optional<T> value = find<T>(name);
        if (!value) failMissing(name);
        return *std::move(value);
    }

    int64_t integer(std::string_view name, int64_t fallback);
    float number(std::string_view name, float fallback);
    /// An integer that must be 0 or 1.
    bool flag(std::string_view name, bool fallback = false);
    std::string text(std::string_view name, std::string_view fallback);
    /// These three are empty by default.
    std::vector<int64_t> ints(std::string_view name);
    std::vector<float> numbers(std::string_view name);
    std::vector<std::string> texts(std::string_view name);

    /// A string that must be one of `names`, as the enumerator in that position. The first is the default.
    template <typename Enum>
    Enum choice(std::string_view name, std::initializer_list<std::string_view> names) {
        return static_cast<Enum>(choose(name, names));
    }

    /// Accepts an attribute that has no effect on inference.
    void ignore(std::string_view name);

    /// Refuses the attributes that nobody has asked for.
    void requireAllRead() const;

private:
    const AttributeValue* take(std::string_view name, size_t typeIndex);
    size_t choose(std::string_view name, std::initializer_list<std::string_view> names);
    [[noreturn]] static void failMissing(std::string_view name);

    const Attributes& attributes_;
    std::vector<bool> read_;
    int opset_;
    std::vector<bool> inputs_;
    std::vector<bool> outputs_;
};

}  // namespace gyre::engine
