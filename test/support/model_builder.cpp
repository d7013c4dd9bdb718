#include "support/model_builder.hpp"

#include <gyre/net.hpp>

#include "support/files.hpp"
#include "support/fuzz_seed.hpp"
#include "support/threads.hpp"
#include "support/wire.hpp"

#include <atomic>
#include <cstdlib>
#include <stdexcept>

namespace gyre::test {
namespace {

enum class AttributeType { Float = 1, Int, String, Tensor, Graph, Floats, Ints, Strings };

std::string attributeHeader(const std::string& name, AttributeType type) {
    return wire::bytes(1, name) + wire::integer(20, static_cast<int>(type));
}

/// Numbered across all builders, so that no name in a subgraph shadows one around it.
std::string freshName(const std::string& stem) {
    static std::atomic<int> count = 0;
    return stem + "_" + std::to_string(count++);
}

std::string withoutDomain(const std::string& op) {
    const size_t separator = op.find("::");
    return separator == std::string::npos ? op : op.substr(separator + 2);
}

void saveFuzzSeed(std::string model, const std::vector<Tensor>& inputs) {
    const char* folder = std::getenv(kFuzzSeedFolderVariable);
    if (folder == nullptr) return;
    for (const Tensor& input : inputs) model += wire::bytes(kFuzzInputField, wire::tensor(input));
    if (model.size() > kMaxFuzzSeedBytes) return;
    writeFile(std::string(folder) + "/" + std::to_string(std::hash<std::string>()(model)), model);
}

Net netOf(const std::string& model) {
    Net net = readNetFromONNX(model.data(), model.size());
    if (const int threads = testThreads(0); threads != 0) net.setNumThreads(threads);
    return net;
}

}  // namespace

Attribute::Attribute(const std::string& name, int64_t value)
    : bytes_(attributeHeader(name, AttributeType::Int) + wire::integer(3, value)) {}

Attribute::Attribute(const std::string& name, double value)
    : bytes_(attributeHeader(name, AttributeType::Float) + wire::real(2, static_cast<float>(value))) {}

Attribute::Attribute(const std::string& name, const std::string& value)
    : bytes_(attributeHeader(name, AttributeType::String) + wire::bytes(4, value)) {}

Attribute::Attribute(const std::string& name, const Tensor& value)
    : bytes_(attributeHeader(name, AttributeType::Tensor) + wire::bytes(5, wire::tensor(value))) {}

Attribute::Attribute(const std::string& name, const ModelBuilder& graph)
    : bytes_(attributeHeader(name, AttributeType::Graph) + wire::bytes(6, graph.graphBytes())) {}

Attribute::Attribute(const std::string& name, const std::vector<int64_t>& values)
    : bytes_(attributeHeader(name, AttributeType::Ints)) {
    for (const int64_t value : values) bytes_ += wire::integer(8, value);
}

Attribute::Attribute(const std::string& name, const std::vector<float>& values)
    : bytes_(attributeHeader(name, AttributeType::Floats)) {
    for (const float value : values) bytes_ += wire::real(7, value);
}

Attribute::Attribute(const std::string& name, const std::vector<std::string>& values)
    : bytes_(attributeHeader(name, AttributeType::Strings)) {
    for (const std::string& value : values) bytes_ += wire::bytes(9, value);
}

Attribute Attribute::reference(const std::string& name, const std::string& source) {
    Attribute attribute;
    attribute.bytes_ = wire::bytes(1, name) + wire::bytes(21, source);
    return attribute;
}

std::string ModelBuilder::input(const std::string& name, DataType type, const std::optional<Shape>& shape) {
    graph_ += wire::bytes(11, wire::valueInfo(name, type, shape));
    return name;
}

std::string ModelBuilder::constant(const Tensor& value, const std::string& name) {
    std::string chosen = name.empty() ? freshName("constant") : name;
    graph_ += wire::bytes(5, wire::tensor(value, chosen));
    return chosen;
}

std::string ModelBuilder::node(const std::string& op, const Names& inputs, const Attributes& attributes) {
    return nodeWithOutputs(1, op, inputs, attributes)[0];
}

Names ModelBuilder::nodeWithOutputs(size_t count, const std::string& op, const Names& inputs,
                                    const Attributes& attributes) {
    Names outputs(count);
    for (std::string& name : outputs) name = freshName(withoutDomain(op));
    namedNode("", op, inputs, outputs, attributes);
    return outputs;
}

void ModelBuilder::namedNode(const std::string& name, const std::string& op, const Names& inputs, const Names& outputs,
                             const Attributes& attributes) {
    std::string encoded;
    for (const std::string& value : inputs) encoded += wire::bytes(1, value);
    for (const std::string& value : outputs) encoded += wire::bytes(2, value);
    if (!name.empty()) encoded += wire::bytes(3, name);
    encoded += wire::bytes(4, withoutDomain(op));
    for (const Attribute& attribute : attributes) encoded += wire::bytes(5, attribute.bytes());
    if (const size_t separator = op.find("::"); separator != std::string::npos) {
        encoded += wire::bytes(7, op.substr(0, separator));
        domains_.emplace(op.substr(0, separator), 1);
    }
    graph_ += wire::bytes(1, encoded);
}

void ModelBuilder::output(const std::string& name, DataType type, const std::optional<Shape>& shape) {
    graph_ += wire::bytes(12, wire::valueInfo(name, type, shape));
}

std::string ModelBuilder::bytes() const {
    // Subgraphs arrive already encoded, so the domains that they may use are always imported.
    std::map<std::string, int> domains = {{"", opset_}, {"ai.gyre", 1}, {"com.microsoft", 1}};
    domains.insert(domains_.begin(), domains_.end());
    std::string encoded = wire::integer(1, 8) + wire::bytes(7, graph_);
    for (const auto& [domain, version] : domains) encoded += wire::bytes(8, wire::opset(domain, version));
    return encoded + model_;
}

Net ModelBuilder::load() const {
    const std::string model = bytes();
    saveFuzzSeed(model, {});
    return netOf(model);
}

std::vector<Tensor> ModelBuilder::run(const std::vector<Tensor>& inputs) const {
    const std::string model = bytes();
    saveFuzzSeed(model, inputs);
    Net net = netOf(model);
    return test::run(net, inputs);
}

std::vector<Tensor> run(Net& net, const std::vector<Tensor>& inputs) {
    if (inputs.size() > net.inputs().size()) throw std::logic_error("the test gives more inputs than the model has");
    for (size_t k = 0; k < inputs.size(); ++k) net.setInput(inputs[k], net.inputs()[k].name);
    std::vector<Tensor> outputs;
    net.forward(outputs);
    return outputs;
}

std::vector<Tensor> runNode(const NodeCase& node) {
    ModelBuilder builder(node.opset);
    Names names;
    std::vector<Tensor> fed;
    for (const Tensor& tensor : node.inputs) {
        const std::string name = "input_" + std::to_string(names.size());
        if (tensor.type() == DataType::Undefined) {
            names.emplace_back();
        } else if (names.size() >= node.constantsFrom) {
            names.push_back(builder.constant(tensor, name));
        } else {
            names.push_back(builder.input(name, tensor.type()));
            fed.push_back(tensor);
        }
    }
    Names outputs(node.outputs);
    for (size_t k = 0; k < outputs.size(); ++k) builder.output(outputs[k] = "output_" + std::to_string(k));
    builder.namedNode("node", node.op, names, outputs, node.attributes);

    const std::string model = builder.bytes();
    saveFuzzSeed(model, fed);
    Net net = netOf(model);
    net.setNumThreads(testThreads(node.threads));
    return run(net, fed);
}

Tensor runOperator(const std::string& op, const std::vector<Tensor>& inputs, const Attributes& attributes, int opset) {
    return runNode({.op = op, .inputs = inputs, .attributes = attributes, .opset = opset})[0];
}

}  // namespace gyre::test
