#pragma once

#include "importer/opsets.hpp"

#include <map>
#include <string_view>
#include <tuple>

namespace gyre::engine {

/// How deep calls of functions may nest. Importing recurses once for each.
inline constexpr size_t kMaxCallDepth = 64;

struct Function {
    const proto::FunctionProto& definition;
    Opsets opsets;
    /// Every attribute that it declares, with its default or null.
    std::map<std::string_view, const proto::AttributeProto*> attributes;
};

/// A model's own functions.
class FunctionTable {
public:
    FunctionTable(const ModelFile& file, const Opsets& modelOpsets);

    /// Null unless the node calls one of them.
    const Function* find(const proto::NodeProto& node) const;

    /// Refuses recursion, and calls that would expand past the limits, without expanding them.
    void checkExpansion(const proto::GraphProto& graph) const;

private:
    using Key = std::tuple<std::string_view, std::string_view, std::string_view>;
    /// The nodes that a call becomes; absent while they are being counted.
    using Counts = std::map<const Function*, std::optional<size_t>>;

    std::string_view overloadOf(const void* message) const;
    size_t countNodes(const Repeated<proto::NodeProto>& nodes, size_t callDepth, Counts& counts) const;

    const SideTables& tables_;
    std::map<Key, Function> functions_;
};

[[noreturn]] void failCallsTooDeep();

}  // namespace gyre::engine
