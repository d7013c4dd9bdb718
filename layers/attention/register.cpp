#include "layers/attention/operators.hpp"
#include "layers/families.hpp"

namespace gyre::engine {

void registerAttentionLayers(Registry& registry) {
    registerSoftmaxAttention(registry);
    registerRotaryEmbedding(registry);
    registerStatefulMixers(registry);
}

}  // namespace gyre::engine
