#pragma once

// What the recurrent adapters share.

#include "dnn/adapters/layer_adapter.hpp"

#include <string>

namespace gyre {

/// The parameters bidirectional, reverse and layout.
struct Traversal {
    explicit Traversal(ParamReader& params);

    /// As attributes of the ai.gyre domain.
    engine::Attributes attributes() const;

    int64_t directions = 1;
    bool reverses = false;
    bool isBatchFirst = false;
};

/// Checks that the axes of X from `firstFeatureAxis` on hold `features` values, and gives it three axes: with only one
/// before the features, there is a single step.
ValueId asSequence(GraphBuilder& graph, ValueId x, int64_t features, size_t firstFeatureAxis = 2);

/// The state [directions, batch, hidden] from an input, whose first two axes may be merged, or else from `blob`.
ValueId initialState(GraphBuilder& graph, const std::vector<ValueId>& inputs, size_t position, const std::string& name,
                     int64_t directions, int64_t hidden, const Tensor& blob = {});

void checkHiddenSize(std::optional<int64_t> stated, int64_t hidden);

/// The position of a one-letter name among `letters`, ignoring case, or -1.
int letterToIndex(const std::string& name, std::string_view letters);

}  // namespace gyre
