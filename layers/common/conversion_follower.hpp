#pragma once

#include "core/layer.hpp"

namespace gyre::engine {

/// The scheduler's copy of a tensor into another layout, as a layer that may absorb it sees it.
class ConversionFollower : public Layer {};

/// Whether all that the follower does is to make its input dense, on the CPU.
inline bool makesDense(const Follower& follower) {
    return dynamic_cast<const ConversionFollower*>(&follower.layer) != nullptr && follower.output.isDense() &&
           follower.output.type == follower.in[0].type && follower.in.settings().device == nullptr;
}

}  // namespace gyre::engine
