#pragma once

#include "core/layer.hpp"

namespace gyre::engine {

/// How to ask for an input without gaps, in whichever order of axes is cheapest, and the layout that it will then have.
struct CompactInput {
    explicit CompactInput(const TensorSpec& input) : spec(input) {
        if (input.isCompact()) return;
        spec.strides = input.compactStrides();
        access = spec.isChannelsLast() ? Access::ChannelsLast : Access::Dense;
        if (access == Access::Dense) spec.strides = denseStrides(spec.shape);
    }

    TensorSpec spec;
    Access access = Access::Strided;
};

}  // namespace gyre::engine
