#include "layers/families.hpp"

namespace gyre::engine {

void registerGradientLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
