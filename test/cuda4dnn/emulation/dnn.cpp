// cuDNN's convolutions, for compact channels-last tensors alone.

#include "cuda4dnn/emulation/emulation.hpp"
#include "cuda4dnn/emulation/stand_ins.hpp"

#include <cuda_fp16.h>
#include <cudnn.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

// NOLINTBEGIN(readability-identifier-naming): the names are cuDNN's.
struct cudnnContext {
    cudaStream_t stream = nullptr;
};

/// Also a filter. Its second axis is stored last.
struct cudnnTensorStruct {
    size_t total() const { return std::accumulate(sizes.begin(), sizes.end(), size_t{1}, std::multiplies()); }
    size_t pixels() const { return total() / sizes[0] / sizes[1]; }

    cudnnDataType_t type = CUDNN_DATA_FLOAT;
    std::vector<int> sizes;
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
    std::vector<int> pads, strides, dilations;
    int groups = 1;
    cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

struct cudnnActivationStruct {
    cudnnActivationMode_t mode = CUDNN_ACTIVATION_SIGMOID;
};
// NOLINTEND(readability-identifier-naming)

namespace gyre::emulation {
namespace {

using Described = cudnnTensorStruct;

/// What every algorithm asks for, so that a caller which forgets it is found out.
constexpr size_t kWorkspaceBytes = 1000;

/// The plain convolution from `wide` to `narrow`.
struct Convolution {
    bool isValid() const {
        const size_t rank = wide.sizes.size();
        if (narrow.sizes.size() != rank || filters.sizes.size() != rank || window.pads.size() + 2 != rank) return false;
        for (size_t axis = 2; axis < rank; ++axis) {
            const int span = (filters.sizes[axis] - 1) * window.dilations[axis - 2] + 1;
            const int room = wide.sizes[axis] + 2 * window.pads[axis - 2] - span;
            if (room < 0 || narrow.sizes[axis] != room / window.strides[axis - 2] + 1) return false;
        }
        // Any other mode may round float32 to TF32, or keeps float16 off the tensor cores.
        const cudnnMathType_t math = wide.type == CUDNN_DATA_HALF ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH;
        return wide.type == narrow.type && wide.type == filters.type && window.math == math &&
               wide.sizes[0] == narrow.sizes[0] && wide.sizes[1] == filters.sizes[1] * window.groups &&
               narrow.sizes[1] == filters.sizes[0] && filters.sizes[0] % window.groups == 0;
    }

    /// The pixel of `wide` that a tap of a pixel of `narrow` reads, or -1.
    int64_t sourceOf(int64_t pixel, int64_t tap) const {
        int64_t source = 0, step = 1;
        for (size_t axis = wide.sizes.size(); axis-- > 2;) {
            const int64_t position = pixel % narrow.sizes[axis] * window.strides[axis - 2] +
                                     tap % filters.sizes[axis] * window.dilations[axis - 2] - window.pads[axis - 2];
            if (position < 0 || position >= wide.sizes[axis]) return -1;
            source += position * std::exchange(step, step * wide.sizes[axis]);
            pixel /= narrow.sizes[axis];
            tap /= filters.sizes[axis];
        }
        return source + pixel * step;
    }

    /// Calls `visit(inWide, inFilters, inNarrow, channels)` with the offsets of each run of terms.
    template <typename Visitor>
    void forEachRun(const Visitor& visit) const {
        const auto taps = static_cast<int64_t>(filters.pixels());
        const int64_t count = filters.sizes[0], channels = filters.sizes[1], ofGroup = count / window.groups;
        for (int64_t pixel = 0; pixel < static_cast<int64_t>(narrow.total()) / count; ++pixel) {
            for (int64_t tap = 0; tap < taps; ++tap) {
                const int64_t source = sourceOf(pixel, tap);
                for (int64_t filter = 0; source >= 0 && filter < count; ++filter) {
                    visit(source * wide.sizes[1] + filter / ofGroup * channels, (filter * taps + tap) * channels,
                          pixel * count + filter, channels);
                }
            }
        }
    }

    Described wide;
    Described filters;
    Described narrow;
    cudnnConvolutionStruct window;
};

bool holds(const Described& tensor, const void* data) {
    return reinterpret_cast<uintptr_t>(data) % 16 == 0 &&
           isDeviceMemory(data, tensor.total() * (tensor.type == CUDNN_DATA_HALF ? 2 : 4));
}

std::vector<double> read(const Described& tensor, const void* data) {
    std::vector<double> values(tensor.total());
    for (size_t k = 0; k < values.size(); ++k) {
        values[k] = tensor.type == CUDNN_DATA_HALF ? __half2float(static_cast<const __half*>(data)[k])
                                                   : static_cast<const float*>(data)[k];
    }
    return values;
}

void write(const std::vector<double>& values, const Described& tensor, void* data) {
    for (size_t k = 0; k < values.size(); ++k) {
        if (tensor.type == CUDNN_DATA_HALF) {
            static_cast<__half*>(data)[k] = __float2half(static_cast<float>(values[k]));
        } else {
            static_cast<float*>(data)[k] = static_cast<float>(values[k]);
        }
    }
}

std::vector<double> sumsOf(const Convolution& convolution, const void* x, const void* w) {
    const std::vector<double> input = read(convolution.wide, x), weights = read(convolution.filters, w);
    std::vector<double> sums(convolution.narrow.total());
    convolution.forEachRun([&](int64_t from, int64_t weight, int64_t to, int64_t channels) {
        sums[to] = std::inner_product(&input[from], &input[from] + channels, &weights[weight], sums[to]);
    });
    return sums;
}

float factorAt(const void* address) { return *static_cast<const float*>(address); }

/// The checks that all calls share, and then their work, which spoils the workspace.
cudnnStatus_t submit(cudnnHandle_t handle, const Convolution& convolution, const void* wide, const void* filters,
                     const void* narrow, void* workspace, size_t workspaceBytes, std::function<void()> work) {
    if (!convolution.isValid() || !holds(convolution.wide, wide) || !holds(convolution.filters, filters) ||
        !holds(convolution.narrow, narrow) || workspaceBytes < kWorkspaceBytes ||
        !isDeviceMemory(workspace, workspaceBytes)) {
        // The back end would quietly turn to another method.
        enqueue(handle->stream, [] { reportFault("cuDNN was called with wrong descriptors or addresses"); });
        return CUDNN_STATUS_BAD_PARAM;
    }
    if (dnnSupport() == DnnSupport::Nothing) return CUDNN_STATUS_NOT_SUPPORTED;
    const cudaError_t error = enqueue(handle->stream, [=] {
        ++counts().kernels;
        std::fill_n(static_cast<char*>(workspace), workspaceBytes, -1);
        work();
    });
    return error == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

cudnnStatus_t forward(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t xDescriptor, const void* x,
                      cudnnFilterDescriptor_t wDescriptor, const void* w, cudnnConvolutionDescriptor_t window,
                      cudnnConvolutionFwdAlgo_t /*algorithm*/, void* workspace, size_t workspaceBytes, const void* beta,
                      cudnnTensorDescriptor_t yDescriptor, void* y) {
    if (factorAt(alpha) != 1 || factorAt(beta) != 0) return CUDNN_STATUS_NOT_SUPPORTED;
    const Convolution convolution{*xDescriptor, *wDescriptor, *yDescriptor, *window};
    return submit(handle, convolution, x, w, y, workspace, workspaceBytes,
                  [=] { write(sumsOf(convolution, x, w), convolution.narrow, y); });
}

cudnnStatus_t forwardFused(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t xDescriptor, const void* x,
                           cudnnFilterDescriptor_t wDescriptor, const void* w, cudnnConvolutionDescriptor_t window,
                           cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t workspaceBytes,
                           const void* zFactor, cudnnTensorDescriptor_t zDescriptor, const void* z,
                           cudnnTensorDescriptor_t biasDescriptor, const void* bias,
                           cudnnActivationDescriptor_t activation, cudnnTensorDescriptor_t yDescriptor, void* y) {
    const bool relu = activation->mode == CUDNN_ACTIVATION_RELU;
    const bool isPlain =
        activation->mode == CUDNN_ACTIVATION_IDENTITY && algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
    if (dnnSupport() == DnnSupport::NoFusion || factorAt(alpha) != 1 || !(relu || isPlain)) {
        return CUDNN_STATUS_NOT_SUPPORTED;
    }
    const Described ofBias = *biasDescriptor;
    if (x == z || x == y || zDescriptor->sizes != yDescriptor->sizes || !holds(*zDescriptor, z) ||
        !holds(ofBias, bias) || ofBias.type != yDescriptor->type || ofBias.sizes.size() != yDescriptor->sizes.size() ||
        ofBias.sizes[1] != yDescriptor->sizes[1] || ofBias.total() != static_cast<size_t>(ofBias.sizes[1])) {
        return CUDNN_STATUS_BAD_PARAM;
    }
    const Convolution convolution{*xDescriptor, *wDescriptor, *yDescriptor, *window};
    return submit(handle, convolution, x, w, y, workspace, workspaceBytes, [=, factor = factorAt(zFactor)] {
        std::vector<double> sums = sumsOf(convolution, x, w);
        const std::vector<double> residual = read(convolution.narrow, z), biases = read(ofBias, bias);
        for (size_t k = 0; k < sums.size(); ++k) {
            sums[k] += biases[k % biases.size()] +
                       (factor != 0 || dnnSupport() == DnnSupport::AlwaysReadingResidual ? factor * residual[k] : 0);
            if (relu && (sums[k] < 0 || (std::isnan(sums[k]) && dnnSupport() == DnnSupport::LosingNaN))) sums[k] = 0;
        }
        write(sums, convolution.narrow, y);
    });
}

cudnnStatus_t backwardData(cudnnHandle_t handle, const void* alpha, cudnnFilterDescriptor_t wDescriptor, const void* w,
                           cudnnTensorDescriptor_t dyDescriptor, const void* dy, cudnnConvolutionDescriptor_t window,
                           cudnnConvolutionBwdDataAlgo_t /*algorithm*/, void* workspace, size_t workspaceBytes,
                           const void* beta, cudnnTensorDescriptor_t dxDescriptor, void* dx) {
    if (factorAt(alpha) != 1 || factorAt(beta) != 0) return CUDNN_STATUS_NOT_SUPPORTED;
    const Convolution convolution{*dxDescriptor, *wDescriptor, *dyDescriptor, *window};
    return submit(handle, convolution, dx, w, dy, workspace, workspaceBytes, [=] {
        const std::vector<double> input = read(convolution.narrow, dy), weights = read(convolution.filters, w);
        std::vector<double> sums(convolution.wide.total());
        convolution.forEachRun([&](int64_t to, int64_t weight, int64_t from, int64_t channels) {
            for (int64_t k = 0; k < channels; ++k) sums[to + k] += input[from] * weights[weight + k];
        });
        write(sums, convolution.wide, dx);
    });
}

cudnnStatus_t forwardWorkspace(cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t /*x*/, cudnnFilterDescriptor_t /*w*/,
                               cudnnConvolutionDescriptor_t /*window*/, cudnnTensorDescriptor_t /*y*/,
                               cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
    *bytes = kWorkspaceBytes;
    return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t backwardWorkspace(cudnnHandle_t /*handle*/, cudnnFilterDescriptor_t /*w*/, cudnnTensorDescriptor_t /*dy*/,
                                cudnnConvolutionDescriptor_t /*window*/, cudnnTensorDescriptor_t /*dx*/,
                                cudnnConvolutionBwdDataAlgo_t /*algorithm*/, size_t* bytes) {
    *bytes = kWorkspaceBytes;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t successIf(bool isRight) { return isRight ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM; }

bool allAtLeast(const std::vector<int>& numbers, int least) {
    return std::all_of(numbers.begin(), numbers.end(), [&](int number) { return number >= least; });
}

cudnnStatus_t setFilter(Described* filter, cudnnDataType_t type, cudnnTensorFormat_t format, int rank,
                        const int* sizes) {
    *filter = {type, {sizes, sizes + rank}};
    return successIf(format == CUDNN_TENSOR_NHWC && (rank == 4 || rank == 5) && allAtLeast(filter->sizes, 1));
}

cudnnStatus_t setTensor(Described* tensor, cudnnDataType_t type, int rank, const int* sizes, const int* strides) {
    // A recurrent layer's state, which is dense.
    if (rank == 3) return successIf(strides[2] == 1 && strides[1] == sizes[2] && strides[0] == sizes[1] * sizes[2]);
    bool isChannelsLast = strides[1] == 1;
    int expected = sizes[1];
    for (int axis = rank; axis-- > 2; expected *= sizes[axis]) isChannelsLast &= strides[axis] == expected;
    return setFilter(tensor, type, isChannelsLast && strides[0] == expected ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW,
                     rank, sizes);
}

cudnnStatus_t setWindow(cudnnConvolutionDescriptor_t window, int axes, const int* pads, const int* strides,
                        const int* dilations, cudnnConvolutionMode_t mode, cudnnDataType_t sums) {
    window->pads.assign(pads, pads + axes);
    window->strides.assign(strides, strides + axes);
    window->dilations.assign(dilations, dilations + axes);
    return successIf(mode == CUDNN_CROSS_CORRELATION && sums == CUDNN_DATA_FLOAT && allAtLeast(window->pads, 0) &&
                     allAtLeast(window->strides, 1) && allAtLeast(window->dilations, 1));
}

cudnnStatus_t setActivation(cudnnActivationDescriptor_t activation, cudnnActivationMode_t mode,
                            cudnnNanPropagation_t /*nan*/, double /*coefficient*/) {
    activation->mode = mode;
    return CUDNN_STATUS_SUCCESS;
}

template <typename T, typename Value, Value T::*member>
cudnnStatus_t set(T* object, Value value) {
    object->*member = value;
    return CUDNN_STATUS_SUCCESS;
}

template <typename T>
cudnnStatus_t create(T** object) {
    *object = new T;
    return CUDNN_STATUS_SUCCESS;
}

template <typename T>
cudnnStatus_t destroy(T* object) {
    expectLibrariesRunning();
    delete object;
    return CUDNN_STATUS_SUCCESS;
}

/// Both this and destroyHandle() may wait for the whole GPU.
cudnnStatus_t createHandle(cudnnHandle_t* handle) {
    cudaDeviceSynchronize();
    return create(handle);
}

cudnnStatus_t destroyHandle(cudnnHandle_t handle) {
    cudaDeviceSynchronize();
    return destroy(handle);
}

size_t cudaVersion() { return machine().dnnCudaVersion; }

cudnnStatus_t checkVersions() {
    return machine().dnnPartsMatch ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH;
}

cudnnStatus_t setFilterDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type, cudnnTensorFormat_t format,
                                  int rank, const int* sizes) {
    return setFilter(filter, type, format, rank, sizes);
}

const char* errorString(cudnnStatus_t /*status*/) { return "it is not emulated"; }

}  // namespace

cudaStream_t streamOf(const cudnnContext& handle) { return handle.stream; }

DnnSupport& dnnSupport() {
    static DnnSupport support = DnnSupport::Everything;
    return support;
}

void* findDnnStandIn(std::string_view name) {
// The cast checks each against cuDNN's own declaration.
#define STAND_IN(function, ...) \
    { #function, reinterpret_cast < void*>(static_cast <decltype(&function)>(&__VA_ARGS__)) }
    using Window = cudnnConvolutionStruct;
    const std::pair<std::string_view, void*> functions[] = {
        STAND_IN(cudnnGetErrorString, errorString),
        STAND_IN(cudnnGetCudartVersion, cudaVersion),
        STAND_IN(cudnnOpsVersionCheck, checkVersions),
        STAND_IN(cudnnCnnVersionCheck, checkVersions),
        STAND_IN(cudnnAdvVersionCheck, checkVersions),
        STAND_IN(cudnnCreate, createHandle),
        STAND_IN(cudnnDestroy, destroyHandle),
        STAND_IN(cudnnSetStream, set<cudnnContext, cudaStream_t, &cudnnContext::stream>),
        STAND_IN(cudnnCreateTensorDescriptor, create),
        STAND_IN(cudnnSetTensorNdDescriptor, setTensor),
        STAND_IN(cudnnDestroyTensorDescriptor, destroy),
        STAND_IN(cudnnCreateFilterDescriptor, create),
        STAND_IN(cudnnSetFilterNdDescriptor, setFilterDescriptor),
        STAND_IN(cudnnDestroyFilterDescriptor, destroy),
        STAND_IN(cudnnCreateActivationDescriptor, create),
        STAND_IN(cudnnSetActivationDescriptor, setActivation),
        STAND_IN(cudnnDestroyActivationDescriptor, destroy),
        STAND_IN(cudnnCreateConvolutionDescriptor, create),
        STAND_IN(cudnnSetConvolutionNdDescriptor, setWindow),
        STAND_IN(cudnnSetConvolutionGroupCount, set<Window, int, &Window::groups>),
        STAND_IN(cudnnSetConvolutionMathType, set<Window, cudnnMathType_t, &Window::math>),
        STAND_IN(cudnnDestroyConvolutionDescriptor, destroy),
        STAND_IN(cudnnGetConvolutionForwardWorkspaceSize, forwardWorkspace),
        STAND_IN(cudnnGetConvolutionBackwardDataWorkspaceSize, backwardWorkspace),
        STAND_IN(cudnnConvolutionForward, forward),
        STAND_IN(cudnnConvolutionBiasActivationForward, forwardFused),
        STAND_IN(cudnnConvolutionBackwardData, backwardData),
    };
#undef STAND_IN
    for (const auto& [known, function] : functions) {
        if (known == name) return function;
    }
    return findDnnRnnStandIn(name);
}

}  // namespace gyre::emulation
