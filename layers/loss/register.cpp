#include "core/registry.hpp"
#include "layers/families.hpp"
#include "layers/loss/likelihood_loss.hpp"

namespace gyre::engine {

void registerLossLayers(Registry& registry) {
    using Scores = LikelihoodLossLayer::Scores;
    registry.add<LikelihoodLossLayer>(
        {.name = "NegativeLogLikelihoodLoss", .inputs = "input target weight?", .outputs = "loss", .since = 12},
        Scores::LogProbabilities);
    registry.add<LikelihoodLossLayer>({.name = "SoftmaxCrossEntropyLoss",
                                       .inputs = "scores labels weights?",
                                       .outputs = "output log_prob?",
                                       .since = 12},
                                      Scores::Logits);
}

}  // namespace gyre::engine
