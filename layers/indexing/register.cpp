#include "layers/families.hpp"

namespace gyre::engine {

void registerIndexingLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
