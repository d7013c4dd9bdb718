// Convolutions of 8-bit numbers.

#include "kernels/integer/convolution.hpp"

#include "core/axes.hpp"
#include "layers/common/window.hpp"
#include "layers/quantized/byte_weights.hpp"
#include "layers/quantized/groups.hpp"
#include "layers/quantized/product_inputs.hpp"
#include "layers/shape/layout.hpp"

#include <optional>
#include <variant>

namespace gyre::engine {
namespace {

class IntegerConvLayer final : public Layer {
public:
    /// With `mayBeSeparate` the node can have the attribute `separate_axes`, for batches of streams. Its one value,
    /// [0], quantises each image by a range of its own.
    IntegerConvLayer(NodeReader& node, const ProductInputs& at, bool mayBeSeparate = false)
        : at_(at.givenBy(node)),
          attributes_(node, {}),
          groups_(node.integer("group", 1)),
          weights_(at_.b),
          epilogue_(at_) {
        if (groups_ < 1) failModel("group is {}, expected 1 or more", groups_);
        isSeparate_ = mayBeSeparate && !node.ints("separate_axes").empty();
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const TensorSpec& x = in[at_.a.values];
        const TensorSpec& w = in[at_.b.values];
        in.expectRankAtLeast(at_.a.values, 3, "[N, C, spatial...]");
        in.expectRank(at_.b.values, x.rank(), "that of x");
        const int64_t channels = x.shape[1], filters = w.shape[0];
        if (channels % groups_ != 0 || filters % groups_ != 0) {
            failInput("{} channels and {} filters don't divide into {} groups", channels, filters, groups_);
        }
        in.expect(at_.b.values, joined({filters, channels / groups_}, spatialSizes(w.shape)),
                  "[filters, C / group, kernel...]");
        if (!at_.isDynamic(in)) at_.a.checkPerTensor(in);
        at_.y.checkPerTensor(in);
        at_.b.checkTypes(in);
        for (const size_t index : {at_.b.scale, at_.b.zeroPoint}) {
            if (in.has(index) && in[index].total() != 1) in.expect(index, {filters}, "a scalar or [filters]");
        }
        in.expectType(at_.bias, typeSet(DataType::Int32));
        if (in.has(at_.bias)) in.expect(at_.bias, {filters}, "[filters]");
        in.expectType(at_.realBias, kFloat32);
        if (in.has(at_.realBias)) in.expect(at_.realBias, {filters}, "[filters]");

        const Convolution convolution = convolutionOf(in);
        const Shape shape = windowOutputShape(x.shape[0], filters, convolution.window);
        MemoryShapes memory{.outputs = {{at_.resultType(in), shape, channelsLastStrides(shape)}},
                            .internals = {0, static_cast<size_t>(filters) * sizeof(float),
                                          at_.isDynamic(in) ? static_cast<size_t>(x.total()) : 0},
                            .access = {convolution.isPlanar ? Access::Dense : Access::ChannelsLast},
                            .inPlaceInputs = ProductEpilogue::inPlaceInputs(in)};
        if (shape.total() == 0) return memory;
        memory.internals[Kernel] =
            std::visit([](const auto& method) { return method.scratchBytes(); }, methodFor(in, convolution));
        weights_.plan(in, layoutOf(convolution), memory);
        return memory;
    }

    bool absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                std::vector<size_t>& /*internals*/) override {
        return epilogue_.absorb(in, out, 1, follower);
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        if (out[0].total() == 0) return;
        const Convolution convolution = convolutionOf(in);
        weights_.prepare(in, layoutOf(convolution));
        method_ = methodFor(in, convolution);
        std::visit([&](auto& method) { method.prepare(in.settings().memoryLimit); }, *method_);
    }

    void forward(const ForwardArgs& args) override {
        const kernels::BytePanels panels = weights_.panels(args.in, args.internals[Weights]);
        const int64_t parts = isSeparate_ ? args.out[0].shape[0] : 1;
        for (int64_t part = 0; part < parts; ++part) convolve(args, panels, part, parts);
    }

    std::string kernelName() const override {
        if (!method_) return {};
        return weights_.kernelName() +
               (std::holds_alternative<kernels::IntegerDepthwise>(*method_) ? " depthwise" : " direct");
    }

    int64_t flops(const Inputs& in, const Outputs& out) const override {
        const Shape& w = in[at_.b.values].shape;
        return clampedCount(2.0 * static_cast<double>(out[0].total()) * static_cast<double>(totalOf(w, 1, w.size())));
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& /*out*/) const override {
        AxisMap axes = attributes_.describeAxes(windowOf(in));
        sumOverChannels(axes, at_.b.values, 1);
        if (isSeparate_) return {.inputs = {{0}}, .outputs = {{0}}};
        if (at_.isDynamic(in)) axes.kind = RangeFitting();
        if (in.has(at_.a.zeroPoint)) {
            if (!in.isKnown(at_.a.zeroPoint)) axes.windows.clear();
            for (SlidingWindow& window : axes.windows) window.fill = in.value(at_.a.zeroPoint);
        }
        return axes;
    }

private:
    enum Internal { Kernel, Scales, Quantized, Weights };
    using Convolution = kernels::IntegerConvolutionShape;
    using Method = std::variant<kernels::IntegerDirect, kernels::IntegerDepthwise>;

    /// One of `parts` equal parts of the batch.
    void convolve(const ForwardArgs& args, const kernels::BytePanels& panels, int64_t part, int64_t parts) const {
        const auto& [in, out, internals, pool] = args;
        const TensorView& x = in[at_.a.values];
        const int64_t count = x.total() / parts, filters = out[0].shape[1];
        auto* bytes = at_.isDynamic(in) ? static_cast<uint8_t*>(internals[Quantized]) : x.as<uint8_t>();
        const Quantization form = at_.isDynamic(in)
                                      ? kernels::quantizeDynamically(x.as<float>() + part * count, bytes, count, pool)
                                      : at_.a.form(in);
        const std::span scales(static_cast<float*>(internals[Scales]), static_cast<size_t>(filters));
        epilogue_.writeScales(in, form.scale, 0, 1, scales);
        kernels::IntegerConvolutionArgs work{
            .input = bytes,
            .zeroPoint = form.zeroPoint + (form.type == DataType::Int8 ? 128 : 0),
            .weights = panels,
            .epilogue = epilogue_.bind(in, out[0], scales, out[0].total() / filters / parts * part),
            .scratch = internals[Kernel]};
        work.epilogue.bias = in[at_.bias].as<int32_t>();
        if (method_) std::visit([&](const auto& method) { method.run(work, args.pool); }, *method_);
    }

    Window windowOf(const Inputs& in) const {
        return attributes_.over(spatialSizes(in[at_.a.values].shape), spatialSizes(in[at_.b.values].shape));
    }

    Convolution convolutionOf(const Inputs& in) const {
        const TensorSpec& x = in[at_.a.values];
        return {.batch = isSeparate_ ? 1 : x.shape[0],
                .channels = x.shape[1],
                .filters = in[at_.b.values].shape[0],
                .groups = groups_,
                .window = windowOf(in),
                .isSigned = x.type == DataType::Int8,
                .isPlanar =
                    x.shape[1] == Convolution::kPlanarChannels && groups_ == 1 && x.isDense() && !x.isChannelsLast()};
    }

    static Method methodFor(const Inputs& in, const Convolution& convolution) {
        if (convolution.isDepthwise()) return kernels::IntegerDepthwise(convolution, in.settings().threads);
        return kernels::IntegerDirect(convolution, in.settings().threads);
    }

    static ByteWeights::Layout layoutOf(const Convolution& convolution) {
        const kernels::ByteMatrix matrix = convolution.weightMatrix();
        return {matrix, convolution.matrices(), {matrix.columns, 1}};
    }

    ProductInputs at_;
    WindowAttributes attributes_;
    int64_t groups_;
    bool isSeparate_ = false;
    ByteWeights weights_;
    ProductEpilogue epilogue_;
    std::optional<Method> method_;
};

}  // namespace

void registerIntegerConvolutionLayers(Registry& registry) {
    registry.add<IntegerConvLayer>({"ConvInteger", "x w x_zero_point? w_zero_point?", "y", kBytes, 10}, kIntegerInputs);
    registry.add<IntegerConvLayer>(
        {"QLinearConv", "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B?", "y", kBytes, 10},
        kLinearInputs);
    registry.add<IntegerConvLayer>({.name = "DynamicQuantizeConv",
                                    .inputs = "x w w_scale w_zero_point?",
                                    .types = kFloat32,
                                    .domain = kInternalDomain},
                                   ProductInputs{.a = {0}, .b = operandAt(1)}, true);
    registry.add<IntegerConvLayer>(
        {.name = "QuantizedConv", .inputs = kQuantizedProductSignature, .types = kBytes, .domain = kInternalDomain},
        kLinearInputs);
}

}  // namespace gyre::engine
