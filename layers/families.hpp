#pragma once

// Each family adds its operators in its own register.cpp.

namespace gyre::engine {

class Registry;

void registerAttentionLayers(Registry& registry);
void registerControlLayers(Registry& registry);
void registerConvolutionLayers(Registry& registry);
void registerDetectionLayers(Registry& registry);
void registerElementwiseLayers(Registry& registry);
void registerGradientLayers(Registry& registry);
void registerIndexingLayers(Registry& registry);
void registerLinearLayers(Registry& registry);
void registerLossLayers(Registry& registry);
void registerNormalizationLayers(Registry& registry);
void registerPoolingLayers(Registry& registry);
void registerQuantizedLayers(Registry& registry);
void registerRecurrentLayers(Registry& registry);
void registerReductionLayers(Registry& registry);
void registerResamplingLayers(Registry& registry);
void registerShapeLayers(Registry& registry);
void registerSignalLayers(Registry& registry);

}  // namespace gyre::engine
