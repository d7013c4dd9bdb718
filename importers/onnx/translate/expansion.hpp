#pragma once

#include "graph/rewriter.hpp"

#include <set>

namespace gyre::engine {

/// The model that is being imported.
struct ImportContext {
    /// The constant, or null if the value is none. The caller may build on its elements: if the constant is the default
    /// of an input, then that input can no longer be set.
    WeightPtr fixedConstant(ValueId value) const;

    Model& model;
    const Registry& registry;
    /// The initializers that callers may set as inputs.
    std::set<ValueId>& settable;
};

/// The nodes that stand for one node of the file. The one that gives the first result takes that node's name, and the
/// others are named "name/Operator", so that errors and profiles point at the file's node.
class Expansion {
public:
    Expansion(const ImportContext& context, std::string name) : context_(context), name_(std::move(name)) {}

    ValueId add(NodeRecipe recipe) { return add(std::move(recipe), 1)[0]; }
    std::vector<ValueId> add(NodeRecipe recipe, size_t outputCount);
    /// The same for an operator of the internal domain.
    ValueId addInternal(NodeRecipe recipe) { return addInternal(std::move(recipe), 1)[0]; }
    std::vector<ValueId> addInternal(NodeRecipe recipe, size_t outputCount);

    using Branch = FunctionRef<std::vector<ValueId>()>;
    /// Adds an If, whose branches are the nodes that the two functions add. A condition on shapes costs a run nothing.
    std::vector<ValueId> addIf(ValueId condition, Branch whenTrue, Branch whenFalse);

    ValueId constant(const Tensor& tensor);
    ValueId integer(int64_t value) { return constant(Tensor(Shape(), std::vector{value})); }
    ValueId ints(const std::vector<int64_t>& values) { return constant(Tensor({std::ssize(values)}, values)); }

    /// These two give int64 scalars.
    ValueId rankOf(ValueId value) { return add({"Size", {add({"Shape", {value}})}}); }
    ValueId sizeOfAxis(ValueId value, int64_t axis) {
        return add({"Gather", {add({"Shape", {value}}), integer(axis)}});
    }
    /// Adds nothing if `right` is kNoValue.
    ValueId plus(ValueId left, ValueId right) { return right == kNoValue ? left : add({"Add", {left, right}}); }
    ValueId moveAxis(ValueId value, int64_t source, int64_t target);

    /// Makes `result`, a value that the model has already, hold `value`. Does nothing if `result` is kNoValue.
    void bind(ValueId result, ValueId value);

    /// Moves the nodes to the end of `graph`.
    void appendTo(Graph& graph);

    const ImportContext& context() const { return context_; }

private:
    std::vector<ValueId> newValues(std::string_view type, size_t count);

    const ImportContext& context_;
    std::string name_;
    Graph graph_;
    /// Each result, and the value that it is to hold.
    std::vector<std::pair<ValueId, ValueId>> results_;
};

}  // namespace gyre::engine
