#pragma once

// Random recurrent nodes, and models of them.

#include "reference/recurrent.hpp"
#include "support/model_builder.hpp"

namespace gyre::test {

using reference::RecurrentNode;

inline const Names kRecurrentOperators{"LSTM", "GRU", "RNN", "ai.gyre::LSTM", "ai.gyre::SRU"};

struct RecurrentSizes {
    int64_t steps = 3;
    int64_t batch = 2;
    /// An SRU has k = 3 where this is directions * hidden, or its highway_scale is 0.
    int64_t input = 5;
    int64_t hidden = 4;
};

/// `node` with X, the weights, the bias and the initial states drawn to suit its attributes.
RecurrentNode withTensors(RecurrentNode node, const RecurrentSizes& sizes, DataType type = DataType::Float32);

/// Every attribute is drawn, and every optional input may be there or not.
RecurrentNode randomNode(const std::string& op, RecurrentSizes sizes, DataType type = DataType::Float32);

Attributes attributesOf(const RecurrentNode& node);
/// By position, with a default Tensor for an absent one.
std::vector<Tensor> inputsOf(const RecurrentNode& node);
size_t outputCountOf(const RecurrentNode& node);

/// For a failing test's report.
std::string describe(const RecurrentNode& node);

struct RecurrentModel {
    /// X, the lengths, the states and the masks are the model's inputs, of free shapes. Bit k of `outputs` asks for
    /// output k.
    explicit RecurrentModel(const RecurrentNode& node, bool weightsAreInputs = false, unsigned outputs = ~0u);

    /// Those inputs, from a node that has the same ones.
    std::vector<Tensor> feeds(const RecurrentNode& node) const;

    ModelBuilder builder;
    std::vector<size_t> fedPositions;
};

}  // namespace gyre::test
