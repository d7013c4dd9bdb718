#pragma once

#include "core/layer.hpp"

namespace gyre::engine {

/// A layer with one output that can follow a change of sizes more quickly than a new copy would be planned.
class RefittableLayer : public Layer {
public:
    /// `in` is as in forward, without addresses. Its types, ranks, axes of size 0 or 1 and known values are as before.
    /// On true, the layer, `out` and `internals` are what planning it and its absorbed followers anew would give; it
    /// isn't finalized again, but must take part in absorb, on either side, as a new one would. On false it is dropped.
    virtual bool refit(const Inputs& in, TensorSpec& out, std::vector<size_t>& internals) = 0;
};

}  // namespace gyre::engine
