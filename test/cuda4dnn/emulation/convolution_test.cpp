// Which method a convolution takes. Only the emulation can say what cuDNN accepts.

#include "cuda4dnn/comparison.hpp"
#include "cuda4dnn/convolution_block.hpp"
#include "cuda4dnn/emulation/stand_ins.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <algorithm>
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

TEST_CASE("A fused Relu that would turn NaN into 0 isn't used", "[cuda][conv]") {
    const WithoutTuning untuned;
    const UseDnnSupport lossy(DnnSupport::LosingNaN);
    CHECK(kernelsOf({{8, 8, 3, 3}, "Relu", 1, DNN_TARGET_CUDA, true}) == "[cuDNN 1]");
    CHECK(kernelsOf({{8, 8, 3, 3}, "Relu", 1, DNN_TARGET_CUDA_FP16, true}) == "[cuDNN 1 float16]");
}

TEST_CASE("What cuDNN turns down while planning takes the next method", "[cuda][conv]") {
    const WithoutTuning untuned;
    const UseDnnSupport plain(DnnSupport::NoFusion);
    CHECK(kernelsOf({{8, 8, 3, 3}, "Relu"}) == "[cuDNN 1]");
    const UseDnnSupport nothing(DnnSupport::Nothing);
    CHECK(kernelsOf({{8, 8, 7, 7}, "Relu"}) == "[direct]");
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

TEST_CASE("What cuDNN turns down only later goes to the direct kernel, and the profile says so", "[cuda][conv]") {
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
    CHECK(std::ranges::any_of(net.profile(), [](const LayerProfile& step) {
        return step.kernel.starts_with("cuDNN 1") && step.kernel.ends_with(" or direct");
    }));
}

}  // namespace
}  // namespace gyre::test
