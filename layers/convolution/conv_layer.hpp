#pragma once

#include "core/layer.hpp"
#include "kernels/convolution/separable.hpp"
#include "kernels/pooling.hpp"
#include "layers/common/absorbed_epilogue.hpp"
#include "layers/convolution/conv_attributes.hpp"

namespace gyre::engine {

/// Y = conv(X, W) * S + B, where only the operators that passes create have an S. Y is channels-last, unless the
/// planar method is quicker. In float32 it absorbs what its epilogue can do. Unless the plan is for a device, a
/// depthwise convolution is joined with its neighbours, a direct one with a max pooling, and some write a dense Y
/// themselves.
class ConvLayer final : public Layer {
public:
    ConvLayer(NodeReader& node, ConvOperator which)
        : attributes_(std::make_shared<const ConvAttributes>(node, which)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override;
    bool absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                std::vector<size_t>& internals) override;
    void finalize(const Inputs& in, const Outputs& out) override;
    void forward(const ForwardArgs& args) override;
    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override;
    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override;
    std::string kernelName() const override;
    int64_t flops(const Inputs& in, const Outputs& out) const override;

private:
    enum Input { X, W, B, S };
    enum Internal { Scratch, RunTimeWeights, RunTimePrepared, ConvertedInput, InternalCount };

    /// One convolution: the layer's own, or one that it has absorbed.
    struct FusedConv {
        kernels::ConvolutionShape shape;
        kernels::ConvolutionMethod method = kernels::ConvolutionMethod::Direct;
        MatrixLayout weightLayout{};
        size_t weightInput = W;
        bool weightsAreConstant = false;
        AbsorbedEpilogue epilogue{};

        /// From finalize on, for constant weights.
        std::shared_ptr<const PackedWeight> packed{};
        kernels::ConvolutionOperands operands{};
    };

    void checkTypes(const Inputs& in) const;
    /// Completes the first convolution, and the answer's access and internals.
    void planFloat32(const Inputs& in, MemoryShapes& shapes) const;
    /// Makes the first convolution's kernel, and says what scratch memory it needs.
    void useMethod(kernels::ConvolutionMethod method, const kernels::ConvolutionOptions& options, const Inputs& in,
                   std::vector<size_t>& internals) const;
    kernels::ConvolutionOptions optionsFor(const FusedConv& conv, const Settings& settings) const;
    TensorSpec outputOf(DataType type, const Shape& sizes, kernels::ConvolutionMethod method) const;
    /// Whether it would pay to join `next` to the last convolution.
    bool paysToJoin(const FusedConv& next, int threads) const;
    bool join(const Inputs& in, const ConvLayer& next, std::vector<size_t>& internals);
    bool joinPooling(const Inputs& in, const kernels::Pooling& pooling, std::vector<size_t>& internals);
    /// Changes to a method that writes a dense output, if that is quicker than converting the output afterwards.
    bool writeDense(const Inputs& in, std::vector<size_t>& internals);
    void packWeights(FusedConv& conv, const Weight& weight) const;
    void forwardFloat64(const ForwardArgs& args, const void* input) const;

    /// Shared by the copies that plans make of the layer, which are then cheap to make.
    std::shared_ptr<const ConvAttributes> attributes_;

    // The layout of the output depends on the method, so getMemoryShapes chooses it, and keeps it for the other calls.
    /// Empty where the output is.
    mutable std::vector<FusedConv> convs_;
    mutable std::shared_ptr<const kernels::ConvolutionKernel> kernel_;
    /// Takes the kernel's place where there are several convolutions.
    std::optional<kernels::SeparableConvolution> joined_;
    bool isPooled_ = false;
};

}  // namespace gyre::engine
