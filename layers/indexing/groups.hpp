#pragma once

// The operators of this family, by the file that holds them.

namespace gyre::engine {

class Registry;

void registerGatherBlockQuantized(Registry& registry);
void registerGatherScatterLayers(Registry& registry);
void registerMaskingLayers(Registry& registry);
void registerSearchLayers(Registry& registry);

}  // namespace gyre::engine
