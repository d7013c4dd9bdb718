#include "layers/families.hpp"

namespace gyre::engine {

void registerShapeLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
