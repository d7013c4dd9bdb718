#pragma once

#include "importer/model_file.hpp"

#include <string_view>
#include <unordered_map>
#include <vector>

namespace gyre::engine {

/// Its own name, or else that of its first output.
std::string_view nameOf(const proto::NodeProto& node);

/// As in "GRU 'encoder/gru_1'".
std::string describe(const proto::NodeProto& node);

/// Orders nodes so that each comes after the sources of what it and its subgraphs read, in linear time.
class NodeSorter {
public:
    /// Nodes that are in order already keep it. A cycle is a Model fault; names that no node gives are passed over.
    std::vector<const proto::NodeProto*> sort(const Repeated<proto::NodeProto>& nodes);

private:
    using Names = std::vector<std::string_view>;

    void appendReads(const proto::NodeProto& node, Names& names);
    /// What a subgraph reads from the graphs around it.
    const Names& outerNames(const proto::GraphProto& graph);

    std::unordered_map<const proto::GraphProto*, Names> outerNames_;
};

}  // namespace gyre::engine
