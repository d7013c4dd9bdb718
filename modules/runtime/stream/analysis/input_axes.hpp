#pragma once

#include "graph/trace/tracer.hpp"

namespace gyre::engine {

/// A model without dead code, with what is known of its inputs.
struct TraceSubject {
    ModelFacts walk() const { return walkShapes(model, inputs, evaluate); }
    ValueId inputValue(size_t input) const { return model.graph.inputs[input].value; }
    std::vector<ValueId> inputValues(std::span<const size_t> positions) const;
    const std::string& inputName(size_t input) const { return model.values[inputValue(input)].name; }
    const std::string& outputName(size_t output) const { return model.values[model.graph.outputs[output].value].name; }

    const Model& model;
    NodeEvaluator evaluate;
    std::vector<ValueFacts> inputs;
};

/// An axis, or kNoPosition, for each of some inputs.
using AxisChoice = std::vector<size_t>;

/// The axes of some of a model's inputs, as the model declares them and as they are now. `k` counts these inputs.
class InputAxes {
public:
    /// More combinations than this would take too long to try.
    static constexpr size_t kMostChoices = 256;

    InputAxes(const TraceSubject& subject, std::span<const size_t> inputs) : subject_(subject), inputs_(inputs) {}

    size_t count() const { return inputs_.size(); }
    const Shape& shape(size_t k) const { return subject_.inputs[inputs_[k]].spec.shape; }
    const std::string& name(size_t k) const { return subject_.inputName(inputs_[k]); }
    std::vector<size_t> freeAxes(size_t k) const;

    /// The combinations of these candidates for each input in which axes of one name are chosen together. There are
    /// more than kMostChoices if the list is incomplete.
    std::vector<AxisChoice> choices(const std::vector<std::vector<size_t>>& candidates) const;
    /// The greatest common divisor of the sizes of the chosen axes.
    int64_t commonLength(const AxisChoice& choice) const;

    /// The subject with the size of each chosen axis divided by `from` and multiplied by `to`.
    TraceSubject resized(const AxisChoice& choice, int64_t from, int64_t to) const;
    /// What a trace starts from, where the chosen axes now have the length `length`. These inputs change with every
    /// chunk, whether or not they have the axis.
    std::vector<AxisFacts> traced(const AxisChoice& choice, int64_t length) const;

private:
    const Port& port(size_t k) const { return subject_.model.graph.inputs[inputs_[k]]; }
    bool agrees(size_t k, size_t axis, size_t other, size_t otherAxis) const;

    const TraceSubject& subject_;
    std::span<const size_t> inputs_;
};

/// Keeps the obstacle of the likeliest candidate, which is the first of those that got the furthest.
class LikeliestObstacle {
public:
    void add(const std::string& obstacle, size_t progress) {
        if (obstacle.empty() || (!text_.empty() && progress <= progress_)) return;
        text_ = obstacle;
        progress_ = progress;
    }
    const std::string& text() const { return text_; }

private:
    std::string text_;
    size_t progress_ = 0;
};

}  // namespace gyre::engine
