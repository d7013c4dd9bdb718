#include "cuda4dnn/runtime/dnn.hpp"

#include "core/capture_gate.hpp"
#include "core/tensor_view.hpp"
#include "cuda4dnn/runtime/dnn_calls.hpp"

#include <algorithm>
#include <array>

namespace gyre::cuda4dnn {
namespace {

struct Functions {
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnGetErrorString);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnGetCudartVersion);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnOpsVersionCheck);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnCnnVersionCheck);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnAdvVersionCheck);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnCreate);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnDestroy);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnSetStream);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnCreateTensorDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnSetTensorNdDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnDestroyTensorDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnCreateFilterDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnSetFilterNdDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnDestroyFilterDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnCreateActivationDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnSetActivationDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnDestroyActivationDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnCreateConvolutionDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnSetConvolutionNdDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnSetConvolutionGroupCount);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnSetConvolutionMathType);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnDestroyConvolutionDescriptor);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnGetConvolutionForwardWorkspaceSize);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnGetConvolutionBackwardDataWorkspaceSize);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnConvolutionForward);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnConvolutionBiasActivationForward);
    GYRE_LIBRARY_FUNCTION(Dnn, cudnnConvolutionBackwardData);
};

const Functions& library() {
    static const Functions functions;
    return functions;
}

std::array<int, CUDNN_DIM_MAX> asInts(const Shape& sizes) {
    std::array<int, CUDNN_DIM_MAX> result{};
    std::transform(sizes.begin(), sizes.end(), result.begin(), [](int64_t size) { return static_cast<int>(size); });
    return result;
}

// Factors are float32 for float16 tensors too.
constexpr float kOne = 1;
constexpr float kZero = 0;

}  // namespace

void check(cudnnStatus_t status, std::string_view doing) {
    if (status == CUDNN_STATUS_SUCCESS) return;
    if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
        engine::failResource("the GPU has too little memory for cuDNN");
    }
    engine::failResource("cuDNN failed while {}: {}", doing, library().cudnnGetErrorString(status));
}

void Dnn::load() {
    const Functions& dnn = library();
    const size_t builtFor = dnn.cudnnGetCudartVersion() / 1000;
    if (builtFor != CUDART_VERSION / 1000) {
        engine::failUnsupported(
            "the CUDA back end can't be used: the libcudnn.so.{} that was found is for CUDA {}, and this build needs "
            "the one for CUDA {}. Put its folder first in LD_LIBRARY_PATH",
            CUDNN_MAJOR, builtFor, CUDART_VERSION / 1000);
    }
    for (const auto checkVersions : {dnn.cudnnOpsVersionCheck, dnn.cudnnCnnVersionCheck, dnn.cudnnAdvVersionCheck}) {
        if (const cudnnStatus_t status = checkVersions(); status != CUDNN_STATUS_SUCCESS) {
            engine::failUnsupported("the CUDA back end can't be used: the parts of cuDNN don't belong together ({})",
                                    dnn.cudnnGetErrorString(status));
        }
    }
}

Dnn::Dnn(cudaStream_t stream) {
    cudnnHandle_t created = nullptr;
    engine::betweenCaptures([&] { check(library().cudnnCreate(&created), "starting"); });
    handle_ = own(created, library().cudnnDestroy);
    check(library().cudnnSetStream(handle(), stream), "starting");
}

struct DnnConvolution::Descriptors {
    template <typename Handle>
    using Shared = std::shared_ptr<std::remove_pointer_t<Handle>>;

    static Shared<cudnnTensorDescriptor_t> tensor() {
        return create(library().cudnnCreateTensorDescriptor, library().cudnnDestroyTensorDescriptor);
    }
    static Shared<cudnnActivationDescriptor_t> activation() {
        return create(library().cudnnCreateActivationDescriptor, library().cudnnDestroyActivationDescriptor);
    }

    bool transposed = false;
    Shared<cudnnTensorDescriptor_t> input = tensor();
    Shared<cudnnTensorDescriptor_t> output = tensor();
    Shared<cudnnTensorDescriptor_t> bias = tensor();
    Shared<cudnnActivationDescriptor_t> identity = activation();
    Shared<cudnnActivationDescriptor_t> relu = activation();
    Shared<cudnnFilterDescriptor_t> weights =
        create(library().cudnnCreateFilterDescriptor, library().cudnnDestroyFilterDescriptor);
    Shared<cudnnConvolutionDescriptor_t> window =
        create(library().cudnnCreateConvolutionDescriptor, library().cudnnDestroyConvolutionDescriptor);
};

std::optional<DnnConvolution> DnnConvolution::describe(const Form& form) {
    const Functions& dnn = library();
    const auto all = std::make_shared<Descriptors>();
    all->transposed = form.transposed;
    const cudnnDataType_t type = form.half ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
    const auto rank = static_cast<int>(form.input.size());
    const auto setTensor = [&](cudnnTensorDescriptor_t tensor, const Shape& shape) {
        return dnn.cudnnSetTensorNdDescriptor(tensor, type, rank, asInts(shape).data(),
                                              asInts(engine::channelsLastStrides(shape)).data());
    };
    Shape biasShape = engine::filledShape(form.output.size(), 1);
    biasShape[1] = form.output[1];
    const cudnnStatus_t statuses[] = {
        setTensor(all->input.get(), form.input),
        setTensor(all->output.get(), form.output),
        setTensor(all->bias.get(), biasShape),
        dnn.cudnnSetFilterNdDescriptor(all->weights.get(), type, CUDNN_TENSOR_NHWC, rank, asInts(form.weights).data()),
        dnn.cudnnSetConvolutionNdDescriptor(all->window.get(), rank - 2, asInts(form.pads).data(),
                                            asInts(form.strides).data(), asInts(form.dilations).data(),
                                            CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
        dnn.cudnnSetConvolutionGroupCount(all->window.get(), static_cast<int>(form.groups)),
        // The default would allow TF32.
        dnn.cudnnSetConvolutionMathType(all->window.get(), form.half ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH),
        // The flag is deprecated, and only some of cuDNN's engines obey it. So each fused call is tried with NaN.
        dnn.cudnnSetActivationDescriptor(all->identity.get(), CUDNN_ACTIVATION_IDENTITY, CUDNN_PROPAGATE_NAN, 0),
        dnn.cudnnSetActivationDescriptor(all->relu.get(), CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0),
    };
    if (!std::all_of(std::begin(statuses), std::end(statuses), succeeded)) return std::nullopt;
    return DnnConvolution(all);
}

std::vector<int> DnnConvolution::algorithms() const {
    // Left out are FFT and Winograd, which spread a NaN or an outlier beyond its windows, and any algorithm whose sums
    // have no fixed order.
    if (descriptors_->transposed) return {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1};
    return {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM};
}

std::optional<size_t> DnnConvolution::workspaceBytes(const Dnn& dnn, int algorithm) const {
    const Descriptors& all = *descriptors_;
    size_t bytes = 0;
    const cudnnStatus_t status =
        all.transposed ? library().cudnnGetConvolutionBackwardDataWorkspaceSize(
                             dnn.handle(), all.weights.get(), all.input.get(), all.window.get(), all.output.get(),
                             static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm), &bytes)
                       : library().cudnnGetConvolutionForwardWorkspaceSize(
                             dnn.handle(), all.input.get(), all.weights.get(), all.window.get(), all.output.get(),
                             static_cast<cudnnConvolutionFwdAlgo_t>(algorithm), &bytes);
    return succeeded(status) ? std::optional(bytes) : std::nullopt;
}

bool DnnConvolution::canFuse(int algorithm, bool relu) const {
    return !descriptors_->transposed && (relu || algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM);
}

bool DnnConvolution::run(const Dnn& dnn, int algorithm, const Operands& operands) const {
    const Descriptors& all = *descriptors_;
    // A transposed convolution is the gradient, by its input, of the plain one from its output to its input.
    if (all.transposed) {
        return succeeded(library().cudnnConvolutionBackwardData(
            dnn.handle(), &kOne, all.weights.get(), operands.weights, all.input.get(), operands.input, all.window.get(),
            static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm), operands.workspace, operands.workspaceBytes, &kZero,
            all.output.get(), operands.output));
    }
    return succeeded(library().cudnnConvolutionForward(
        dnn.handle(), &kOne, all.input.get(), operands.input, all.weights.get(), operands.weights, all.window.get(),
        static_cast<cudnnConvolutionFwdAlgo_t>(algorithm), operands.workspace, operands.workspaceBytes, &kZero,
        all.output.get(), operands.output));
}

bool DnnConvolution::runFused(const Dnn& dnn, int algorithm, const Operands& operands, const Fusion& fusion) const {
    const Descriptors& all = *descriptors_;
    // The call needs a residual. With a factor of 0 the output can stand in.
    const bool adds = fusion.residual != nullptr;
    return succeeded(library().cudnnConvolutionBiasActivationForward(
        dnn.handle(), &kOne, all.input.get(), operands.input, all.weights.get(), operands.weights, all.window.get(),
        static_cast<cudnnConvolutionFwdAlgo_t>(algorithm), operands.workspace, operands.workspaceBytes,
        adds ? &kOne : &kZero, all.output.get(), adds ? fusion.residual : operands.output, all.bias.get(), fusion.bias,
        (fusion.relu ? all.relu : all.identity).get(), all.output.get(), operands.output));
}

}  // namespace gyre::cuda4dnn
