#include "layers/families.hpp"

namespace gyre::engine {

void registerSignalLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
