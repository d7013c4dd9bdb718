// Network::setInputShape. The passes take a model's declared shapes as facts, so a new shape makes a new model, which
// keeps no declaration that was derived from the old shape.

#include "inference/conform_input.hpp"
#include "inference/network.hpp"
#include "inference/ports.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// The inputs of a Loop's body begin with the trip's number and the condition, whose shapes the Loop itself decides.
constexpr size_t kLoopControlInputs = 2;

/// Leaves only the ranks of a graph's outputs, and nothing of the shapes that enter its subgraphs.
void forgetDerivedShapes(Graph& graph) {
    for (Port& output : graph.outputs) {
        if (output.shape) std::ranges::fill(*output.shape, -1);
    }
    for (Node& node : graph.nodes) {
        for (Graph& body : node.subgraphs) {
            for (size_t k = node.is("Loop") ? kLoopControlInputs : 0; k < body.inputs.size(); ++k) {
                body.inputs[k] = {body.inputs[k].value, body.inputs[k].type};
            }
            forgetDerivedShapes(body);
        }
    }
}

void checkNewShape(const Shape& shape, const TensorInfo& input) {
    if (std::ranges::any_of(shape, [](int64_t size) { return size < -1; })) {
        failInput("the input '{}' can't have the shape {}: a size is 0 or more, or -1 if it is free", input.name,
                  shape);
    }
    if (input.shape && input.shape->size() != shape.size()) {
        failInput("the input '{}' is {}, so it can't have the shape {}: its rank must stay {}", input.name,
                  toString(input), shape, input.shape->size());
    }
}

}  // namespace

void Network::setInputShape(const std::string& name, const Shape& shape) {
    const Claim use = claim();
    const Lock held = lock();
    const std::optional<size_t> optional = findOptionalInput(name);
    const size_t number = optional ? *optional : findInput(name, inputs_, optionalInputs_);
    TensorInfo& input = (optional ? optionalInputs_ : inputs_)[number];
    checkNewShape(shape, input);
    if (input.shape == shape) return;

    (optional ? optionalShapes_ : inputShapes_)[number] = shape;
    Port described{.axisNames = input.axisNames};
    declareShape(described, shape);
    input.shape = shape;
    input.axisNames = described.axisNames;
    if (optional) declareShape(optionalPorts_[number], shape);
    if (compiler_) replaceModel(compiler_->model());

    const auto overriddenAt = static_cast<size_t>(std::ranges::find(overridden_, number) - overridden_.begin());
    const size_t index = optional ? inputs_.size() + overriddenAt : number;
    if (index >= inputViews().size() || fits(inputViews_[index].shape, shape)) return;
    inputViews_[index] = {};
    inputTensors_[index] = {};
    loans_.erase(index);
}

void Network::declareInputShapes(Model& model) const {
    if (inputShapes_.empty() && optionalShapes_.empty()) return;
    for (const auto& [index, shape] : inputShapes_) {
        // An input that an edit has added reaches the model only with that edit.
        if (index < model.graph.inputs.size()) declareShape(model.graph.inputs[index], shape);
    }
    forgetDerivedShapes(model.graph);
}

void Network::rethrowWithInputShapes() const {
    if (inputShapes_.empty() && optionalShapes_.empty()) throw;
    const CaughtFault caught = caughtFault();
    if (caught.fault != Fault::Model) fail(caught.fault, caught.message);
    std::string changes;
    const auto describeChange = [&](const TensorInfo& input) {
        changes += fmt::format("{}'{}' {}", changes.empty() ? "" : ", ", input.name, toString(input));
    };
    for (const auto& entry : inputShapes_) describeChange(inputs_[entry.first]);
    for (const auto& entry : optionalShapes_) describeChange(optionalInputs_[entry.first]);
    failInput("{}\n  setInputShape made {}, and the graph may work only for the sizes that it was exported with",
              caught.message, changes);
}

}  // namespace gyre::engine
