#pragma once

// The internal operators that the importer puts around the standard Attention and RotaryEmbedding, to give those of
// com.microsoft their meaning. They do the parts that depend on ranks and lengths, which the importer doesn't know.

namespace gyre::engine {

class Registry;

void registerContribInputs(Registry& registry);
void registerGroupCache(Registry& registry);

}  // namespace gyre::engine
