#pragma once

#include "runtime/draft.hpp"

namespace gyre::engine {

/// Offers `follower`, a step with one output that isn't in the draft yet, to each step whose output only it reads. One
/// that accepts leaves its place in the draft and replaces `follower`, since the other inputs may not exist earlier.
void fuseIntoProducer(Draft& draft, DraftStep& follower);

}  // namespace gyre::engine
