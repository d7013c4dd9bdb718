#include "layers/families.hpp"

namespace gyre::engine {

void registerResamplingLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
