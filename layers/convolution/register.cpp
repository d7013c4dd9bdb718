#include "layers/families.hpp"

namespace gyre::engine {

void registerConvolutionLayers(Registry& /*registry*/) {}

}  // namespace gyre::engine
