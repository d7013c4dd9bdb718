#pragma once

#include "core/work/products.hpp"
#include "layers/common/window.hpp"

namespace gyre::engine {

/// A window as a node on a device is told of it.
inline std::vector<work::Slide> slidesOf(const Window& window) {
    std::vector<work::Slide> slides;
    for (const WindowAxis& axis : window) {
        slides.push_back({axis.kernel, axis.stride, axis.dilation, axis.padBefore, axis.padAfter});
    }
    return slides;
}

}  // namespace gyre::engine
