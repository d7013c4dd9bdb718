#include "layers/families.hpp"

namespace gyre::engine {

void registerLossLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
