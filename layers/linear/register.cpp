#include "layers/families.hpp"

namespace gyre::engine {

void registerLinearLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
