#include "layers/families.hpp"

namespace gyre::engine {

void registerDetectionLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
