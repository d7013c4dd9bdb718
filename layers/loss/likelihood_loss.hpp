#pragma once

#include "core/attributes.hpp"
#include "core/layer.hpp"

namespace gyre::engine {

/// loss = -weight[label] * log-probability[label] for scores [batch, classes, ...] and labels [batch, ...], as it is,
/// summed, or over the sum of the weights. A label equal to ignore_index counts for nothing.
class LikelihoodLossLayer final : public Layer {
public:
    /// Logits first go through LogSoftmax, whose result is the second output.
    enum class Scores { LogProbabilities, Logits };

    LikelihoodLossLayer(NodeReader& node, Scores scores);

    MemoryShapes getMemoryShapes(const Inputs& in) const override;
    void forward(const ForwardArgs& args) override;

private:
    enum Input { X, Labels, Weights };
    enum Output { Loss, LogProbabilities };
    enum class Reduction { Mean, Sum, None };

    template <typename T>
    void compute(const ForwardArgs& args) const;

    Scores scores_;
    Reduction reduction_;
    std::optional<int64_t> ignored_;
};

}  // namespace gyre::engine
