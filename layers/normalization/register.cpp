#include "layers/families.hpp"
#include "layers/normalization/operators.hpp"

namespace gyre::engine {

void registerNormalizationLayers(Registry& registry) {
    registerSoftmaxOperators(registry);
    registerStandardizingOperators(registry);
    registerBatchNormalization(registry);
    registerLocalResponseNormalization(registry);
}

}  // namespace gyre::engine
