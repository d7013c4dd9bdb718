// Which method a convolution takes. Only the emulation can say what cuDNN accepts.

#include "cuda4dnn/comparison.hpp"
#include "cuda4dnn/emulation/stand_ins.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <utility>

namespace gyre::test {
namespace {

using emulation::DnnSupport;

class UseDnnSupport {
public:
    explicit UseDnnSupport(DnnSupport support) : previous_(std::exchange(emulation::dnnSupport(), support)) {}
    ~UseDnnSupport() { emulation::dnnSupport() = previous_; }

private:
    DnnSupport previous_;
};

/// Channels-last from end to end, so that it needs no copies.
std::string kernelsOfBlock(const Shape& weights, int64_t groups, const std::string& activation, Target target) {
    Comparison model;
    const std::string x = model.fed(randomTensor({1, 4, 5, 8}));
    const std::string y =
        model.node("ai.gyre::Conv2D", {x, model.constant(randomTensor(weights)), model.constant(randomTensor({8}))},
                   {{"data_format", "NHWC"}, {"auto_pad", "SAME_UPPER"}, {"group", groups}});
    const std::string residual = model.fed(randomTensor({1, 4, 5, 8}));
    return model.check(model.node(activation, {model.node("Add", {y, residual})}), 1e-4, target);
}

TEST_CASE("A convolution with its bias, residual and activation is one step", "[cuda][conv]") {
    const WithoutTuning untuned;
    CHECK(kernelsOfBlock({8, 8, 3, 3}, 1, "Relu", DNN_TARGET_CUDA) == "[cuDNN 1 fused]");
    CHECK(kernelsOfBlock({8, 8, 3, 3}, 1, "Relu", DNN_TARGET_CUDA_FP16) == "[cuDNN 1 fused float16]");
    CHECK(kernelsOfBlock({8, 8, 2, 2}, 1, "HardSwish", DNN_TARGET_CUDA) == "[cuDNN 1]");
    CHECK(kernelsOfBlock({8, 8, 1, 1}, 1, "HardSwish", DNN_TARGET_CUDA) == "[cuBLAS]");
    CHECK(kernelsOfBlock({8, 1, 3, 3}, 8, "HardSwish", DNN_TARGET_CUDA) == "[direct]");
}

TEST_CASE("What cuDNN turns down while planning takes the next method", "[cuda][conv]") {
    const WithoutTuning untuned;
    const UseDnnSupport plain(DnnSupport::NoFusion);
    CHECK(kernelsOfBlock({8, 8, 3, 3}, 1, "Relu", DNN_TARGET_CUDA) == "[cuDNN 1]");
    const UseDnnSupport nothing(DnnSupport::Nothing);
    CHECK(kernelsOfBlock({8, 8, 7, 7}, 1, "Relu", DNN_TARGET_CUDA) == "[direct]");
}

TEST_CASE("A fused call that would read the unwritten output isn't used", "[cuda][conv]") {
    const WithoutTuning untuned;
    const DnnSupport support = GENERATE(DnnSupport::Everything, DnnSupport::AlwaysReadingResidual);
    const Target target = GENERATE(DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16);
    const UseDnnSupport use(support);
    Comparison model;
    const std::string y =
        model.node("Conv", {model.fed(randomTensor({1, 6, 4, 4})), model.constant(randomTensor({4, 6, 2, 2}))});
    const std::string kernels = model.check(model.node("Relu", {y}), 1e-4, target);
    CHECK((kernels.find("fused") != std::string::npos) == (support == DnnSupport::Everything));
}

TEST_CASE("What cuDNN turns down only later goes to the direct kernel", "[cuda][conv]") {
    const WithoutTuning untuned;
    const Target target = GENERATE(DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16);
    const std::string op = GENERATE("Conv", "ConvTranspose");
    ModelBuilder model;
    const Tensor w = randomTensor({12, 6, 3, 2}, DataType::Float32, -0.5, 0.5);
    model.output(model.node("Relu", {model.node(op, {model.input("x"), model.constant(w)}, {{"group", 2}})}));
    Net net = model.load();
    net.setPreferableTarget(target);
    net.enableCpuFallback(false);
    net.enablePass("replay", false);
    run(net, {randomTensor({2, 12, 4, 5})});

    const UseDnnSupport nothing(DnnSupport::Nothing);
    const Tensor x = randomTensor({2, 12, 4, 5});
    CHECK_THAT(run(net, {x})[0], IsCloseTo(model.run({x})[0], target == DNN_TARGET_CUDA ? 1e-4 : 2e-2));
}

}  // namespace
}  // namespace gyre::test
