#include <gyre/net.hpp>
#include <gyre/tensor_io.hpp>

#include "core/device.hpp"
#include "dnn/conform_input.hpp"
#include "dnn/mats.hpp"
#include "dnn/net_impl.hpp"

#include <algorithm>

namespace gyre {

using engine::failInput;
using engine::failUnsupported;

namespace {

std::vector<cv::Mat> toMats(std::span<const Tensor> results) {
    std::vector<cv::Mat> mats;
    for (const Tensor& result : results) mats.push_back(toMat(result));
    return mats;
}

bool hasGpu() {
    try {
        engine::openCudaDevice(0);
        return true;
    } catch (const Error&) {
        return false;
    }
}

/// Null is the CPU. Half precision means something else on each side, so it doesn't follow a Net across.
void moveTo(engine::Device* device, NetSettings& settings) {
    if ((device == nullptr) != (settings.plan.device == nullptr)) settings.plan.halfWeights = false;
    settings.plan.device = device;
}

}  // namespace

std::vector<Target> getAvailableTargets(Backend backend) {
    if (backend == DNN_BACKEND_CUDA && hasGpu()) return {DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16};
    if (backend != DNN_BACKEND_DEFAULT && backend != DNN_BACKEND_OPENCV) return {};
    return {DNN_TARGET_CPU, DNN_TARGET_CPU_FP16};
}

std::vector<std::pair<Backend, Target>> getAvailableBackends() {
    std::vector<std::pair<Backend, Target>> pairs;
    for (const Backend backend : {DNN_BACKEND_OPENCV, DNN_BACKEND_CUDA}) {
        for (const Target target : getAvailableTargets(backend)) pairs.emplace_back(backend, target);
    }
    return pairs;
}

Net::Net() : impl_(std::make_shared<Impl>()) {}

bool Net::empty() const { return impl_->empty(); }
const std::vector<TensorInfo>& Net::inputs() const { return impl_->inputs(); }

const std::vector<TensorInfo>& Net::outputs() const {
    if (!empty()) impl_->refresh();
    return impl_->outputs();
}

void Net::setInput(cv::InputArray blob, const std::string& name, double scalefactor, const cv::Scalar& mean) {
    const size_t index = impl_->inputIndex(name);
    const cv::Mat mat = blob.getMat();
    impl_->storeInput(index, conformInput(mat, inputs()[index], scalefactor, mean));
}

void Net::setInput(const Tensor& tensor, const std::string& name) {
    const size_t index = impl_->inputIndex(name);
    impl_->storeInput(index, conformInput(tensor, inputs()[index]));
}

cv::Mat Net::forward(const std::string& outputName) { return toMat(impl_->forward({&outputName, 1})[0]); }

void Net::forward(cv::OutputArrayOfArrays outputBlobs, const std::string& outputName) {
    const bool wholeNode = outputBlobs.isMatVector() || outputBlobs.isUMatVector();
    deliverMats(toMats(impl_->forward({&outputName, 1}, wholeNode)), outputBlobs);
}

void Net::forward(cv::OutputArrayOfArrays outputBlobs, const std::vector<std::string>& outBlobNames) {
    deliverMats(toMats(impl_->forward(outBlobNames)), outputBlobs);
}

void Net::forward(std::vector<std::vector<cv::Mat>>& outputBlobs, const std::vector<std::string>& outBlobNames) {
    std::span<const Tensor> results = impl_->forward(outBlobNames, true);
    std::vector<std::vector<cv::Mat>> groups;
    while (!results.empty()) {
        groups.push_back(toMats(results.first(impl_->resultCounts()[groups.size()])));
        results = results.subspan(groups.back().size());
    }
    outputBlobs = std::move(groups);
}

void Net::forward(std::vector<Tensor>& outputs, const std::vector<std::string>& names) {
    const std::span<const Tensor> results = impl_->forward(names);
    outputs.assign(results.begin(), results.end());
}

void Net::setDeviceInput(const DeviceTensor& tensor, const std::string& name) {
    impl_->borrowInput(impl_->inputIndex(name), tensor);
}

std::vector<DeviceTensor> Net::forwardOnDevice(const std::vector<std::string>& names) {
    return impl_->forwardOnDevice(names);
}

Net Net::clone() const {
    Net copy;
    if (!empty()) *copy.impl_ = impl_->clone();
    return copy;
}

void Net::setPreferableBackend(int backendId) {
    const bool isCuda = backendId == DNN_BACKEND_CUDA;
    if (!isCuda && backendId != DNN_BACKEND_DEFAULT && backendId != DNN_BACKEND_OPENCV) {
        failUnsupported("gyre has no back end {}: use DNN_BACKEND_DEFAULT or DNN_BACKEND_CUDA", backendId);
    }
    engine::Device* const device = isCuda ? &engine::openCudaDevice(impl_->settings().cudaDevice) : nullptr;
    if (device == impl_->settings().plan.device) return;
    impl_->changeSettings([&](NetSettings& settings) { moveTo(device, settings); });
}

void Net::setPreferableTarget(int targetId) {
    const bool isCuda = targetId == DNN_TARGET_CUDA || targetId == DNN_TARGET_CUDA_FP16;
    if (!isCuda && targetId != DNN_TARGET_CPU && targetId != DNN_TARGET_CPU_FP16) {
        failUnsupported("gyre has no target {}: use DNN_TARGET_CPU or DNN_TARGET_CUDA, or either with _FP16", targetId);
    }
    engine::Device* const device = isCuda ? &engine::openCudaDevice(impl_->settings().cudaDevice) : nullptr;
    impl_->changeSettings([&](NetSettings& settings) {
        settings.plan.device = device;
        settings.plan.halfWeights = targetId == DNN_TARGET_CPU_FP16 || targetId == DNN_TARGET_CUDA_FP16;
    });
}

void Net::setCudaDevice(int number) {
    if (number < 0) failInput("the number of the GPU is {}, expected 0 or more", number);
    engine::Device& device = engine::openCudaDevice(number);
    impl_->changeSettings([&](NetSettings& settings) {
        settings.cudaDevice = number;
        moveTo(&device, settings);
    });
}

void Net::setCudaStream(CUstream_st* stream) { impl_->setCudaStream(stream); }

void Net::enableCpuFallback(bool enabled) {
    impl_->changeSettings([&](NetSettings& settings) { settings.mayFallBack = enabled; });
}

void Net::setNumThreads(int threads) {
    constexpr int kMost = engine::ThreadPool::kMaxThreads;
    if (threads < 0 || threads > kMost) failInput("the number of threads is {}, expected 0 to {}", threads, kMost);
    impl_->changeSettings([&](NetSettings& settings) {
        settings.threads = threads;
        settings.pool = nullptr;
        settings.updatePool();
    });
}

void Net::setMemoryLimit(std::size_t bytes) {
    impl_->changeSettings([&](NetSettings& settings) { settings.plan.memoryLimit = bytes; });
}

void Net::enableWinograd(bool useWinograd) {
    impl_->changeSettings([&](NetSettings& settings) { settings.plan.saveMemory = !useWinograd; });
}

void Net::enableFusion(bool fusion) {
    for (const std::string& name : passNames()) {
        if (name != engine::kArenaPass && name != engine::kReplayPass) enablePass(name, fusion);
    }
}

void Net::enablePass(const std::string& name, bool enabled) {
    const std::vector<std::string> names = passNames();
    if (std::ranges::find(names, name) == names.end()) {
        std::string list;
        for (const std::string& known : names) list += (list.empty() ? "" : ", ") + known;
        failInput("there is no pass '{}'; the passes: {}", name, list);
    }
    impl_->changeSettings([&](NetSettings& settings) {
        settings.disabled.erase(name);
        if (!enabled) settings.disabled.insert(name);
    });
}

std::vector<std::string> Net::passNames() { return engine::optimizationNames(); }

std::vector<LayerProfile> Net::profile() const { return impl_->profile(); }
std::size_t Net::arenaBytes() const { return impl_->arenaBytes(); }

}  // namespace gyre
