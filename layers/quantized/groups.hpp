#pragma once

// The operators of this family, by the file that holds them.

namespace gyre::engine {

class Registry;

void registerConversionLayers(Registry& registry);
void registerIntegerConvolutionLayers(Registry& registry);
void registerIntegerProductLayers(Registry& registry);
void registerRequantizingLayers(Registry& registry);

}  // namespace gyre::engine
