#include "layers/families.hpp"

namespace gyre::engine {

void registerAttentionLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
