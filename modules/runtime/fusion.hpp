#pragma once

#include "runtime/stage_builder.hpp"

namespace gyre::engine {

/// Offers `follower`, a step with one output that isn't in the builder yet, to each step whose output only it reads.
/// One that accepts leaves its place in the builder and replaces `follower`, since the other inputs may not exist
/// earlier.
void fuseIntoProducer(StageBuilder& builder, PendingStep& follower);

}  // namespace gyre::engine
