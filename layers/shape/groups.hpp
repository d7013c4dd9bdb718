#pragma once

// The operators of this family, by the file that holds them.

namespace gyre::engine {

class Registry;

void registerCopyLayers(Registry& registry);
void registerGeneratorLayers(Registry& registry);
void registerPaddingLayers(Registry& registry);
void registerViewLayers(Registry& registry);

}  // namespace gyre::engine
