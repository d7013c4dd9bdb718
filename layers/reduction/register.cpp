#include "layers/families.hpp"

namespace gyre::engine {

void registerReductionLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
