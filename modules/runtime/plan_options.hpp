#pragma once

#include "core/settings.hpp"

namespace gyre::engine {

struct PlanOptions {
    Settings settings{};
    /// Layers are offered their followers.
    bool fuse = true;
    /// A layer may overwrite its input, or find its inputs computed inside its output.
    bool inPlace = true;
    /// Buffers share one arena by lifetime. Apart, each is an allocation whose bounds a memory checker can see.
    bool shareArena = true;

    /// On a device: steps without a node run on the CPU, rather than being refused.
    bool mayFallBack = true;
    /// So do a few small steps between those.
    bool avoidRoundTrips = true;
    /// The work is captured and replayed. Otherwise each node is waited for, and so has a time of its own.
    bool replay = true;
    /// The program is the body of a layer on the CPU, so all its steps are between the CPU's.
    bool isBody = false;
};

}  // namespace gyre::engine
