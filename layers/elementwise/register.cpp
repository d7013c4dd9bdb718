#include "layers/elementwise/operators.hpp"
#include "layers/families.hpp"

namespace gyre::engine {

void registerElementwiseLayers(Registry& registry) {
    registerUnaryOperators(registry);
    registerBinaryOperators(registry);
    registerCastOperators(registry);
    registerRandomOperators(registry);
}

}  // namespace gyre::engine
