#pragma once

#include "core/layer.hpp"
#include "graph/graph.hpp"

#include <memory_resource>
#include <optional>
#include <vector>

namespace gyre::engine {

/// Positions in Draft::slots, Draft::buffers and Draft::decisions, or kNone.
using SlotId = int32_t;
using BufferId = int32_t;
using DecisionId = int32_t;
inline constexpr int32_t kNone = -1;

/// What the planner made of one node, so that a refit can tell whether it would do the same for other sizes.
struct Decision {
    enum class Kind { Branch, Views, Fold, Step };

    struct Input {
        /// What the node names, and what the layer reads: that, a conversion of it, or kNone.
        SlotId given = kNone;
        SlotId read = kNone;
        Access access = Access::Dense;
        /// The last node of the step that gives this input, if that step declined to absorb the node.
        DecisionId decliner = kNone;
    };

    Kind kind = Kind::Step;
    const Node* node = nullptr;
    LayerContext context{};
    std::pmr::vector<Input> inputs{};
    std::pmr::vector<SlotId> results{};
    std::optional<size_t> branch{};
    /// Whether all that the layer reads is known.
    bool isKnown = false;

    /// If the node was absorbed: the node before it in its step, and the input which that one gives.
    DecisionId absorber = kNone;
    size_t link = 0;
    /// For the last node of a step: the position of that in Draft::steps.
    int32_t step = kNone;

    /// In Draft::refits: when it was last found to hold, and when its inputs last changed.
    uint64_t checkedAt = 0;
    uint64_t changedAt = 0;
};

}  // namespace gyre::engine
