#include "layers/families.hpp"

namespace gyre::engine {

void registerQuantizedLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
