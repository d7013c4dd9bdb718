#include <gyre/net.hpp>
#include <gyre/tensor_io.hpp>

#include "core/device.hpp"
#include "dnn/mats/conform_mat.hpp"
#include "dnn/mats/mats.hpp"
#include "dnn/net/net_impl.hpp"

namespace gyre {

using engine::failUnsupported;
using Claim = engine::Network::Claim;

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

engine::WeightPrecision precisionOf(int target) {
    switch (target) {
        case DNN_TARGET_CPU:
        case DNN_TARGET_CUDA: return engine::WeightPrecision::Float32;
        case DNN_TARGET_CPU_FP16:
        case DNN_TARGET_CUDA_FP16: return engine::WeightPrecision::Float16;
        case DNN_TARGET_CPU_INT8: return engine::WeightPrecision::Int8;
        default:
            failUnsupported(
                "gyre has no target {}: use DNN_TARGET_CPU or DNN_TARGET_CUDA, either with _FP16, or "
                "DNN_TARGET_CPU_INT8",
                target);
    }
}

}  // namespace

std::vector<Target> getAvailableTargets(Backend backend) {
    if (backend == DNN_BACKEND_CUDA && hasGpu()) return {DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16};
    if (backend != DNN_BACKEND_DEFAULT && backend != DNN_BACKEND_OPENCV) return {};
    return {DNN_TARGET_CPU, DNN_TARGET_CPU_FP16, DNN_TARGET_CPU_INT8};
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

const std::vector<TensorInfo>& Net::optionalInputs() const { return impl_->optionalInputs(); }
const std::vector<TensorInfo>& Net::outputs() const { return impl_->outputs(); }

void Net::setInputShape(const std::string& inputName, const MatShape& shape) {
    impl_->setInputShape(inputName, toShape(shape));
}

void Net::setInput(cv::InputArray blob, const std::string& name, double scalefactor, const cv::Scalar& mean) {
    const cv::Mat mat = blob.getMat();
    impl_->setInputFrom(name, [&](const TensorInfo& input, const engine::Converter& converter) {
        return conformMat(mat, input, scalefactor, mean, converter);
    });
}

void Net::setInput(const Tensor& tensor, const std::string& name) { impl_->setInput(name, tensor); }

void Net::lendInput(cv::InputArray blob, const std::string& name) {
    if (blob.isUMat()) engine::failInput("a UMat can't be lent: use setInput");
    const cv::Mat mat = blob.getMat();
    impl_->lendInput(name, [&](const TensorInfo& input) { return lentMat(mat, input); });
}

void Net::lendInput(const Tensor& tensor, const std::string& name) {
    impl_->lendInput(name, [&](const TensorInfo& /*input*/) { return tensor; });
}

cv::Mat Net::inputBlob(const MatShape& shape, const std::string& name) {
    return toInputBlob(impl_->inputBuffer(name, [&](const TensorInfo& input) {
        if (input.type != DataType::Undefined && toDataType(toMatType(input.type)) != input.type) {
            failUnsupported("the input '{}' is {}, which a cv::Mat of this OpenCV can't hold: use inputTensor",
                            input.name, input.type);
        }
        return conformShape(toShape(shape), input);
    }));
}

Tensor Net::inputTensor(const Shape& shape, const std::string& name) {
    return impl_->inputBuffer(name, [&](const TensorInfo& /*input*/) { return shape; });
}

cv::Mat Net::forward(const std::string& outputName) {
    const Claim use = impl_->claim();
    return toMat(impl_->run({&outputName, 1})[0]);
}

void Net::forward(cv::OutputArrayOfArrays outputBlobs, const std::string& outputName) {
    const Claim use = impl_->claim();
    const bool wholeNode = outputBlobs.isMatVector() || outputBlobs.isUMatVector();
    deliverMats(toMats(impl_->run({&outputName, 1}, wholeNode)), outputBlobs);
}

void Net::forward(cv::OutputArrayOfArrays outputBlobs, const std::vector<std::string>& outBlobNames) {
    const Claim use = impl_->claim();
    deliverMats(toMats(impl_->run(outBlobNames)), outputBlobs);
}

void Net::forward(std::vector<std::vector<cv::Mat>>& outputBlobs, const std::vector<std::string>& outBlobNames) {
    const Claim use = impl_->claim();
    std::span<const Tensor> results = impl_->run(outBlobNames, true);
    std::vector<std::vector<cv::Mat>> groups;
    while (!results.empty()) {
        groups.push_back(toMats(results.first(impl_->resultCounts()[groups.size()])));
        results = results.subspan(groups.back().size());
    }
    outputBlobs = std::move(groups);
}

void Net::forward(std::vector<Tensor>& outputs, const std::vector<std::string>& names) {
    impl_->forward(names, outputs);
}

cv::AsyncArray Net::forwardAsync(const std::string& outputName) { return impl_->forwardAsync(outputName); }

void Net::setDeviceInput(const DeviceTensor& tensor, const std::string& name) { impl_->setDeviceInput(name, tensor); }

std::vector<DeviceTensor> Net::forwardOnDevice(const std::vector<std::string>& names) {
    return impl_->forwardOnDevice(names);
}

Net Net::clone() const {
    Net copy;
    copy.impl_->cloneFrom(*impl_);
    return copy;
}

void Net::setPreferableBackend(int backendId) {
    const bool isCuda = backendId == DNN_BACKEND_CUDA;
    if (!isCuda && backendId != DNN_BACKEND_DEFAULT && backendId != DNN_BACKEND_OPENCV) {
        failUnsupported("gyre has no back end {}: use DNN_BACKEND_DEFAULT or DNN_BACKEND_CUDA", backendId);
    }
    isCuda ? impl_->useCuda() : impl_->useCpu();
}

void Net::setPreferableTarget(int targetId) {
    const bool isCuda = targetId == DNN_TARGET_CUDA || targetId == DNN_TARGET_CUDA_FP16;
    const engine::WeightPrecision precision = precisionOf(targetId);
    const Claim use = impl_->claim();
    isCuda ? impl_->useCuda() : impl_->useCpu();
    impl_->setWeightPrecision(precision);
}

void Net::setCudaDevice(int number) { impl_->useCuda(number); }
void Net::setCudaStream(CUstream_st* stream) { impl_->setCudaStream(stream); }
void Net::enableCpuFallback(bool enabled) { impl_->enableCpuFallback(enabled); }
void Net::setNumThreads(int threads) { impl_->setNumThreads(threads); }
void Net::setMemoryLimit(std::size_t bytes) { impl_->setMemoryLimit(bytes); }
void Net::setTimeLimit(std::chrono::duration<double> limit) { impl_->setTimeLimit(limit); }
void Net::setCancelToken(const CancelToken& token) { impl_->setCancelToken(token); }
void Net::enableWinograd(bool useWinograd) { impl_->enableWinograd(useWinograd); }
void Net::enableFusion(bool fusion) { impl_->enableFusion(fusion); }
void Net::enablePass(const std::string& name, bool enabled) { impl_->enablePass(name, enabled); }
std::vector<std::string> Net::passNames() { return engine::optimizationNames(); }

std::string Net::dump() { return impl_->dump(); }
void Net::dumpToFile(const std::string& path) { impl_->dumpToFile(path); }

std::vector<LayerProfile> Net::profile() const { return impl_->profile(); }
std::size_t Net::arenaBytes() const { return impl_->arenaBytes(); }

}  // namespace gyre
