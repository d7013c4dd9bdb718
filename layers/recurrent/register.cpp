#include "layers/families.hpp"

namespace gyre::engine {

void registerRecurrentLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
