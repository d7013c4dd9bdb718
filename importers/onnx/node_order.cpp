#include "importer/node_order.hpp"

#include <unordered_set>

namespace gyre::engine {

std::string_view nameOf(const proto::NodeProto& node) {
    if (!node.name().empty()) return node.name();
    for (const std::string& output : node.output()) {
        if (!output.empty()) return output;
    }
    return "unnamed";
}

std::string describe(const proto::NodeProto& node) { return fmt::format("{} '{}'", node.op_type(), nameOf(node)); }

std::vector<const proto::NodeProto*> NodeSorter::sort(const Repeated<proto::NodeProto>& nodes) {
    std::unordered_map<std::string_view, int> producers(nodes.size());
    for (int index = 0; index < nodes.size(); ++index) {
        for (const std::string& output : nodes[index].output()) {
            if (!output.empty()) producers.emplace(output, index);
        }
    }

    // A depth-first search with its own stack. `pending` holds the names that the nodes on the path have yet to visit.
    enum class State : uint8_t { New, OnPath, Placed };
    struct Step {
        int node;
        size_t pendingFrom;
    };
    std::vector<State> states(nodes.size(), State::New);
    std::vector<Step> path;
    Names pending;
    const auto enter = [&](int node) {
        states[node] = State::OnPath;
        path.push_back({node, pending.size()});
        appendReads(nodes[node], pending);
    };

    std::vector<const proto::NodeProto*> order;
    order.reserve(nodes.size());
    for (int root = 0; root < nodes.size(); ++root) {
        if (states[root] == State::New) enter(root);
        while (!path.empty()) {
            const Step step = path.back();
            if (pending.size() == step.pendingFrom) {
                states[step.node] = State::Placed;
                order.push_back(&nodes[step.node]);
                path.pop_back();
                continue;
            }
            const auto producer = producers.find(pending.back());
            pending.pop_back();
            if (producer == producers.end()) continue;
            if (states[producer->second] == State::OnPath) {
                failModel("{}: the graph has a cycle: this node reads '{}', which depends on its own result",
                          describe(nodes[step.node]), producer->first);
            }
            if (states[producer->second] == State::New) enter(producer->second);
        }
    }
    return order;
}

void NodeSorter::appendReads(const proto::NodeProto& node, Names& names) {
    names.insert(names.end(), node.input().rbegin(), node.input().rend());
    for (const proto::AttributeProto& attribute : node.attribute()) {
        if (!attribute.has_g()) continue;
        const Names& outer = outerNames(attribute.g());
        names.insert(names.end(), outer.begin(), outer.end());
    }
}

const NodeSorter::Names& NodeSorter::outerNames(const proto::GraphProto& graph) {
    if (const auto known = outerNames_.find(&graph); known != outerNames_.end()) return known->second;
    std::unordered_set<std::string_view> seen;
    Names reads;
    for (const auto& input : graph.input()) seen.insert(input.name());
    for (const auto& tensor : graph.initializer()) seen.insert(tensor.name());
    for (const auto& sparse : graph.sparse_initializer()) seen.insert(sparse.values().name());
    for (const auto& node : graph.node()) {
        seen.insert(node.output().begin(), node.output().end());
        appendReads(node, reads);
    }
    for (const auto& output : graph.output()) reads.push_back(output.name());
    std::erase_if(reads, [&](std::string_view name) { return !seen.insert(name).second; });
    return outerNames_[&graph] = std::move(reads);
}

}  // namespace gyre::engine
