#pragma once

#include "kernels/integer/dot_path.hpp"
#include "support/catch.hpp"
#include "support/simd.hpp"

namespace gyre::test {

/// Runs `check` with each path of 8-bit products that this processor has as the fastest allowed, on each SIMD target.
inline void forEachDotPath(const std::function<void()>& check) {
    using kernels::DotPath;
    struct Limit {
        explicit Limit(DotPath path) { kernels::limitDotPath(path); }
        ~Limit() { kernels::limitDotPath(DotPath::Fused); }
    };
    forEachSimdTarget([&] {
        for (const DotPath path : {DotPath::Wide, DotPath::Pairs, DotPath::Fused}) {
            const Limit limit(path);
            if (kernels::chooseDotPath(true) != path) continue;
            INFO("dot path " << kernels::nameOf(path));
            check();
        }
    });
}

}  // namespace gyre::test
