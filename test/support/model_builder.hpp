#pragma once

// Writes ONNX files, so that tests go through the importer and the public API.

#include <gyre/tensor.hpp>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace gyre {
class Net;
}

namespace gyre::test {

class ModelBuilder;

/// As in {"axis", 1}, {"epsilon", 1e-3}, {"mode", "edge"} or {"pads", Ints{1, 1}}.
class Attribute {
public:
    Attribute(const std::string& name, int value) : Attribute(name, int64_t{value}) {}
    Attribute(const std::string& name, int64_t value);
    Attribute(const std::string& name, double value);
    Attribute(const std::string& name, const std::string& value);
    Attribute(const std::string& name, const Tensor& value);
    Attribute(const std::string& name, const ModelBuilder& graph);
    Attribute(const std::string& name, const std::vector<int64_t>& values);
    Attribute(const std::string& name, const std::vector<float>& values);
    Attribute(const std::string& name, const std::vector<std::string>& values);

    /// An attribute of a function's node that takes the value of the call's attribute `source`.
    static Attribute reference(const std::string& name, const std::string& source);

    const std::string& bytes() const { return bytes_; }

private:
    Attribute() = default;

    std::string bytes_;
};

using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;
using Attributes = std::vector<Attribute>;

/// A graph, used as a model or as a subgraph. An operator outside the default domain is written "ai.gyre::LSTM".
class ModelBuilder {
public:
    explicit ModelBuilder(int opset = 17) : opset_(opset) {}

    /// A size of -1 is free, and no shape leaves the rank free. Each of these returns the new value's name.
    std::string input(const std::string& name, DataType type = DataType::Float32,
                      const std::optional<Shape>& shape = {});
    std::string constant(const Tensor& value, const std::string& name = "");
    std::string node(const std::string& op, const Names& inputs, const Attributes& attributes = {});
    Names nodeWithOutputs(size_t count, const std::string& op, const Names& inputs, const Attributes& attributes = {});
    /// With the outputs' names given; "" skips a position.
    void namedNode(const std::string& name, const std::string& op, const Names& inputs, const Names& outputs,
                   const Attributes& attributes = {});
    void output(const std::string& name, DataType type = DataType::Undefined, const std::optional<Shape>& shape = {});

    /// Fields that the builder has no call for, already encoded (see wire.hpp).
    void appendToGraph(const std::string& fields) { graph_ += fields; }
    void appendToModel(const std::string& fields) { model_ += fields; }

    std::string graphBytes() const { return graph_; }
    std::string bytes() const;
    Net load() const;

    /// Loads the model, and returns all its outputs for these inputs, given in order.
    std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;

private:
    int opset_;
    std::string graph_;
    std::string model_;
    std::map<std::string, int> domains_;
};

/// All the outputs for these inputs, given in order.
std::vector<Tensor> run(Net& net, const std::vector<Tensor>& inputs);

/// A model of one node, whose inputs have free shapes. A default Tensor skips an input's position.
struct NodeCase {
    std::string op;
    std::vector<Tensor> inputs;
    Attributes attributes{};
    int opset = 17;
    size_t outputs = 1;
    /// Inputs from this position on are constants of the model; the earlier ones arrive at run time.
    size_t constantsFrom = 1;
    int threads = 1;
};

std::vector<Tensor> runNode(const NodeCase& node);

/// The first output of runNode.
Tensor runOperator(const std::string& op, const std::vector<Tensor>& inputs, const Attributes& attributes = {},
                   int opset = 17);

}  // namespace gyre::test
