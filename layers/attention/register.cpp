#include "layers/attention/contrib.hpp"
#include "layers/attention/operators.hpp"
#include "layers/families.hpp"

namespace gyre::engine {

void registerAttentionLayers(Registry& registry) {
    registerSoftmaxAttention(registry);
    registerRotaryEmbedding(registry);
    registerStatefulMixers(registry);
    registerContribInputs(registry);
    registerGroupCache(registry);
}

}  // namespace gyre::engine
