#pragma once

namespace gyre::engine {

class Registry;

void registerSoftmaxAttention(Registry& registry);
void registerRotaryEmbedding(Registry& registry);
void registerStatefulMixers(Registry& registry);

}  // namespace gyre::engine
