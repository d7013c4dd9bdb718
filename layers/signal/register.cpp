#include "layers/families.hpp"
#include "layers/signal/operators.hpp"

namespace gyre::engine {

void registerSignalLayers(Registry& registry) {
    registerFourierOperators(registry);
    registerFilterOperators(registry);
}

}  // namespace gyre::engine
