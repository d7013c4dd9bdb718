#include "core/registry.hpp"
#include "layers/convolution/conv_layer.hpp"
#include "layers/families.hpp"

namespace gyre::engine {

void registerConvolutionLayers(Registry& registry) {
    using enum ConvOperator;
    registry.add<ConvLayer>({.name = "Conv", .inputs = "X W B?"}, Conv);
    registry.add<ConvLayer>({.name = "ConvTranspose", .inputs = "X W B?"}, ConvTranspose);
    registry.add<ConvLayer>({.name = "Conv2D", .inputs = "X W B?", .types = kNumbers, .domain = kGyreDomain}, Conv2D);
    registry.add<ConvLayer>({.name = "ScaledConv", .inputs = "X W B? S?", .domain = kInternalDomain}, Conv);
    registry.add<ConvLayer>({.name = "ScaledConvTranspose", .inputs = "X W B? S?", .domain = kInternalDomain},
                            ConvTranspose);
}

}  // namespace gyre::engine
