#include "layers/families.hpp"

namespace gyre::engine {

void registerPoolingLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
