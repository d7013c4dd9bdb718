// The normalisations that take their statistics from the input. Each only says over which axes, and how its scale and
// bias broadcast.

#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/registry.hpp"
#include "core/work/lines.hpp"
#include "kernels/channel_norms.hpp"
#include "kernels/normalize.hpp"
#include "layers/common/compact_input.hpp"
#include "layers/normalization/normalizer.hpp"
#include "layers/normalization/operators.hpp"

namespace gyre::engine {
namespace {

using kernels::axisRange;
using Spread = Normalizer::Spread;

enum Input { X, Scale, Bias };

float readEpsilon(NodeReader& node) { return node.number("epsilon", 1e-5F); }

/// Statistics are kept in the input's own precision, and in float32 at the least, whatever this asks for.
int64_t readStashType(NodeReader& node) {
    constexpr int64_t kBFloat16 = 16;
    const int64_t number = node.integer("stash_type", 1);
    if (number != kBFloat16 && !contains(kFloats, dataTypeFromOnnx(number))) {
        failModel("the attribute stash_type is {}, expected a floating-point type", dataTypeFromOnnx(number));
    }
    return number;
}

work::Normalization asWork(const Normalizer::Form& form) {
    work::Normalization normalization{{form.x, form.axes}, form.centered, static_cast<float>(form.epsilon)};
    if (form.scale.present()) normalization.scale = {Scale, form.scale};
    if (form.bias.present()) normalization.bias = {Bias, form.bias};
    return normalization;
}

/// Normalises X in whichever compact layout it has.
class NormalizingLayer : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectSameType(Scale, X);
        in.expectSameType(Bias, X);
        const CompactInput x(in[X]);
        return {.outputs = {x.spec},
                .internals = {Normalizer(form(x.spec, in)).scratchBytes()},
                .access = {x.access},
                .inPlaceInputs = 1};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override { normalizer_ = Normalizer(form(in[X], in)); }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        normalizer_.run(in[X].data, in[Scale].data, in[Bias].data, out[0].data, internals[0], pool);
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        const Normalizer::Form whole = form(in[X], in);
        if (whole.spread != Spread::Deviation) return Layer::initCUDA(device, in, out);
        return device.makeNode(asWork(whole), in, out);
    }

protected:
    /// Also checks the shapes.
    virtual Normalizer::Form form(const TensorSpec& x, const Inputs& in) const = 0;

private:
    Normalizer normalizer_;
};

/// A normalisation of groups of channels. On float32 maps that are dense or channels-last it has a kernel of its own,
/// which also applies the activation that follows.
class GroupingLayer : public NormalizingLayer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const final {
        MemoryShapes shapes = NormalizingLayer::getMemoryShapes(in);
        if (const auto groups = kernelForm(shapes.outputs[0], in))
            shapes.internals[0] = std::max(shapes.internals[0], groups->scratchBytes());
        return shapes;
    }

    bool absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                std::vector<size_t>& /*internals*/) final {
        if (in.settings().device != nullptr || activation_ != Activation() || !kernelForm(in[X], in) ||
            follower.output.shape != out.shape || !follower.output.hasStrides(out.strides)) {
            return false;
        }
        const std::optional<Pointwise> step = follower.layer.asPointwise(follower.in, follower.link);
        if (!step || step->kind != Pointwise::Kind::Activate) return false;
        activation_ = step->activation;
        return true;
    }

    void finalize(const Inputs& in, const Outputs& out) final {
        kernel_ = kernelForm(in[X], in);
        if (!kernel_) NormalizingLayer::finalize(in, out);
    }

    void forward(const ForwardArgs& args) final {
        if (!kernel_) return NormalizingLayer::forward(args);
        const auto& [in, out, internals, pool] = args;
        kernels::normalizeGroups(*kernel_, in[X].as<float>(), in[Scale].as<float>(), in[Bias].as<float>(),
                                 out[0].as<float>(), internals[0], pool);
    }

private:
    virtual int64_t groupCount(int64_t channels) const = 0;

    std::optional<kernels::GroupNormalization> kernelForm(const TensorSpec& x, const Inputs& in) const {
        if (x.type != DataType::Float32 || x.total() == 0 || !(x.isDense() || x.isChannelsLast())) return std::nullopt;
        return kernels::GroupNormalization{.batch = x.shape[0],
                                           .channels = x.shape[1],
                                           .groups = groupCount(x.shape[1]),
                                           .pixels = totalOf(x.shape, 2, x.rank()),
                                           .channelsLast = !x.isDense(),
                                           .hasGroupParameters = in[Scale].total() != x.shape[1],
                                           .epsilon = static_cast<float>(form(x, in).epsilon),
                                           .activation = activation_};
    }

    Activation activation_;
    std::optional<kernels::GroupNormalization> kernel_;
};

/// Over the spatial axes of each channel of each sample.
class InstanceNormalizationLayer final : public GroupingLayer {
public:
    explicit InstanceNormalizationLayer(NodeReader& node) : epsilon_(readEpsilon(node)) {}

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        AxisMap axes = keptAxes(mixedFrom(in[X].rank(), 2), out);
        axes.inputs.resize(in.size(), {1});
        return axes;
    }

private:
    int64_t groupCount(int64_t channels) const override { return channels; }

    Normalizer::Form form(const TensorSpec& x, const Inputs& in) const override {
        in.expectRankAtLeast(X, 2, "[batch, channels, spatial...]");
        in.expect(Scale, {x.shape[1]}, "[channels]");
        in.expect(Bias, {x.shape[1]}, "[channels]");
        Shape shape = filledShape(x.rank(), 1);
        shape[1] = x.shape[1];
        const TensorSpec perChannel(x.type, shape);
        return {.x = x, .axes = axisRange(2, x.rank()), .epsilon = epsilon_, .scale = perChannel, .bias = perChannel};
    }

    float epsilon_;
};

/// Over each group of channels of each sample. Before opset 21 the scale and bias are per group, not per channel.
class GroupNormalizationLayer final : public GroupingLayer {
public:
    explicit GroupNormalizationLayer(NodeReader& node)
        : epsilon_(readEpsilon(node)), groups_(node.required<int64_t>("num_groups")), perGroup_(node.opset() < 21) {
        if (groups_ < 1) failModel("the attribute num_groups is {}, expected 1 or more", groups_);
        if (!perGroup_) readStashType(node);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        return keptAxes(mixedFrom(in[X].rank(), 1), out);
    }

private:
    int64_t groupCount(int64_t /*channels*/) const override { return groups_; }

    Normalizer::Form form(const TensorSpec& x, const Inputs& in) const override {
        in.expectRankAtLeast(X, 2, "[batch, channels, spatial...]");
        const int64_t channels = x.shape[1];
        if (channels % groups_ != 0)
            failInput("X has {} channels, expected a multiple of num_groups, {}", channels, groups_);
        for (const size_t input : {Scale, Bias}) {
            in.expect(input, {perGroup_ ? groups_ : channels}, perGroup_ ? "[groups]" : "[channels]");
        }
        const int64_t members = channels / groups_;
        TensorSpec grouped(x.type, {x.shape[0], groups_, members},
                           {x.strides[0], x.strides[1] * members, x.strides[1]});
        Shape parameters{groups_, perGroup_ ? 1 : members};
        for (size_t axis = 2; axis < x.rank(); ++axis) {
            grouped.shape.push_back(x.shape[axis]);
            grouped.strides.push_back(x.strides[axis]);
            parameters.push_back(1);
        }
        const TensorSpec parameter(x.type, parameters);
        return {.x = grouped,
                .axes = axisRange(2, grouped.rank()),
                .epsilon = epsilon_,
                .scale = parameter,
                .bias = parameter};
    }

    float epsilon_;
    int64_t groups_;
    bool perGroup_;
};

class MeanVarianceNormalizationLayer final : public NormalizingLayer {
public:
    explicit MeanVarianceNormalizationLayer(NodeReader& node)
        : axes_(node.find<std::vector<int64_t>>("axes").value_or(std::vector<int64_t>{0, 2, 3})) {}

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t rank = in[X].rank();
        Labels labels = mixedFrom(rank, axes_.empty() ? 0 : rank);
        for (const int64_t axis : axes_) labels[resolveAxis(axis, rank)] = kMixed;
        return keptAxes(labels, out);
    }

private:
    Normalizer::Form form(const TensorSpec& x, const Inputs& /*in*/) const override {
        kernels::AxisSet axes = axisRange(0, axes_.empty() ? x.rank() : 0);
        for (const int64_t axis : axes_) axes.set(resolveAxis(axis, x.rank(), "an entry of axes"));
        return {.x = x, .axes = axes, .spread = Spread::DeviationPlusEpsilon, .epsilon = 1e-9};
    }

    std::vector<int64_t> axes_;
};

class LpNormalizationLayer final : public NormalizingLayer {
public:
    explicit LpNormalizationLayer(NodeReader& node) : axis_(node.integer("axis", -1)), p_(node.integer("p", 2)) {
        if (p_ != 1 && p_ != 2) failModel("the attribute p is {}, expected 1 or 2", p_);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        return keptAxes(mixedAt(in[X].rank(), resolveAxis(axis_, in[X].rank())), out);
    }

private:
    Normalizer::Form form(const TensorSpec& x, const Inputs& /*in*/) const override {
        const size_t axis = resolveAxis(axis_, x.rank());
        return {.x = x,
                .axes = axisRange(axis, axis + 1),
                .centered = false,
                .spread = p_ == 1 ? Spread::L1Norm : Spread::L2Norm};
    }

    int64_t axis_;
    int64_t p_;
};

/// LayerNormalization, and RMSNormalization, which takes no mean: over all axes from `axis` on.
class TrailingNormalizationLayer final : public Layer {
public:
    TrailingNormalizationLayer(NodeReader& node, bool centered)
        : axis_(node.integer("axis", -1)),
          epsilon_(readEpsilon(node)),
          stashType_(readStashType(node)),
          centered_(centered) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        for (const size_t input : {Scale, Bias}) {
            in.expectSameType(input, X);
            if (broadcastShapes(in[X].shape, in[input].shape) != in[X].shape) {
                failInput("{} is {}, expected a shape that broadcasts to that of X, {}", in.name(input),
                          in[input].shape, in[X].shape);
            }
        }
        static constexpr size_t kLayerPrecisions[] = {X, MemoryShapes::kOwnPrecision, MemoryShapes::kOwnPrecision};
        static constexpr size_t kRmsPrecisions[] = {Scale};
        MemoryShapes shapes{.outputs = {{in[X].type, in[X].shape}}, .inPlaceInputs = 1};
        shapes.precisionSources = centered_ ? std::span<const size_t>(kLayerPrecisions) : kRmsPrecisions;
        shapes.outputs.resize(in.outputCount());
        if (worksByRows(in)) return shapes;
        const Normalizer::Form whole = form(in);
        shapes.internals = {Normalizer(whole).scratchBytes()};
        for (const size_t output : {Mean, InvStdDev}) {
            if (!in.wantsOutput(output)) continue;
            shapes.outputs[output] = {dataTypeFromOnnx(stashType_),
                                      kernels::reducedSpec(whole.x, whole.axes, true).shape};
        }
        return shapes;
    }

    /// Exporters spell the scale and the bias as a Mul and an Add.
    bool absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                std::vector<size_t>& /*internals*/) override {
        settle(in);
        if (!rows_ || rows_->bias || follower.in.size() != 2 || follower.output.shape != out.shape ||
            !follower.output.isDense() || !follower.in[1 - follower.link].isDense() ||
            !isOneRow(follower.in[1 - follower.link], in)) {
            return false;
        }
        const std::optional<Pointwise> step = follower.layer.asPointwise(follower.in, follower.link);
        if (!step || step->kind == Pointwise::Kind::Activate) return false;
        std::optional<size_t>& role = step->kind == Pointwise::Kind::Add ? rows_->bias : rows_->scale;
        if (role) return false;
        role = in.size();
        return true;
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        settle(in);
        if (!rows_) normalizer_ = Normalizer(form(in));
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        if (rows_) {
            rows_->form.scale = rows_->scale ? in[*rows_->scale].as<float>() : nullptr;
            rows_->form.bias = rows_->bias ? in[*rows_->bias].as<float>() : nullptr;
            return kernels::normalizeRows(in[X].as<float>(), out[Y].as<float>(), rows_->count, rows_->form, pool);
        }
        const auto statistics =
            normalizer_.run(in[X].data, in[Scale].data, in[Bias].data, out[Y].data, internals[0], pool);
        for (const size_t output : {Mean, InvStdDev}) {
            if (!out.has(output)) continue;
            convertElements(output == Mean ? statistics.mean : statistics.inverseSpread, in[X].type, out[output].data,
                            out[output].type, out[output].total());
        }
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        if (out.has(Mean) || out.has(InvStdDev)) return {.declinedBecause = "the CUDA node gives no statistics"};
        settle(in);
        if (!rows_) return device.makeNode(asWork(form(in)), in, out);
        const TensorSpec row(in[X].type, {rows_->form.size});
        work::Normalization normalization{
            {{row.type, {rows_->count, rows_->form.size}}, axisRange(1, 2)}, centered_, epsilon_, rows_->form.gain};
        if (rows_->scale) normalization.scale = {*rows_->scale, row};
        if (rows_->bias) normalization.bias = {*rows_->bias, row};
        return device.makeNode(normalization, in, out);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t rank = in[X].rank();
        AxisMap axes = keptAxes(mixedFrom(rank, resolveAxis(axis_, rank)), out);
        for (const size_t input : {Scale, Bias}) axes.inputs.push_back(broadcastLabels(in[input].rank(), rank));
        return axes;
    }

private:
    enum Output { Y, Mean, InvStdDev };

    struct Rows {
        kernels::RowNormalization form;
        int64_t count;
        /// Positions among the inputs.
        std::optional<size_t> scale{};
        std::optional<size_t> bias{};
    };

    int64_t rowSize(const Inputs& in) const {
        return totalOf(in[X].shape, resolveAxis(axis_, in[X].rank()), in[X].rank());
    }

    bool isOneRow(const TensorSpec& vector, const Inputs& in) const {
        const size_t axes = in[X].rank() - resolveAxis(axis_, in[X].rank());
        const size_t leading = vector.rank() - std::min(vector.rank(), axes);
        return vector.total() == rowSize(in) && totalOf(vector.shape, 0, leading) == 1;
    }

    static bool hasOneScale(const Inputs& in) { return in.isKnown(Scale) && in[Scale].total() == 1; }

    /// The usual case, which has a kernel of its own.
    bool worksByRows(const Inputs& in) const {
        return in[X].type == DataType::Float32 && rowSize(in) > 0 && (hasOneScale(in) || isOneRow(in[Scale], in)) &&
               (!in.has(Bias) || isOneRow(in[Bias], in)) && !in.wantsOutput(Mean) && !in.wantsOutput(InvStdDev);
    }

    /// Looks at the node's own inputs, before those of followers are added.
    void settle(const Inputs& in) {
        if (rows_ || !worksByRows(in)) return;
        rows_ = Rows{{rowSize(in), epsilon_, centered_}, in[X].total() / rowSize(in)};
        if (hasOneScale(in)) {
            rows_->form.gain = static_cast<float>(in.number(Scale));
        } else {
            rows_->scale = Scale;
        }
        if (in.has(Bias)) rows_->bias = Bias;
    }

    Normalizer::Form form(const Inputs& in) const {
        const auto dense = [&](size_t input) { return TensorSpec(in[input].type, in[input].shape); };
        return {.x = dense(X),
                .axes = axisRange(resolveAxis(axis_, in[X].rank()), in[X].rank()),
                .centered = centered_,
                .epsilon = epsilon_,
                .scale = dense(Scale),
                .bias = dense(Bias)};
    }

    int64_t axis_;
    float epsilon_;
    int64_t stashType_;
    bool centered_;
    std::optional<Rows> rows_;
    Normalizer normalizer_;
};

}  // namespace

void registerStandardizingOperators(Registry& registry) {
    registry.add<InstanceNormalizationLayer>(
        {.name = "InstanceNormalization", .inputs = "input scale B", .outputs = "output"});
    registry.add<GroupNormalizationLayer>({.name = "GroupNormalization", .inputs = "X scale bias", .since = 18});
    registry.add<MeanVarianceNormalizationLayer>({.name = "MeanVarianceNormalization", .inputs = "X", .since = 9});
    registry.add<LpNormalizationLayer>({.name = "LpNormalization", .inputs = "input", .outputs = "output"});
    registry.add<TrailingNormalizationLayer>(
        {.name = "LayerNormalization", .inputs = "X Scale B?", .outputs = "Y Mean? InvStdDev?", .since = 17}, true);
    registry.add<TrailingNormalizationLayer>({.name = "RMSNormalization", .inputs = "X scale", .since = 23}, false);
}

}  // namespace gyre::engine
