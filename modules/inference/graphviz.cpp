#include "inference/graphviz.hpp"

#include "inference/ports.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

namespace gyre::engine {
namespace {

/// Longer lists and texts are cut, as Graphviz can't lay out a box of any size.
constexpr size_t kMostValuesShown = 8;
constexpr size_t kLongestLine = 200;

/// A DOT string that shows these lines as they are.
std::string quote(std::span<const std::string> lines) {
    std::string text;
    for (const std::string& line : lines) {
        if (&line != lines.data()) text += '\n';
        // Graphviz reads "&lt;" and the like as entities, even in a quoted string.
        for (const char byte : line.substr(0, kLongestLine)) text += byte == '&' ? "&amp;" : std::string(1, byte);
        if (line.size() > kLongestLine) text += "...";
    }
    // This escapes quotes, backslashes and line ends as DOT does, and spells out any byte that isn't printable UTF-8.
    return fmt::format("{:?}", text);
}

std::string quote(const std::string& line) { return quote({&line, 1}); }

struct AttributeText {
    std::string operator()(const Tensor& tensor) const { return toString(tensor); }
    std::string operator()(const SubgraphRef& /*graph*/) const { return "a graph"; }
    template <typename T>
    std::string operator()(const T& value) const {
        return fmt::to_string(value);
    }
    template <typename T>
    std::string operator()(const std::vector<T>& values) const {
        const auto shown = std::span(values).first(std::min(values.size(), kMostValuesShown));
        return fmt::format("[{}{}]", fmt::join(shown, ", "), shown.size() < values.size() ? " ..." : "");
    }
};

class DotWriter {
public:
    DotWriter(const Model& model, std::span<const LayerProfile> steps) : model_(model) {
        for (const LayerProfile& step : steps) steps_.emplace(step.name, &step);
    }

    std::string write() && {
        writeGraph(model_.graph);
        return fmt::format("digraph model {{\nnode [shape=box];\n{}{}}}\n", vertices_, edges_);
    }

private:
    void writeGraph(const Graph& graph) {
        for (const Port& input : graph.inputs) sources_[input.value] = addPort(input);
        for (const Node& node : graph.nodes) writeNode(node);
        for (const Port& output : graph.outputs) addEdge(output.value, addPort(output));
    }

    void writeNode(const Node& node) {
        const size_t vertex = addVertex(labelOf(node), "");
        for (const ValueId input : node.inputs) addEdge(input, vertex);
        for (const ValueId output : node.outputs) {
            if (output != kNoValue) sources_[output] = vertex;
        }
        for (const Attribute& attribute : node.attributes) {
            const auto* const body = std::get_if<SubgraphRef>(&attribute.value);
            if (body == nullptr) continue;
            vertices_ += fmt::format("subgraph cluster_{}_{} {{\nlabel={};\n", vertex, body->index,
                                     quote(fmt::format("{} of {}", attribute.name, node.name)));
            writeGraph(node.subgraphs[body->index]);
            vertices_ += "}\n";
        }
    }

    std::vector<std::string> labelOf(const Node& node) const {
        std::vector<std::string> lines{node.name, std::string(node.op->info.name)};
        for (const Attribute& attribute : node.attributes) {
            lines.push_back(fmt::format("{} = {}", attribute.name, std::visit(AttributeText(), attribute.value)));
        }
        for (const ValueId input : node.inputs) {
            if (input == kNoValue || !model_.values[input].constant) continue;
            const Value& value = model_.values[input];
            lines.push_back(fmt::format("{}: {}{}", value.name, value.constant->type(), value.constant->shape()));
        }
        if (const auto found = steps_.find(node.name); found != steps_.end()) {
            const LayerProfile& step = *found->second;
            lines.push_back(fmt::format("ran as {} on {}, giving {}", step.type, step.device, step.outputShape));
            if (!step.kernel.empty()) lines.push_back("kernel: " + step.kernel);
        }
        return lines;
    }

    size_t addPort(const Port& port) {
        const TensorInfo info = describePorts(model_, {&port, 1})[0];
        return addVertex({info.name, toString(info)}, ", shape=ellipse");
    }

    size_t addVertex(const std::vector<std::string>& label, std::string_view style) {
        vertices_ += fmt::format("n{} [label={}{}];\n", vertexCount_, quote(label), style);
        return vertexCount_++;
    }

    /// A constant has no vertex, and so no edge.
    void addEdge(ValueId value, size_t reader) {
        const auto source = sources_.find(value);
        if (source == sources_.end()) return;
        edges_ += fmt::format("n{} -> n{} [label={}];\n", source->second, reader, quote(model_.values[value].name));
    }

    const Model& model_;
    std::unordered_map<std::string_view, const LayerProfile*> steps_;
    /// The vertex that gives each value.
    std::unordered_map<ValueId, size_t> sources_;
    size_t vertexCount_ = 0;
    std::string vertices_;
    /// Written last, since an edge inside a cluster would pull both its ends into the cluster.
    std::string edges_;
};

}  // namespace

std::string toGraphviz(const Model& model, std::span<const LayerProfile> steps) {
    return DotWriter(model, steps).write();
}

}  // namespace gyre::engine
