#include "layers/builtin_operators.hpp"

#include "layers/families.hpp"

namespace gyre::engine {

const Registry& builtinOperators() {
    static const Registry builtins = [] {
        Registry registry;
        registerAttentionLayers(registry);
        registerControlLayers(registry);
        registerConvolutionLayers(registry);
        registerDetectionLayers(registry);
        registerElementwiseLayers(registry);
        registerGradientLayers(registry);
        registerIndexingLayers(registry);
        registerLinearLayers(registry);
        registerLossLayers(registry);
        registerNormalizationLayers(registry);
        registerPoolingLayers(registry);
        registerQuantizedLayers(registry);
        registerRecurrentLayers(registry);
        registerReductionLayers(registry);
        registerResamplingLayers(registry);
        registerShapeLayers(registry);
        registerSignalLayers(registry);
        return registry;
    }();
    return builtins;
}

}  // namespace gyre::engine
