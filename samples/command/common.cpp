#include "common.hpp"

namespace gyre::command {
namespace {

CancelToken deadlineAfter(double seconds) {
    const CancelToken deadline;
    deadline.cancelAfter(std::chrono::duration<double>(seconds));
    return deadline;
}

}  // namespace

Net loadNet(const ModelOptions& model) {
    static const CancelToken deadline = deadlineAfter(model.timeout);
    Net net = readNetFromONNX(model.path);
    if (model.timeout > 0) net.setCancelToken(deadline);
    const bool isHalf = model.precision == "fp16";
    if (model.backend == "cuda") {
        net.setCudaDevice(model.gpu);
        net.enableCpuFallback(!model.noFallback);
        net.setPreferableTarget(isHalf ? DNN_TARGET_CUDA_FP16 : DNN_TARGET_CUDA);
    } else if (isHalf) {
        net.setPreferableTarget(DNN_TARGET_CPU_FP16);
    } else if (model.precision == "int8") {
        net.setPreferableTarget(DNN_TARGET_CPU_INT8);
    }
    net.setNumThreads(model.threads);
    net.setMemoryLimit(model.memoryLimit);
    if (model.saveMemory) net.enableWinograd(false);
    for (const std::string& pass : model.disabledPasses) {
        if (pass == "all") {
            net.enableFusion(false);
        } else {
            net.enablePass(pass, false);
        }
    }
    return net;
}

std::string listNames(const std::vector<std::string>& names) {
    constexpr std::size_t kMostShown = 20;
    std::string list = names.empty() ? "none" : "";
    for (std::size_t k = 0; k < std::min(names.size(), kMostShown); ++k) {
        list += fmt::format("{}'{}'", k == 0 ? "" : ", ", names[k]);
    }
    return names.size() > kMostShown ? list + " ..." : list;
}

Shape unravel(std::int64_t position, Shape shape) {
    for (std::size_t axis = shape.size(); axis-- > 0;) {
        const std::int64_t size = shape[axis];
        shape[axis] = position % size;
        position /= size;
    }
    return shape;
}

}  // namespace gyre::command
