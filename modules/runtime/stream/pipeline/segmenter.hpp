#pragma once

#include "runtime/stream/pipeline/pipeline.hpp"
#include "runtime/stream/pipeline/traced_model.hpp"

namespace gyre::engine {

struct SegmentedModel {
    Pipeline pipeline;
    /// For each of the model's outputs that has the axis of time: how many of its positions are out.
    std::vector<Progress> outputs;
};

/// Cuts a model at its windows, and wherever branches of different delay meet.
SegmentedModel cutIntoSegments(const TracedModel& traced, std::span<const size_t> frames,
                               const DisabledPasses& disabled);

}  // namespace gyre::engine
