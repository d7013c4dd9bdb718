#pragma once

// The operators of this family, by the file that holds them.

namespace gyre::engine {

class Registry;

void registerResizeLayers(Registry& registry);
void registerWarpLayers(Registry& registry);

}  // namespace gyre::engine
