#include "layers/families.hpp"
#include "layers/indexing/groups.hpp"

namespace gyre::engine {

void registerIndexingLayers(Registry& registry) {
    registerGatherBlockQuantized(registry);
    registerGatherScatterLayers(registry);
    registerMaskingLayers(registry);
    registerSearchLayers(registry);
}

}  // namespace gyre::engine
