#include "core/subnormals.hpp"
#include "kernels/gradient/convolution.hpp"
#include "layers/convolution/conv_attributes.hpp"
#include "layers/gradient/flipped_convolution.hpp"
#include "layers/gradient/operators.hpp"

namespace gyre::engine {
namespace {

/// (X, W, B?, dY) -> (dX, dW, dB), or with only X's shape, (input_shape, W, dY) -> dX.
class ConvolutionGradientLayer final : public Layer {
public:
    ConvolutionGradientLayer(NodeReader& node, ConvOperator forwardOperator, bool hasOnlyShape)
        : attributes_(node, forwardOperator), hasOnlyShape_(hasOnlyShape), dY_(hasOnlyShape ? 2 : 3) {
        if (!hasOnlyShape) requireInputOfGradient(node, B, B, "B");
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectType(W, kFloats);
        in.expectSameType(dY_, W);
        const DataType type = in[W].type;
        const TensorSpec x = inputSpec(in);
        const kernels::ConvolutionShape shape = attributes_.describe(x, in[W]);
        const TensorSpec y(type, windowOutputShape(shape.batch, shape.filters, shape.axes));
        in.expect(dY_, attributes_.inDataFormat(y).shape, "the shape of the convolution's output");

        const Access image = attributes_.dataFormat == DataFormat::NCHW ? Access::ChannelsLast : Access::Dense;
        const Strides strides = image == Access::Dense ? x.strides : channelsLastStrides(x.shape);
        MemoryShapes shapes{
            .outputs = std::vector<TensorSpec>(hasOnlyShape_ ? 1 : 3),
            .internals = {kernels::gradient::convolutionScratchBytes(shape, type, in.settings().threads), 0},
            .access = {Access::None, Access::Dense, Access::None, Access::None}};
        shapes.access[dY_] = image;
        if (in.wantsOutput(X)) shapes.outputs[X] = TensorSpec(type, x.shape, strides);
        if (const auto flipped = flippedFor(in, shape)) {
            shapes.internals[Scratch] = std::max(shapes.internals[Scratch], flipped->scratchBytes());
        }
        if (hasOnlyShape_) return shapes;

        in.expectSameType(B, W);
        attributes_.expectOnePerFilter(in, B, shape.filters);
        if (in.wantsOutput(B)) shapes.outputs[B] = TensorSpec(type, in[B].shape);
        if (in.wantsOutput(W)) {
            shapes.outputs[W] = TensorSpec(type, in[W].shape);
            shapes.access[X] = image;
            if (in[X].type != type) shapes.internals[ConvertedInput] = x.byteSize();
        }
        return shapes;
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        shape_ = attributes_.describe(inputSpec(in), in[W]);
        weightStrides_ = attributes_.asOnnxWeights(TensorSpec(in[W].type, in[W].shape)).strides;
        flipped_ = flippedFor(in, shape_);
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const DataType type = in[W].type;
        const void* x = in[X].data;
        if (out.has(W) && in[X].type != type) {
            convertElements(x, in[X].type, internals[ConvertedInput], type, in[X].total());
            x = internals[ConvertedInput];
        }
        std::optional<FlushSubnormals> flush;
        if (type == DataType::Float32) flush.emplace();
        kernels::gradient::ConvolutionGradients operands{x,           in[W].data,  in[dY_].data, weightStrides_,
                                                         out[X].data, out[W].data, out[B].data};
        if (flipped_) {
            flipped_->run(operands, internals[Scratch], pool);
            if (!out.has(W) && !out.has(B)) return;
            operands.dX = nullptr;
        }
        kernels::gradient::convolutionBackward(shape_, type, operands, internals[Scratch], pool);
    }

    int64_t flops(const Inputs& /*in*/, const Outputs& out) const override {
        const double products = (out.has(X) ? 1 : 0) + (out.has(W) ? 1 : 0);
        return clampedCount(2 * products * shape_.multiplications());
    }

private:
    /// Each gradient has its input's position among the outputs.
    enum Input { X, W, B };
    enum Internal { Scratch, ConvertedInput };

    TensorSpec inputSpec(const Inputs& in) const {
        if (hasOnlyShape_) {
            in.expect(X, {4}, "the four sizes of X");
            return {in[W].type, in.ints(X)};
        }
        if (!contains(kIntegers, in[X].type)) in.expectSameType(X, W);
        return {in[W].type, in[X].shape};
    }

    std::optional<FlippedConvolution> flippedFor(const Inputs& in, const kernels::ConvolutionShape& shape) const {
        if (!in.wantsOutput(X) || in[W].type != DataType::Float32 || !FlippedConvolution::suits(shape)) return {};
        return FlippedConvolution(shape, attributes_, in.settings());
    }

    ConvAttributes attributes_;
    bool hasOnlyShape_;
    size_t dY_;
    kernels::ConvolutionShape shape_;
    Strides weightStrides_;
    std::optional<FlippedConvolution> flipped_;
};

}  // namespace

void registerConvolutionGradients(Registry& registry) {
    using Gradient = ConvolutionGradientLayer;
    constexpr std::string_view kInputs = "X W B? dY";
    constexpr std::string_view kOutputs = "dX? dW? dB?";
    registry.add<Gradient>({"Conv2DGrad", kInputs, kOutputs, kNumbers, 1, 1, kGyreDomain}, ConvOperator::Conv2D, false);
    registry.add<Gradient>({"Conv2DInputGrad", "input_shape W dY", "dX", kIndices, 1, 1, kGyreDomain},
                           ConvOperator::Conv2D, true);
    registry.add<Gradient>({"ConvGrad", kInputs, kOutputs, kNumbers, 1, kNewestOpset, kInternalDomain},
                           ConvOperator::Conv, false);
}

}  // namespace gyre::engine
