#include "importer/functions.hpp"

#include "graph/graph.hpp"

namespace gyre::engine {

FunctionTable::FunctionTable(const ModelFile& file, const Opsets& modelOpsets) : tables_(file.tables) {
    for (const proto::FunctionProto& definition : file.model.functions()) {
        Function function{definition, Opsets(definition.opset_import(), &modelOpsets), {}};
        for (const std::string& name : definition.attribute()) function.attributes[name] = nullptr;
        if (const auto defaults = tables_.defaults.find(&definition); defaults != tables_.defaults.end()) {
            for (const proto::AttributeProto& value : defaults->second) function.attributes[value.name()] = &value;
        }
        const Key key(canonicalDomain(definition.domain()), definition.name(), overloadOf(&definition));
        if (!functions_.emplace(key, std::move(function)).second) {
            failModel("the function '{}' of the domain '{}' is defined twice", definition.name(), definition.domain());
        }
    }
}

const Function* FunctionTable::find(const proto::NodeProto& node) const {
    if (functions_.empty()) return nullptr;
    const auto found = functions_.find(Key(canonicalDomain(node.domain()), node.op_type(), overloadOf(&node)));
    return found != functions_.end() ? &found->second : nullptr;
}

void FunctionTable::checkExpansion(const proto::GraphProto& graph) const {
    Counts counts;
    if (!functions_.empty()) countNodes(graph.node(), 0, counts);
}

std::string_view FunctionTable::overloadOf(const void* message) const {
    const auto found = tables_.overloads.find(message);
    return found != tables_.overloads.end() ? std::string_view(found->second) : std::string_view();
}

size_t FunctionTable::countNodes(const Repeated<proto::NodeProto>& nodes, size_t callDepth, Counts& counts) const {
    if (callDepth > kMaxCallDepth) failCallsTooDeep();
    size_t count = 0;
    for (const proto::NodeProto& node : nodes) {
        ++count;
        for (const proto::AttributeProto& attribute : node.attribute()) {
            if (attribute.has_g()) count += countNodes(attribute.g().node(), callDepth, counts);
        }
        if (const Function* function = find(node)) {
            const auto [entry, isNew] = counts.try_emplace(function);
            if (isNew) entry->second = countNodes(function->definition.node(), callDepth + 1, counts);
            if (!entry->second) failModel("the function '{}' is recursive: it calls itself", node.op_type());
            count += *entry->second;
        }
        if (count > kMaxNodes) failUnsupported("functions that expand to {}", tooManyNodes());
    }
    return count;
}

void failCallsTooDeep() { failUnsupported("calls of functions nested deeper than the limit of {}", kMaxCallDepth); }

}  // namespace gyre::engine
