#include "cuda4dnn/runtime/cuda_device.hpp"

#include "cuda4dnn/kernels/probe.hpp"
#include "cuda4dnn/nodes/nodes.hpp"

#include <algorithm>
#include <map>

namespace gyre::cuda4dnn {
namespace {

/// Turing, the oldest that CUDA 13 compiles for.
constexpr int kOldestCapability = 75;

template <typename... Args>
[[noreturn]] void failToOpen(std::string_view format, const Args&... args) {
    cudaGetLastError();
    engine::failUnsupported("the CUDA back end can't be used: {}",
                            fmt::vformat(format, fmt::make_format_args(args...)));
}

std::string versionName(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

void expectGpu(int number) {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
        failToOpen("there is no GPU, or no NVIDIA driver is installed");
    }
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver) {
        failToOpen("the NVIDIA driver is too old: it supports CUDA {}, and this build needs {}", versionName(driver),
                   versionName(CUDART_VERSION));
    }
    if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) failToOpen("the driver finds no GPU");
    if (status != cudaSuccess) failToOpen("the driver fails: {}", cudaGetErrorString(status));
    if (number < 0 || number >= count) failToOpen("there is no GPU {}, only 0 to {}", number, count - 1);
}

/// All that can be checked without a context, which takes time and hundreds of megabytes.
cudaDeviceProp propertiesOfUsableGpu(int number) {
    expectGpu(number);
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, number), "starting");
    if (properties.major * 10 + properties.minor < kOldestCapability) {
        failToOpen("GPU {} ({}) is too old: its compute capability is {}.{}, expected 7.5 or later", number,
                   &properties.name[0], properties.major, properties.minor);
    }
    Blas::load();
    Dnn::load();
    return properties;
}

void expectKernels(int number, const cudaDeviceProp& properties) {
    const cudaError_t status = loadProbeKernel();
    if (status == cudaSuccess || status == cudaErrorMemoryAllocation) return check(status, "loading kernels");
    const std::string rebuild =
        fmt::format("build gyre with CMAKE_CUDA_ARCHITECTURES={}{}", properties.major, properties.minor);
    if (status == cudaErrorUnsupportedPtxVersion) {
        failToOpen(
            "this build has no machine code for GPU {} ({}), and the NVIDIA driver is too old to compile its PTX: "
            "install a driver for CUDA {}, or {}",
            number, &properties.name[0], versionName(CUDART_VERSION), rebuild);
    }
    failToOpen("its kernels don't load on GPU {} ({}): {}. To get machine code for it, {}", number, &properties.name[0],
               cudaGetErrorString(status), rebuild);
}

}  // namespace

CudaDevice::CudaDevice(int number) : number_(number), properties_(propertiesOfUsableGpu(number)), context_(number) {
    const CurrentGpu gpu(context());
    expectKernels(number, properties_);
    uploads_ = createStream();
    watchForExit();
}

std::string CudaDevice::name() const { return fmt::format("cuda:{}", number_); }

std::shared_ptr<void> CudaDevice::allocate(size_t bytes) {
    const CurrentGpu gpu(context());
    void* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, std::max<size_t>(bytes, 1));
    if (status == cudaErrorMemoryAllocation) {
        size_t available = 0, total = 0;
        cudaMemGetInfo(&available, &total);
        cudaGetLastError();
        engine::failResource("GPU {} has too little memory: {} bytes are needed, and {} of its {} are free", number_,
                             bytes, available, total);
    }
    check(status, "allocating");
    return own(block, cudaFree);
}

std::shared_ptr<void> CudaDevice::allocatePinned(size_t bytes) {
    const CurrentGpu gpu(context());
    void* block = nullptr;
    // With the unified addressing of every 64-bit system, kernels reach it by the same address.
    const cudaError_t status =
        cudaHostAlloc(&block, std::max<size_t>(bytes, 1), cudaHostAllocPortable | cudaHostAllocMapped);
    if (status == cudaErrorMemoryAllocation) {
        cudaGetLastError();
        engine::failResource("{} bytes of the host's memory can't be pinned for the GPU", bytes);
    }
    check(status, "pinning memory");
    return own(block, cudaFreeHost);
}

std::shared_ptr<void> CudaDevice::upload(const void* source, size_t bytes) {
    std::shared_ptr<void> block = allocate(bytes);
    if (bytes == 0) return block;
    const CurrentGpu gpu(context());
    check(cudaMemcpyAsync(block.get(), source, bytes, cudaMemcpyHostToDevice, uploads_.get()), "uploading");
    check(cudaStreamSynchronize(uploads_.get()), "uploading");
    return block;
}

bool CudaDevice::canReach(const void* address) const {
    const CurrentGpu gpu(context());
    cudaPointerAttributes attributes{};
    if (cudaPointerGetAttributes(&attributes, address) != cudaSuccess) {
        cudaGetLastError();
        return false;
    }
    if (attributes.type == cudaMemoryTypeDevice) return attributes.device == number_;
    return attributes.type != cudaMemoryTypeUnregistered && attributes.devicePointer == address;
}

std::unique_ptr<engine::Queue> CudaDevice::createQueue() { return std::make_unique<CudaQueue>(*this); }

engine::BackendChoice CudaDevice::makeNode(const std::any& work, const engine::Inputs& in, const engine::Outputs& out) {
    const CurrentGpu gpu(context());
    return nodeOfWork(*this, work, in, out);
}

void CudaDevice::withTrialQueue(engine::FunctionRef<void(CudaQueue&)> trial) {
    const std::scoped_lock lock(trialMutex_);
    if (!trialQueue_) trialQueue_ = std::make_unique<CudaQueue>(*this);
    trial(*trialQueue_);
}

}  // namespace gyre::cuda4dnn

gyre::engine::Device& gyre::engine::openCudaDevice(int number) {
    static std::mutex mutex;
    // Never destroyed: a Net in static storage may outlive it, and the CUDA runtime may be gone by then.
    static auto& devices = *new std::map<int, cuda4dnn::CudaDevice>;
    const std::scoped_lock lock(mutex);
    return devices.try_emplace(number, number).first->second;
}
