#include "cuda4dnn/recurrent_runs.hpp"

#include "cuda4dnn/gpus.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <algorithm>

namespace gyre::test {

Net loadOnGpu(const ModelBuilder& model, int gpu, Target target) {
    Net net = model.load();
    net.setCudaDevice(gpu);
    net.setPreferableBackend(DNN_BACKEND_CUDA);
    net.setPreferableTarget(target);
    net.enableCpuFallback(false);
    return net;
}

RecurrentNode redrawn(RecurrentNode node, bool alsoWeights) {
    // The same elements in another order keep the range that suits each tensor.
    const auto rotate = [](Tensor& tensor) {
        if (tensor.type() == DataType::Undefined || tensor.total() == 0) return;
        tensor = tensor.clone();
        auto* first = static_cast<char*>(tensor.data());
        std::rotate(first, first + randomInt(0, tensor.total() - 1) * sizeOf(tensor.type()), first + tensor.byteSize());
    };
    for (Tensor* input : {&node.x, &node.initialH, &node.initialC, &node.inputMask, &node.cellMask}) rotate(*input);
    for (Tensor* weight : {&node.w, &node.r, &node.bias, &node.peepholes}) {
        if (alsoWeights) rotate(*weight);
    }
    if (node.lengths.type() != DataType::Undefined) {
        const auto steps = static_cast<double>(node.x.shape()[node.format.find('T')]);
        node.lengths = randomTensor(node.lengths.shape(), node.lengths.type(), 0, steps);
    }
    return node;
}

std::string recurrentKernelOf(const Net& net) {
    for (const LayerProfile& step : net.profile()) {
        if (step.name == "layer" && step.type.find("Convert") == std::string::npos) return step.kernel;
    }
    return {};
}

std::string checkOnGpu(const RecurrentNode& node, const GpuRun& how) {
    INFO(describe(node));
    CAPTURE(how.gpu, how.target, how.weightsAreInputs);
    const double tolerance = how.target == DNN_TARGET_CUDA_FP16   ? 1e-2
                             : node.w.type() == DataType::Float16 ? 1e-3
                                                                  : 2e-5;
    const RecurrentModel model(node, how.weightsAreInputs);
    Net net = loadOnGpu(model.builder, how.gpu, how.target);
    for (int turn = 0; turn < how.runs; ++turn) {
        const RecurrentNode values = turn == 0 ? node : redrawn(node, how.weightsAreInputs);
        const size_t replays = replaysOn(how.gpu);
        const std::vector<Tensor> outputs = run(net, model.feeds(values));
        if (turn > 0) CHECK(replaysOn(how.gpu) > replays);
        const std::vector<Tensor> expected = reference::recurrent(values);
        const std::string kernel = recurrentKernelOf(net);
        REQUIRE(outputs.size() == expected.size());
        for (size_t output = 0; output < outputs.size(); ++output) {
            CAPTURE(turn, kernel, output);
            CHECK_THAT(outputs[output], IsCloseTo(expected[output], tolerance));
        }
    }
    return recurrentKernelOf(net);
}

}  // namespace gyre::test
