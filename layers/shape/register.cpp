#include "layers/families.hpp"
#include "layers/shape/groups.hpp"

namespace gyre::engine {

void registerShapeLayers(Registry& registry) {
    registerCopyLayers(registry);
    registerGeneratorLayers(registry);
    registerPaddingLayers(registry);
    registerViewLayers(registry);
}

}  // namespace gyre::engine
