#include "layers/elementwise/narrow_types.hpp"
#include "layers/elementwise/operators.hpp"
#include "layers/families.hpp"

namespace gyre::engine {

void registerElementwiseLayers(Registry& registry) {
    registerUnaryOperators(registry);
    registerBinaryOperators(registry);
    registerCastOperators(registry);
    registerNarrowTypeOperators(registry);
    registerRandomOperators(registry);
}

}  // namespace gyre::engine
