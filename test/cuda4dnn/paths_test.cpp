// A refusal by cuDNN changes no result, since gyre's own kernels take over. So these tests insist on the path.

#include "cuda4dnn/comparison.hpp"
#include "cuda4dnn/convolution_block.hpp"
#include "cuda4dnn/gpus.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace gyre::test {
namespace {

TEST_CASE("Each kind of convolution takes its library in one step", "[cuda][conv]") {
    if (gpusToTest().empty()) return;
    const WithoutTuning untuned;
    CHECK(kernelsOf({{8, 8, 3, 3}, ""}) == "[cuDNN 1 fused]");
    CHECK(kernelsOf({{8, 8, 3, 3}, "", 1, DNN_TARGET_CUDA_FP16}) == "[cuDNN 1 fused float16]");
    CHECK(kernelsOf({{8, 8, 2, 2}, "HardSwish"}) == "[cuDNN 1]");
    CHECK(kernelsOf({{8, 8, 1, 1}, "HardSwish"}) == "[cuBLAS]");
    CHECK(kernelsOf({{8, 1, 3, 3}, "HardSwish", 8}) == "[direct]");
}

TEST_CASE("Relu is fused into cuDNN's convolution", "[cuda][conv]") {
    if (gpusToTest().empty()) return;
    const WithoutTuning untuned;
    INFO("If only this test fails, cuDNN's Relu loses NaN on this GPU, and gyre applies Relu in a second launch");
    CHECK(kernelsOf({{8, 8, 3, 3}, "Relu"}) == "[cuDNN 1 fused]");
    CHECK(kernelsOf({{8, 8, 3, 3}, "Relu", 1, DNN_TARGET_CUDA_FP16}) == "[cuDNN 1 fused float16]");
}

TEST_CASE("NaN passes through a convolution and its Relu, and stays within its windows", "[cuda][conv]") {
    if (gpusToTest().empty()) return;
    const WithoutTuning untuned;
    const Target target = GENERATE(DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16);
    CHECK_THAT(kernelsOf({{8, 8, 3, 3}, "Relu", 1, target, true}), TakesOnly("cuDNN"));
    CHECK_THAT(kernelsOf({{8, 8, 3, 3}, "HardSwish", 1, target, true}), TakesOnly("cuDNN"));
    CHECK_THAT(kernelsOf({{8, 1, 3, 3}, "Relu", 8, target, true}), TakesOnly("direct"));
    CHECK_THAT(kernelsOf({{8, 8, 1, 1}, "HardSwish", 1, target, true}), TakesOnly("cuBLAS"));
}

TEST_CASE("cuDNN takes transposed, grouped, dilated, 1-D and 3-D convolutions", "[cuda][conv]") {
    if (gpusToTest().empty()) return;
    const WithoutTuning untuned;
    const Target target = GENERATE(DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16);
    const auto check = [&](const std::string& op, const Shape& x, const Shape& w, const Attributes& attributes) {
        CAPTURE(op, x, w);
        Comparison model;
        const std::string y =
            model.node(op, {model.fed(randomTensor(x)), model.constant(randomTensor(w, DataType::Float32, -0.3, 0.3))},
                       attributes);
        CHECK_THAT(model.check(y, 1e-4, target), TakesOnly("cuDNN"));
    };
    check("ConvTranspose", {1, 8, 3, 4}, {8, 8, 2, 2}, {{"strides", Ints{2, 2}}});
    check("Conv", {1, 16, 4, 5}, {16, 8, 3, 3}, {{"group", 2}});
    check("Conv", {1, 8, 6, 7}, {8, 8, 3, 3}, {{"dilations", Ints{2, 2}}});
    check("Conv", {2, 8, 9}, {8, 8, 3}, {});
    check("Conv", {1, 8, 3, 4, 4}, {8, 8, 2, 3, 3}, {});
}

}  // namespace
}  // namespace gyre::test
