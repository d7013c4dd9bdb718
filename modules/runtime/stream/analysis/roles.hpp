#pragma once

#include "runtime/stream/analysis/input_axes.hpp"

namespace gyre::engine {

/// What the caller has said about a model's inputs and layers. Inputs and outputs go by their positions.
struct StreamRoles {
    bool operator==(const StreamRoles&) const = default;

    std::vector<size_t> frames{};
    /// These two are in order.
    std::vector<size_t> constants{};
    std::vector<size_t> states{};
    /// The output that renews each state. Empty if the stream is to find them.
    std::vector<size_t> sources{};
    /// The names of the recurrent nodes that carry their own state, sorted.
    std::vector<std::string> carriedNames{};
    /// For each frame its axis of time, counted from the end if negative, where the caller has named it.
    std::vector<std::optional<int64_t>> timeAxes{};
    /// Nothing but the pairs and the named nodes is carried, and nothing is proven.
    bool framesAreIndependent = false;
};

}  // namespace gyre::engine
