#pragma once

// How each output of a model is computed from one of its inputs, as evidence of which output is the input's next value.

#include "graph/shape_walk.hpp"

namespace gyre::engine {

struct Wiring {
    /// Ordered by strength: a path is as strong as its weakest node.
    enum class Kind : uint8_t {
        /// No path, or only paths on which the input is a condition and not a state: it is broadcast, or it feeds a
        /// recurrent layer that has a state of its own.
        None,
        /// Through a product, a convolution or the like.
        Mixed,
        /// Element by element, as in a running mean.
        Updated,
        /// Copied, beside or in place of new values, as in a cache.
        Copied,
    };

    bool isCloserThan(const Wiring& other) const {
        return kind != other.kind ? kind > other.kind : nodes < other.nodes;
    }

    Kind kind = Kind::None;
    /// The path goes in at a recurrent layer's initial state, and out at its final state.
    bool isRecurrent = false;
    /// The length of the path.
    int32_t nodes = 0;
};

/// The closest wiring from `input` to each output of the main graph. `isNew` says which values come from the frames.
std::vector<Wiring> wiringFrom(const Model& model, const ModelFacts& facts, ValueId input,
                               const std::vector<bool>& isNew);

}  // namespace gyre::engine
