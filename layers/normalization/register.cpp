#include "layers/families.hpp"

namespace gyre::engine {

void registerNormalizationLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
