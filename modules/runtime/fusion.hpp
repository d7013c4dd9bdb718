#pragma once

#include "runtime/stage_builder.hpp"

namespace gyre::engine {

/// Offers `follower` to each step whose output no other step reads. The follower has one output, and isn't among the
/// builder's steps yet. A step that accepts is moved into `follower`: the fused step must run in the follower's place,
/// because the follower's other inputs may not exist earlier.
void fuseIntoProducer(StageBuilder& builder, PendingStep& follower);

}  // namespace gyre::engine
