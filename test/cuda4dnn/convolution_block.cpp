#include "cuda4dnn/convolution_block.hpp"

#include "cuda4dnn/comparison.hpp"
#include "support/tensors.hpp"

#include <cmath>

namespace gyre::test {

std::string kernelsOf(const ConvolutionBlock& block) {
    Comparison model;
    Tensor image = randomTensor({1, 4, 5, 8}), residual = randomTensor({1, 4, 5, 8});
    if (block.hasNaN) image.data<float>()[3] = residual.data<float>()[150] = NAN;
    // cuDNN fuses only a residual and an output of its own type, and only inner tensors can be float16.
    const std::string added = model.node("Abs", {model.fed(residual)});
    const std::string y =
        model.node("ai.gyre::Conv2D",
                   {model.fed(image), model.constant(randomTensor(block.weights)), model.constant(randomTensor({8}))},
                   {{"data_format", "NHWC"}, {"auto_pad", "SAME_UPPER"}, {"group", block.groups}});
    const std::string sum = model.node("Add", {y, added});
    const std::string result = block.activation.empty() ? sum : model.node(block.activation, {sum});
    return model.check(model.readOut(result), 1e-4, block.target);
}

}  // namespace gyre::test
