#include "layers/families.hpp"
#include "layers/quantized/groups.hpp"

namespace gyre::engine {

void registerQuantizedLayers(Registry& registry) {
    registerConversionLayers(registry);
    registerIntegerConvolutionLayers(registry);
    registerIntegerProductLayers(registry);
    registerRequantizingLayers(registry);
}

}  // namespace gyre::engine
