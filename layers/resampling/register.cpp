#include "layers/families.hpp"
#include "layers/resampling/groups.hpp"

namespace gyre::engine {

void registerResamplingLayers(Registry& registry) {
    registerResizeLayers(registry);
    registerWarpLayers(registry);
}

}  // namespace gyre::engine
