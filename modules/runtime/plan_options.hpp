#pragma once

#include "core/settings.hpp"

namespace gyre::engine {

struct PlanOptions {
    Settings settings{};
    /// Layers are offered their followers.
    bool fuse = true;
    /// A layer may overwrite its input, or find its inputs computed inside its output.
    bool inPlace = true;
    /// Buffers share one arena by lifetime. If off, each buffer is an allocation whose bounds a memory checker can see.
    bool shareArena = true;
    /// If off, a float16 output that was computed in float32 is given as float32.
    bool roundOutputs = true;

    /// On a device: steps without a node run on the CPU, rather than being refused.
    bool mayFallBack = true;
    /// Small steps between two steps on the CPU stay on the CPU too.
    bool avoidRoundTrips = true;
    /// The work is captured and replayed. Otherwise each node is waited for, and so has a time of its own.
    bool replay = true;
    /// The program is the body of a layer on the CPU, so its inputs and outputs are on the host.
    bool isBody = false;
};

}  // namespace gyre::engine
