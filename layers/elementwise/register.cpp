#include "layers/families.hpp"

namespace gyre::engine {

void registerElementwiseLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
