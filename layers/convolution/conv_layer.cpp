#include "layers/convolution/conv_layer.hpp"

#include "core/device.hpp"
#include "core/memory.hpp"
#include "core/subnormals.hpp"
#include "kernels/convolution/pooled.hpp"
#include "kernels/simd.hpp"
#include "layers/common/conversion_follower.hpp"
#include "layers/common/pooling_follower.hpp"
#include "layers/common/slides.hpp"

namespace gyre::engine {
namespace {

using kernels::ConvolutionMethod;
using kernels::ConvolutionShape;

/// The further form that a kernel derives from a weight's panels, such as Winograd's transformed filters.
class PreparedWeights final : public PackedWeight {
public:
    PreparedWeights(std::shared_ptr<const PackedMatrices> panels, const kernels::ConvolutionKernel& kernel)
        : panels_(std::move(panels)),
          bytes_(static_cast<size_t>(kernel.preparedFloats()) * sizeof(float)),
          prepared_(allocateBytes(bytes_)) {
        kernel.prepare((*panels_)[0], static_cast<float*>(prepared_.get()));
    }

    kernels::ConvolutionOperands operands() const {
        return {(*panels_)[0], static_cast<const float*>(prepared_.get())};
    }
    size_t byteSize() const override { return bytes_; }

private:
    std::shared_ptr<const PackedMatrices> panels_;
    size_t bytes_;
    std::shared_ptr<void> prepared_;
};

size_t scratchBytes(int64_t floatsEach, const Inputs& in) {
    return static_cast<size_t>(checkedMultiply(floatsEach, in.settings().threads * int64_t{sizeof(float)}));
}

/// With no input, every sum is empty: that of a pointwise convolution of no channels, in the output's size.
void dropEmptyInput(ConvolutionShape& shape) {
    for (WindowAxis& axis : shape.axes) axis = {.input = axis.output, .output = axis.output};
    std::fill(shape.axisStrides.begin(), shape.axisStrides.end(), 0);
    shape.channels = 0;
    shape.groups = 1;
    shape.batchStride = 0;
    shape.transposed = false;
}

}  // namespace

void ConvLayer::checkTypes(const Inputs& in) const {
    in.expectType(W, kFloats);
    if (!contains(kIntegers, in[X].type)) in.expectSameType(W, X);
    in.expectSameType(B, W);
    in.expectSameType(S, W);
}

MemoryShapes ConvLayer::getMemoryShapes(const Inputs& in) const {
    checkTypes(in);
    const DataType type = in[W].type;
    const bool converts = in[X].type != type;
    ConvolutionShape shape = attributes_->describe(converts ? TensorSpec(type, in[X].shape) : TensorSpec(in[X]), in[W]);
    attributes_->expectOnePerFilter(in, B, shape.filters);
    attributes_->expectOnePerFilter(in, S, shape.filters);

    const Shape sizes = windowOutputShape(shape.batch, shape.filters, shape.axes);
    checkedTotal(sizes);
    MemoryShapes shapes{.internals = std::vector<size_t>(InternalCount),
                        .access = {converts ? Access::Dense : Access::Strided, Access::Dense}};
    convs_.clear();
    if (sizes.total() > 0) {
        if (in[X].total() == 0) dropEmptyInput(shape);
        convs_.push_back({.shape = std::move(shape)});
        if (converts) shapes.internals[ConvertedInput] = TensorSpec(type, in[X].shape).byteSize();
        if (type == DataType::Float32) {
            planFloat32(in, shapes);
        } else {
            const int64_t doubles = kernels::Float64Convolution::scratchDoubles(convs_[0].shape);
            shapes.internals[Scratch] = static_cast<size_t>(doubles) * sizeof(double);
        }
    }
    shapes.outputs = {outputOf(type, sizes, convs_.empty() ? ConvolutionMethod::Direct : convs_[0].method)};
    return shapes;
}

TensorSpec ConvLayer::outputOf(DataType type, const Shape& sizes, ConvolutionMethod method) const {
    const bool isDense = method == ConvolutionMethod::Planar;
    return attributes_->inDataFormat({type, sizes, isDense ? denseStrides(sizes) : channelsLastStrides(sizes)});
}

kernels::ConvolutionOptions ConvLayer::optionsFor(const FusedConv& conv, const Settings& settings) const {
    const bool onCpu = settings.device == nullptr;
    return {.threads = settings.threads,
            .allowWinograd = !settings.saveMemory && onCpu,
            .allowDenseOutput = attributes_->dataFormat == DataFormat::NCHW && onCpu,
            .weightsAreConstant = conv.weightsAreConstant};
}

void ConvLayer::planFloat32(const Inputs& in, MemoryShapes& shapes) const {
    FusedConv& conv = convs_[0];
    ConvolutionShape& shape = conv.shape;
    conv.weightsAreConstant = in.isKnown(W) && shape.channels > 0;
    const bool isChannelsFirst = attributes_->dataFormat == DataFormat::NCHW;
    const bool canConvert = in[X].type == DataType::Float32;
    kernels::ConvolutionOptions options = optionsFor(conv, in.settings());
    shape.simplify();
    // Only Winograd's transforms can't read every layout.
    options.allowWinograd = options.allowWinograd && (canConvert || shape.channelStride == 1);
    const ConvolutionMethod method = kernels::methodCosts(shape, options).front().method;
    const bool suitsDevice =
        in.settings().device == nullptr || kernels::readsAsItLies(shape, ConvolutionMethod::Direct);
    if (canConvert && !(suitsDevice && kernels::readsAsItLies(shape, method))) {
        shapes.access[X] = isChannelsFirst ? Access::ChannelsLast : Access::Dense;
        const Strides strides = isChannelsFirst ? channelsLastStrides(in[X].shape) : denseStrides(in[X].shape);
        shape = attributes_->describe({in[X].type, in[X].shape, strides}, in[W]);
        shape.simplify();
    }
    if (in.has(B)) conv.epilogue.addBias(B);
    if (in.has(S)) conv.epilogue.scaleBy(S);
    useMethod(method, options, in, shapes.internals);

    if (method != ConvolutionMethod::Planar) shapes.inPlaceInputs = AbsorbedEpilogue::inPlaceInputs(in);
    if (conv.weightsAreConstant) shapes.access[W] = Access::Packed;
}

void ConvLayer::useMethod(ConvolutionMethod method, const kernels::ConvolutionOptions& options, const Inputs& in,
                          std::vector<size_t>& internals) const {
    FusedConv& conv = convs_[0];
    conv.method = method;
    conv.weightLayout = attributes_->weightLayout(conv.shape, method);
    kernel_ = kernels::ConvolutionKernel::create(method, conv.shape, options);
    internals[Scratch] = scratchBytes(kernel_->scratchFloats(), in);
    if (conv.weightsAreConstant) return;
    internals[RunTimeWeights] = conv.weightLayout.packedBytes();
    internals[RunTimePrepared] = static_cast<size_t>(kernel_->preparedFloats()) * sizeof(float);
}

bool ConvLayer::absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                       std::vector<size_t>& internals) {
    if (convs_.empty() || isPooled_ || out.type != DataType::Float32) return false;
    const bool onCpu = in.settings().device == nullptr;
    if (makesDense(follower)) return writeDense(in, internals);
    if (const auto* pooling = dynamic_cast<const PoolingFollower*>(&follower.layer)) {
        return onCpu && !follower.in.wantsOutput(1) && joinPooling(in, pooling->poolingOf(follower.in), internals);
    }
    if (const auto* next = dynamic_cast<const ConvLayer*>(&follower.layer)) {
        return onCpu && follower.link == X && follower.output.type == out.type && join(in, *next, internals);
    }
    const size_t channelAxis = attributes_->dataFormat == DataFormat::NCHW ? 1 : 3;
    return convs_.back().epilogue.absorb(in, out, channelAxis, follower);
}

bool ConvLayer::paysToJoin(const FusedConv& next, int threads) const {
    using kernels::SeparableConvolution;
    const FusedConv& last = convs_.back();
    if (convs_.size() == 1 && last.method == ConvolutionMethod::Direct && next.method == ConvolutionMethod::Depthwise) {
        return SeparableConvolution::paysBefore(last.shape, next.shape, threads);
    }
    return last.method == ConvolutionMethod::Depthwise && next.method == ConvolutionMethod::Direct &&
           SeparableConvolution::paysAfter(last.shape, next.shape, threads);
}

bool ConvLayer::join(const Inputs& in, const ConvLayer& next, std::vector<size_t>& internals) {
    if (next.convs_.empty() || next.attributes_->dataFormat != attributes_->dataFormat) return false;
    const FusedConv& last = convs_.back();
    const FusedConv& added = next.convs_[0];
    if (!last.weightsAreConstant || !added.weightsAreConstant || last.epilogue.hasResidual() ||
        !paysToJoin(added, in.settings().threads)) {
        return false;
    }
    // The follower's inputs after X are appended to this layer's.
    convs_.push_back(added);
    convs_.back().weightInput += in.size() - 1;
    convs_.back().epilogue.shiftInputs(in.size() - 1);
    const size_t middle = convs_[0].method == ConvolutionMethod::Depthwise ? 0 : 1;
    joined_.emplace(middle > 0 ? &convs_[0].shape : nullptr, convs_[middle].shape,
                    middle + 1 < convs_.size() ? &convs_.back().shape : nullptr, in.settings().threads);
    internals[Scratch] = scratchBytes(joined_->scratchFloats(), in);
    return true;
}

bool ConvLayer::joinPooling(const Inputs& in, const kernels::Pooling& pooling, std::vector<size_t>& internals) {
    const FusedConv& conv = convs_[0];
    if (joined_ || conv.method != ConvolutionMethod::Direct || conv.epilogue.hasResidual() ||
        attributes_->dataFormat != DataFormat::NCHW || !kernels::PooledConvolution::pays(conv.shape, pooling)) {
        return false;
    }
    kernel_ = std::make_shared<kernels::PooledConvolution>(conv.shape, pooling, in.settings().threads);
    internals[Scratch] = scratchBytes(kernel_->scratchFloats(), in);
    isPooled_ = true;
    return true;
}

bool ConvLayer::writeDense(const Inputs& in, std::vector<size_t>& internals) {
    const FusedConv& conv = convs_[0];
    kernels::ConvolutionOptions options = optionsFor(conv, in.settings());
    if (joined_ || !options.allowDenseOutput || conv.method == ConvolutionMethod::Planar) return false;
    options.wantsDenseOutput = true;
    // A residual is channels-last by now, and the planar method takes only a dense one.
    options.allowDenseOutput = !conv.epilogue.hasResidual();
    const ConvolutionMethod method = kernels::methodCosts(conv.shape, options).front().method;
    if (method != ConvolutionMethod::Planar && method != ConvolutionMethod::Depthwise) return false;
    useMethod(method, options, in, internals);
    return true;
}

void ConvLayer::finalize(const Inputs& in, const Outputs& /*out*/) {
    for (FusedConv& conv : convs_) {
        if (conv.weightsAreConstant) packWeights(conv, *in[conv.weightInput].weight);
    }
}

void ConvLayer::packWeights(FusedConv& conv, const Weight& weight) const {
    const auto matrices = PackedMatrices::of(weight, conv.weightLayout);
    if (joined_ || kernel_->preparedFloats() == 0) {
        conv.operands.weights = (*matrices)[0];
        conv.packed = matrices;
        return;
    }
    const WeightFormat format{.name = "prepared for convolution",
                              .parameters = {kernels::vectorLanes(), static_cast<int64_t>(conv.method),
                                             static_cast<int64_t>(attributes_->weightOrder),
                                             static_cast<int64_t>(attributes_->op), attributes_->group}};
    const auto prepared =
        weight.derived<PreparedWeights>(format, [&] { return std::make_shared<PreparedWeights>(matrices, *kernel_); });
    conv.operands = prepared->operands();
    conv.packed = prepared;
}

void ConvLayer::forward(const ForwardArgs& args) {
    const Inputs& in = args.in;
    const void* input = in[X].data;
    if (in[X].type != in[W].type) {
        convertElements(input, in[X].type, args.internals[ConvertedInput], in[W].type, in[X].total());
        input = args.internals[ConvertedInput];
    }
    if (in[W].type == DataType::Float64) return forwardFloat64(args, input);

    const FlushSubnormals flush;
    std::array<kernels::ConvolutionOperands, 3> operands;
    for (size_t index = 0; index < convs_.size(); ++index) {
        const FusedConv& conv = convs_[index];
        operands[index] = {conv.operands.weights, conv.operands.prepared, conv.epilogue.bind(in, conv.shape.filters)};
    }
    if (!convs_[0].weightsAreConstant) {
        auto* const packed = static_cast<float*>(args.internals[RunTimeWeights]);
        operands[0].weights = convs_[0].weightLayout.pack(in[W].as<const float>(), packed, args.pool);
        auto* const prepared = static_cast<float*>(args.internals[RunTimePrepared]);
        kernel_->prepare(operands[0].weights, prepared);
        operands[0].prepared = prepared;
    }
    auto* const scratch = static_cast<float*>(args.internals[Scratch]);
    auto* const output = args.out[0].as<float>();
    if (joined_) return joined_->run(static_cast<const float*>(input), operands.data(), output, scratch, args.pool);
    kernel_->run(static_cast<const float*>(input), operands[0], output, scratch, args.pool);
}

void ConvLayer::forwardFloat64(const ForwardArgs& args, const void* input) const {
    const ConvolutionShape& shape = convs_[0].shape;
    const MatrixLayout layout = attributes_->weightLayout(shape, ConvolutionMethod::Direct);
    // The blocks of a transposed convolution's matrix are interleaved, which is how this kernel takes them.
    const kernels::Matrix<double> weights{args.in[W].as<const double>(), layout.depth,
                                          shape.groupFilters() * layout.blocks, layout.depthStride,
                                          layout.columnStride / layout.blocks};
    const kernels::Float64Convolution convolution{static_cast<const double*>(input),
                                                  weights,
                                                  layout.matrixStride,
                                                  args.in[S].as<const double>(),
                                                  args.in[B].as<const double>(),
                                                  args.out[0].as<double>()};
    convolution.run(shape, static_cast<double*>(args.internals[Scratch]), args.pool);
}

BackendChoice ConvLayer::initCUDA(Device& device, const Inputs& in, const Outputs& out) {
    const ConvolutionShape shape = attributes_->describe(in[X], in[W]);
    work::Convolution convolution{.x = attributes_->asChannelsFirst(in[X]),
                                  .w = attributes_->asOnnxWeights(in[W]),
                                  .y = attributes_->asChannelsFirst(out[0]),
                                  .window = slidesOf(shape.axes),
                                  .groups = shape.groups,
                                  .transposed = shape.transposed};
    if (!convs_.empty()) convolution.epilogue = convs_[0].epilogue.describe(in, shape.filters);
    return device.makeNode(convolution, in, out);
}

AxisMap ConvLayer::describeAxes(const Inputs& in, const Outputs& /*out*/) const {
    return attributes_->describeAxes(in[X], in[W]);
}

std::string ConvLayer::kernelName() const {
    if (joined_) return joined_->name();
    return kernel_ ? kernel_->name() : "float64";
}

int64_t ConvLayer::flops(const Inputs& /*in*/, const Outputs& /*out*/) const {
    double total = 0;
    for (const FusedConv& conv : convs_) total += 2 * conv.shape.multiplications();
    return clampedCount(total);
}

}  // namespace gyre::engine
