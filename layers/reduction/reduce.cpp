// The Reduce operators and global pooling.

#include "kernels/reduce.hpp"

#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/registry.hpp"
#include "core/work/lines.hpp"
#include "layers/common/compact_input.hpp"
#include "layers/reduction/operators.hpp"

namespace gyre::engine {
namespace {

using kernels::AxisSet;
using kernels::Reducer;
using kernels::ReduceRule;
using Finish = ReduceRule::Finish;

std::optional<work::Reduction::Fold> foldOf(Reducer reducer) {
    using enum work::Reduction::Fold;
    switch (reducer) {
        case Reducer::Sum: return Sum;
        case Reducer::AbsSum: return AbsSum;
        case Reducer::SquareSum: return SquareSum;
        case Reducer::Max: return Max;
        case Reducer::Min: return Min;
        case Reducer::Product: return Product;
        default: return std::nullopt;
    }
}

work::Reduction::Finish finishOf(Finish finish) {
    using enum work::Reduction::Finish;
    return finish == Finish::Mean ? Mean : finish == Finish::Root ? Root : finish == Finish::Log ? Log : None;
}

/// Reduces the axes of its first input that a subclass chooses.
class ReductionLayer : public Layer {
public:
    ReductionLayer(const ReduceRule& rule, bool keepAxes) : rule_(rule), keepAxes_(keepAxes) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const final {
        const CompactInput x(in[0]);
        const AxisSet axes = reducedAxes(in);
        MemoryShapes shapes{.outputs = {kernels::reducedSpec(x.spec, axes, keepAxes_)},
                            .internals = {kernels::Reduction(x.spec, axes, rule_).scratchBytes()},
                            .access = {x.access}};
        shapes.access.resize(in.size(), Access::None);
        return shapes;
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) final {
        reduction_ = kernels::Reduction(in[0], reducedAxes(in), rule_);
    }

    void forward(const ForwardArgs& args) final {
        reduction_.run(args.in[0].data, args.out[0].data, args.internals[0], args.pool);
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) final {
        const std::optional<work::Reduction::Fold> fold = foldOf(rule_.reducer);
        if (!fold) return Layer::initCUDA(device, in, out);
        const AxisSet axes = reducedAxes(in);
        const Strides strides = kernels::reducedSpec(in[0], axes, true).strides;
        return device.makeNode(work::Reduction{{in[0], axes}, strides, *fold, finishOf(rule_.finish)}, in, out);
    }

    int64_t flops(const Inputs& in, const Outputs& /*out*/) const final { return in[0].total(); }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const final {
        const AxisSet reduced = reducedAxes(in);
        Labels labels = countedLabels(in[0].rank());
        for (size_t axis = 0; axis < labels.size(); ++axis) {
            if (reduced[axis]) labels[axis] = kMixed;
        }
        AxisMap axes = reductionAxes(labels, out);
        if (rule_.reducer == Reducer::Product) axes.arithmetic = Arithmetic::Product;
        return axes;
    }

private:
    virtual AxisSet reducedAxes(const Inputs& in) const = 0;

    ReduceRule rule_;
    bool keepAxes_;
    kernels::Reduction reduction_;
};

/// The axes are an attribute until opset `axesInputSince`, and then an input. None means all of them, unless
/// noop_with_empty_axes is set.
class ReduceLayer final : public ReductionLayer {
public:
    ReduceLayer(NodeReader& node, const ReduceRule& rule, int axesInputSince)
        : ReductionLayer(rule, node.flag("keepdims", true)) {
        if (node.opset() < axesInputSince) {
            axes_ = node.ints("axes");
        } else {
            noneMeansNone_ = node.flag("noop_with_empty_axes");
        }
    }

private:
    enum Input { Data, Axes };

    AxisSet reducedAxes(const Inputs& in) const override {
        const std::vector<int64_t> listed = in.has(Axes) && in[Axes].total() > 0 ? in.ints(Axes) : axes_;
        if (listed.empty() && !noneMeansNone_) return kernels::axisRange(0, in[Data].rank());
        AxisSet axes;
        for (const int64_t axis : listed) axes.set(resolveAxis(axis, in[Data].rank(), "an entry of axes"));
        return axes;
    }

    std::vector<int64_t> axes_;
    bool noneMeansNone_ = false;
};

/// Reduces the spatial axes of [batch, channels, spatial...].
class GlobalPoolLayer final : public ReductionLayer {
public:
    explicit GlobalPoolLayer(const ReduceRule& rule) : ReductionLayer(rule, true) {}
    explicit GlobalPoolLayer(NodeReader& node) : GlobalPoolLayer(normOfOrder(node.integer("p", 2))) {}

private:
    static ReduceRule normOfOrder(int64_t p) {
        if (p < 1) failModel("the attribute p is {}, expected 1 or more", p);
        if (p == 1) return {Reducer::AbsSum};
        return {p == 2 ? Reducer::SquareSum : Reducer::PowerSum, Finish::Root, static_cast<double>(p)};
    }

    AxisSet reducedAxes(const Inputs& in) const override {
        in.expectRankAtLeast(0, 2, "[batch, channels, spatial...]");
        return kernels::axisRange(2, in[0].rank());
    }
};

}  // namespace

void registerReduceOperators(Registry& registry) {
    const auto add = [&](std::string_view name, ReduceRule rule, TypeSet types = kNumbers, int axesInputSince = 18) {
        OperatorInfo info{
            .name = name, .inputs = "data", .outputs = "reduced", .types = types, .until = axesInputSince - 1};
        registry.add<ReduceLayer>(info, rule, axesInputSince);
        info.inputs = "data axes?";
        info.since = axesInputSince;
        info.until = kNewestOpset;
        registry.add<ReduceLayer>(info, rule, axesInputSince);
    };
    add("ReduceSum", {Reducer::Sum}, kNumbers, 13);
    add("ReduceMean", {Reducer::Sum, Finish::Mean});
    add("ReduceLogSum", {Reducer::Sum, Finish::Log});
    add("ReduceL1", {Reducer::AbsSum});
    add("ReduceSumSquare", {Reducer::SquareSum});
    add("ReduceL2", {Reducer::SquareSum, Finish::Root});
    add("ReduceProd", {Reducer::Product});
    add("ReduceLogSumExp", {Reducer::LogSumExp});
    add("ReduceMax", {Reducer::Max}, kAllTypes);
    add("ReduceMin", {Reducer::Min}, kAllTypes);

    registry.add<GlobalPoolLayer>({.name = "GlobalAveragePool", .inputs = "X"}, ReduceRule{Reducer::Sum, Finish::Mean});
    registry.add<GlobalPoolLayer>({.name = "GlobalMaxPool", .inputs = "X"}, ReduceRule{Reducer::Max});
    registry.add<GlobalPoolLayer>({.name = "GlobalLpPool", .inputs = "X"});
}

}  // namespace gyre::engine
