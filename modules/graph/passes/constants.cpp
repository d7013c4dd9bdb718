// A node whose inputs are all constants is run once, and its outputs become constants. That lets later layers pack
// weights that the model casts, dequantises or transposes. One whose result is far larger than its inputs, such as an
// Expand, is left alone; so is one that fails, to be reported with its inputs if a run ever reaches it.

#include "graph/passes.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Widening int8 to float32 gives four times the bytes, and the work may need as much again.
constexpr size_t kMostGrowth = 8;
constexpr size_t kFreeBytesOfNode = size_t{1} << 20;
constexpr size_t kFreeBytesOfModel = size_t{32} << 20;

size_t bytesOf(const WeightPtr& weight) {
    return weight ? static_cast<size_t>(weight->shape().total()) * sizeOf(weight->type()) : 0;
}

class ConstantFolder {
public:
    ConstantFolder(Model& model, const PassContext& context, std::string_view keptType)
        : model_(model), context_(context), keptType_(keptType) {
        for (const Value& value : model.values) allowance_ += kMostGrowth * bytesOf(value.constant);
    }

    void fold(Graph& graph) {
        for (Node& node : graph.nodes) {
            for (Graph& subgraph : node.subgraphs) fold(subgraph);
            if (node.subgraphs.empty() && !node.op->info.isRandom && !node.is(keptType_) && tryToFold(node))
                node.op = nullptr;
        }
        std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
    }

private:
    bool tryToFold(const Node& node) {
        size_t inputBytes = 0;
        for (const ValueId input : node.inputs) {
            if (input == kNoValue) continue;
            if (!model_.values[input].constant) return false;
            inputBytes += bytesOf(model_.values[input].constant);
        }
        if (allowance_ == 0) return false;
        std::vector<WeightPtr> results;
        try {
            results = context_.fold(node, std::min(allowance_, kFreeBytesOfNode + kMostGrowth * inputBytes));
        } catch (...) {
            caughtFault();
            return false;
        }
        for (size_t k = 0; k < results.size(); ++k) {
            allowance_ -= std::min(allowance_, bytesOf(results[k]));
            if (results[k]) model_.values[node.outputs[k]].constant = results[k];
        }
        return true;
    }

    Model& model_;
    const PassContext& context_;
    std::string_view keptType_;
    size_t allowance_ = kFreeBytesOfModel;
};

}  // namespace

void foldConstants(Model& model, const PassContext& context) { foldConstantsBut(model, context, {}); }

void foldConstantsBut(Model& model, const PassContext& context, std::string_view keptType) {
    ConstantFolder(model, context, keptType).fold(model.graph);
}

}  // namespace gyre::engine
