#pragma once

#include "graph/rewriter.hpp"
#include "runtime/stream/pipeline/pipeline.hpp"
#include "runtime/stream/pipeline/traced_model.hpp"

#include <map>
#include <set>

namespace gyre::engine {

/// Which positions of a value a segment wants: those of its own ticks, or all that those may attend to.
enum class Role : uint8_t { Queries, Keys };

/// The graph of one segment, under construction. It has a numbering of its own, whose values are called local.
class SegmentGraph {
public:
    /// Gives the local value for one that comes from outside the segment, or kNoValue for one to compute here.
    using Importer = std::function<ValueId(SegmentGraph& graph, ValueId value, Role role)>;

    SegmentGraph(const TracedModel& traced, Importer importer) : traced_(traced), importer_(std::move(importer)) {}

    /// The local value for one of the model's, which this imports or computes if it hasn't yet.
    ValueId require(ValueId value, Role role = Role::Queries);
    void define(ValueId value, ValueId local) { locals_[keyOf(value, Role::Queries)] = local; }

    /// Computes a node whose work has no state and no padding.
    void compute(size_t index, Role role = Role::Queries);
    /// A copy of a node with local inputs and outputs, to change and then add. `data`, unless kNoValue, is input 0.
    Node copyNode(size_t index, Role role, ValueId data = kNoValue, const NodeEdit& edit = {});
    void add(Node node);
    /// Computes a Slice of the model with this range, in place of its own, along each of the axes of time.
    ValueId slice(size_t index, ValueId data, int64_t start, int64_t step);

    /// Adds a node with one output, under the name of the node that was copied last.
    ValueId add(NodeRecipe recipe);
    ValueId constant(const Tensor& tensor);
    ValueId integers(const std::vector<int64_t>& values) { return constant(Tensor({std::ssize(values)}, values)); }
    ValueId cast(ValueId local, DataType type) { return add({"Cast", {local}, {{"to", static_cast<int64_t>(type)}}}); }
    /// Like cast, but float16 is reached without rounding, as between the nodes of the whole model.
    ValueId castUnrounded(ValueId local, DataType type);
    /// A vector as a tensor of this rank that has its elements along one axis.
    ValueId alongAxis(ValueId vector, size_t axis, size_t rank);
    /// The indices of the positions that the segment's ticks stand for, in a value of this length.
    ValueId positions(Role role, const Size& length);

    ValueId addValue(std::string name) { return addValue(std::move(name), kNoValue); }
    ValueId addInput(SegmentInput input, std::string name);
    /// Tells the passes the type and shape of an input. A size of -1 is free.
    void declareInput(size_t input, DataType type, const Shape& shape);
    void addOutput(SegmentOutput output, ValueId local);
    /// The program that gives these local values.
    std::shared_ptr<const Program> compile(std::span<const ValueId> outputs, const DisabledPasses& disabled) const;
    /// Completes `segment`.
    Segment finish(const DisabledPasses& disabled) &&;

    Segment segment;
    /// The local result of the segment's attention, if it has one in float32 or float16.
    ValueId attended = kNoValue;

private:
    using Use = std::pair<ValueId, Role>;

    Use keyOf(ValueId value, Role role) const;
    ValueId addValue(std::string name, ValueId original);
    ValueId addCopyOf(ValueId value);
    ValueId findOrImport(const Use& use);
    std::vector<Use> operandsOf(size_t index, Role role) const;
    Role roleOfInput(size_t index, size_t input, Role role) const;
    ValueId inputFor(size_t index, size_t input, Role role);
    ValueId sizesFor(size_t index, size_t input, Role role);
    ValueId markDequantized(ValueId value, ValueId local);
    void renumber(Graph& body, std::map<ValueId, ValueId>& inner);

    ValueId count(size_t index, Role role);
    ValueId table(size_t index, Role role);
    ValueId triangle(size_t index);
    void lookUp(size_t index, Role role);
    void padKeys();

    const TracedModel& traced_;
    Importer importer_;
    Model model_;
    std::vector<ValueId> originals_;
    std::vector<ValueId> outputs_;
    std::map<Use, ValueId> locals_;
    /// The local values that a DequantizeLinear gives.
    std::set<ValueId> dequantized_;
    std::map<std::pair<Role, int64_t>, ValueId> positions_;
    std::string nodeName_ = "stream";
};

/// The input that gives each tick `rows` rows of its own or, for keys, all the rows up to its own.
SegmentInput rowsInput(SegmentInput::Kind kind, size_t queue, Role role, int64_t rows);

}  // namespace gyre::engine
