#pragma once

// Recurrent models without exposed state, and the cutting of their sequences.

#include <gyre/dnn.hpp>

#include "support/model_builder.hpp"

namespace gyre::test {

/// One of the five operators, with one of its orders of axes.
struct Cell {
    static Cell withRandomFormat(const std::string& op);

    size_t timeAxis() const { return format.find('T'); }
    Shape shape(int64_t steps, int64_t batch, int64_t features) const;

    /// Adds a node with random weights and perhaps a random initial state, and gives its result, laid out like `x`.
    std::string add(ModelBuilder& model, const std::string& x, int64_t features, int64_t units,
                    Attributes attributes = {}) const;
    /// Two layers, from x with 3 features to 4 units. Steps and samples are free.
    ModelBuilder stacked(int64_t innerUnits = 5) const;

    std::string op = "LSTM";
    std::string format = "TNC";
};

inline const Names kCellOperators = {"LSTM", "GRU", "RNN", "ai.gyre::LSTM", "ai.gyre::SRU"};

/// x [steps, batch, 3] with a state h [1, batch, 4], to y and next_h.
ModelBuilder gruWithExposedState();

Tensor sliceAlong(const Tensor& tensor, size_t axis, int64_t first, int64_t count);
Tensor joinAlong(const std::vector<Tensor>& parts, size_t axis);
/// Into chunks of random sizes.
std::vector<Tensor> cutAlong(const Tensor& tensor, size_t axis, int64_t longest);

/// What the stream gives for each.
std::vector<Tensor> feed(Stream& stream, const std::vector<Tensor>& frames);
std::vector<Stream*> addressesOf(std::vector<Stream>& streams);

}  // namespace gyre::test
