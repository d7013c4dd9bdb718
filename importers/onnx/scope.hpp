#pragma once

#include "graph/graph.hpp"
#include "importer/opsets.hpp"

#include <map>
#include <string_view>
#include <unordered_map>

namespace gyre::engine {

struct Scope;

/// An attribute's value, and the scope in which it was written, where a graph finds its outer names.
struct BoundAttribute {
    const proto::AttributeProto* value = nullptr;
    const Scope* scope = nullptr;
};

/// The model's own graph or one call of a function: what its nodes and all their subgraphs share.
struct Body {
    const Opsets& opsets;
    /// Goes before the names of its nodes and values.
    std::string prefix{};
    /// The call's attributes, and the function's defaults for the rest.
    std::map<std::string_view, BoundAttribute> arguments{};
};

/// The names that one graph, or one call of a function, defines. They shadow those of the graphs around it.
struct Scope {
    std::optional<ValueId> find(std::string_view name) const {
        if (const auto found = values.find(name); found != values.end()) return found->second;
        return outer != nullptr ? outer->find(name) : std::nullopt;
    }

    void define(std::string_view name, ValueId value) {
        if (name.empty()) failModel("a value has no name");
        if (!values.emplace(name, value).second) failModel("'{}' is defined twice", name);
    }

    /// What the imported model calls a value that is defined here.
    std::string publicName(std::string_view name) const {
        const auto found = results.find(name);
        return found != results.end() ? found->second : body.prefix + std::string(name);
    }

    /// Follows a reference to the call's attribute. The value is null if the call has none.
    BoundAttribute bind(const proto::AttributeProto& attribute) const {
        if (attribute.ref_attr_name().empty()) return {&attribute, this};
        if (body.prefix.empty()) failModel("the attribute {} is a reference, but is in no function", attribute.name());
        const auto found = body.arguments.find(attribute.ref_attr_name());
        return found != body.arguments.end() ? found->second : BoundAttribute();
    }

    const Body& body;
    const Scope* outer = nullptr;
    /// An input that a call skips is kNoValue.
    std::unordered_map<std::string_view, ValueId> values{};
    /// A function's outputs take the names that the call gives them.
    std::map<std::string_view, std::string> results{};
};

}  // namespace gyre::engine
