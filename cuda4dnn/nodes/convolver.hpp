#pragma once

#include "cuda4dnn/nodes/pieces.hpp"

namespace gyre::cuda4dnn {

/// A way to compute a convolution.
struct ConvolutionMethod {
    enum class Kind {
        /// gyre's own kernel, which takes everything and applies the whole epilogue.
        Direct,
        /// cuBLAS, where each output pixel depends on one input pixel; then the epilogue's kernel.
        Product,
        /// cuDNN, then the epilogue's kernel.
        Library,
        /// cuDNN with a bias, a residual and Relu.
        FusedLibrary,
    };

    bool operator==(const ConvolutionMethod&) const = default;

    Kind kind = Kind::Direct;
    /// cuDNN's number.
    int algorithm = 0;
};

/// Where the elements of weights lie, seen as [groups, filters of a group, channels of a group, taps...].
struct FilterLayout {
    /// As the model has them.
    static FilterLayout of(const work::Convolution& convolution);
    /// Compact, in the order that suits a method.
    static FilterLayout preferred(const work::Convolution& convolution, ConvolutionMethod::Kind method);

    Shape shape;
    Strides strides;
};

/// A convolution of float32 or float16 tensors by one method. What a library turns down on the day, or can't take for
/// its alignment, goes to the direct kernel.
class Convolver {
public:
    struct Tensors {
        Address input;
        /// With `weightsArrive` as the model has them. Otherwise in the preferred layout and weightType().
        Address weights;
        Address output;
        EpilogueOperands epilogue;
        /// For FusedLibrary: the bias, or zeros, in the operands' type.
        const void* fusedBias;
        void* workspace;
    };

    struct Problem {
        work::Convolution convolution;
        /// What libraries compute in.
        DataType operandType;
        /// At run time, rather than as constants.
        bool weightsArrive;
    };

    /// Those that may apply, the likeliest to be quickest first. Direct is among them only if it may be.
    static std::vector<ConvolutionMethod> candidates(const Problem& problem);

    /// Nothing if the method turns out not to apply, which never happens to Direct. `queue` is any of the device's.
    static std::optional<Convolver> create(const Problem& problem, const ConvolutionMethod& method, CudaQueue& queue);

    const ConvolutionMethod& method() const { return method_; }
    DataType weightType() const { return method_.kind == ConvolutionMethod::Kind::Direct ? DataType::Float32 : type_; }
    size_t workspaceBytes() const { return workspace_.bytes(); }

    /// Returns the kind of method that did the work.
    ConvolutionMethod::Kind enqueue(const Tensors& tensors, CudaQueue& queue) const;

private:
    Convolver(const Problem& problem, const ConvolutionMethod& method);

    void planStaging(const Problem& problem, const TensorSpec& staged, CudaDevice& device);
    /// Nothing if the library doesn't take the work.
    std::optional<ConvolutionMethod::Kind> enqueueLibrary(const Tensors& tensors, const Address& weights,
                                                          CudaQueue& queue) const;
    void enqueueDirect(const Tensors& tensors, const Address& weights, cudaStream_t stream) const;

    ConvolutionMethod method_;
    DataType type_;
    int64_t outputCount_;
    int64_t filters_;
    ConvolveKernel direct_;
    std::optional<DnnConvolution> library_;
    Gemm gemm_;

    // A library reads compact channels-last tensors of its own type, with the same padding at both ends. Whatever isn't
    // so is first copied into the workspace.
    Workspace workspace_;
    bool alwaysStagesInput_ = false;
    std::optional<Copier> copyInput_;
    std::optional<Resampler> padInput_;
    DeviceOperand zero_;
    std::optional<Copier> copyWeights_;
    size_t inputOffset_ = 0;
    size_t weightsOffset_ = 0;
    size_t sumsOffset_ = 0;
    size_t libraryOffset_ = 0;
    size_t libraryBytes_ = 0;
};

}  // namespace gyre::cuda4dnn
