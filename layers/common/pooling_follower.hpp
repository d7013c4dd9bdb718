#pragma once

#include "core/layer.hpp"
#include "kernels/pooling.hpp"

namespace gyre::engine {

/// A pooling layer, as a layer that may absorb it sees it.
class PoolingFollower : public Layer {
public:
    /// Its input and its first output are channels-last.
    virtual kernels::Pooling poolingOf(const Inputs& in) const = 0;
};

}  // namespace gyre::engine
