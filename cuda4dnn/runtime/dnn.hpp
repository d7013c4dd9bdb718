#pragma once

// cuDNN's convolutions, over compact channels-last tensors.

#include "core/sizes.hpp"

#include <cuda_runtime_api.h>

#include <memory>
#include <optional>
#include <vector>

struct cudnnContext;

namespace gyre::cuda4dnn {

/// cuDNN on one stream of the current GPU.
class Dnn {
public:
    /// Loads the library and its parts, and checks that they suit this build, or fails.
    static void load();

    explicit Dnn(cudaStream_t stream);
    cudnnContext* handle() const { return handle_.get(); }

private:
    std::shared_ptr<cudnnContext> handle_;
};

/// One convolution of float32, without TF32, or of float16 with float32 sums. What cuDNN turns down is an answer and no
/// fault, since there is always another way to compute it.
class DnnConvolution {
public:
    /// cuDNN's fast kernels load this many bytes at once.
    static constexpr size_t kAlignment = 16;

    struct Form {
        /// [batch, channels, spatial...], with two or three spatial axes and fewer than 2^31 elements.
        Shape input;
        Shape output;
        /// [filters, channels of a group, taps...], stored with its second axis last like the others. If transposed,
        /// [channels, filters of a group, taps...].
        Shape weights;
        /// At both ends of each spatial axis.
        Shape pads{};
        Shape strides{};
        Shape dilations{};
        int64_t groups = 1;
        bool transposed = false;
        bool half = false;
    };

    /// All of the convolution's type.
    struct Operands {
        const void* input;
        const void* weights;
        void* output;
        void* workspace;
        size_t workspaceBytes;
    };

    /// output = convolution + residual + bias, and then perhaps Relu.
    struct Fusion {
        const void* bias;
        /// May be null or the output, but not the input.
        const void* residual;
        bool relu;
    };

    static std::optional<DnnConvolution> describe(const Form& form);

    /// Those worth a try, the likeliest to be quickest first.
    std::vector<int> algorithms() const;
    /// Nothing if the algorithm doesn't apply.
    std::optional<size_t> workspaceBytes(const Dnn& dnn, int algorithm) const;
    bool canFuse(int algorithm, bool relu) const;

    /// These return whether cuDNN took the work.
    bool run(const Dnn& dnn, int algorithm, const Operands& operands) const;
    bool runFused(const Dnn& dnn, int algorithm, const Operands& operands, const Fusion& fusion) const;

private:
    struct Descriptors;

    explicit DnnConvolution(std::shared_ptr<const Descriptors> descriptors) : descriptors_(std::move(descriptors)) {}

    std::shared_ptr<const Descriptors> descriptors_;
};

}  // namespace gyre::cuda4dnn
