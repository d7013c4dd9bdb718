#pragma once

#include "core/sizes.hpp"

#include <vector>

namespace gyre::engine {

/// Hands out aligned offsets in the order in which a run will need them, and takes them back.
class ArenaLayout {
public:
    size_t take(size_t bytes);
    void giveBack(size_t offset, size_t bytes);
    size_t totalBytes() const { return top_; }

private:
    struct Gap {
        size_t offset;
        size_t bytes;
    };

    /// The free ranges below top_, sorted by offset. No two are adjacent.
    std::vector<Gap> gaps_;
    size_t top_ = 0;
};

}  // namespace gyre::engine
