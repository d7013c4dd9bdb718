#include "layers/families.hpp"
#include "layers/gradient/operators.hpp"

namespace gyre::engine {

void requireInputOfGradient(const NodeReader& node, size_t output, size_t input, std::string_view inputName) {
    if (node.hasOutput(output) && !node.hasInput(input)) {
        failModel("it asks for the gradient of {}, but that input is absent", inputName);
    }
}

void registerGradientLayers(Registry& registry) {
    registerConvolutionGradients(registry);
    registerRecurrentGradients(registry);
}

}  // namespace gyre::engine
