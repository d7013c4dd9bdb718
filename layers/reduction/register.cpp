#include "layers/families.hpp"
#include "layers/reduction/operators.hpp"

namespace gyre::engine {

void registerReductionLayers(Registry& registry) {
    registerReduceOperators(registry);
    registerRankingOperators(registry);
    registerCumulativeOperators(registry);
    registerEinsum(registry);
    registerDeterminant(registry);
}

}  // namespace gyre::engine
