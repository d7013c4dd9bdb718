#include "layers/families.hpp"

namespace gyre::engine {

void registerControlLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
