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
};

}  // namespace gyre::engine
