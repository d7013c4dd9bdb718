#pragma once

#include <gyre/stream_info.hpp>

#include "runtime/stream/stream_model.hpp"

namespace gyre::engine {

/// A plan, by the names of the model's inputs, outputs and nodes.
StreamInfo describePlan(const StreamModel& owner, const StreamPlan& plan);

}  // namespace gyre::engine
