#include "common.hpp"

#include <gyre/tensor_io.hpp>

namespace gyre::command {

Net loadNet(const ModelOptions& model) {
    const CancelToken deadline;
    deadline.cancelAfter(std::chrono::duration<double>(model.timeout));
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

std::vector<NamedTensor> readInputs(const std::vector<NamedFile>& files) {
    std::vector<NamedTensor> inputs;
    inputs.reserve(files.size());
    for (const NamedFile& file : files) inputs.push_back({file.name, readTensor(file.path)});
    return inputs;
}

}  // namespace gyre::command
