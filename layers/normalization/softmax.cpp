#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/registry.hpp"
#include "core/work/lines.hpp"
#include "kernels/normalize.hpp"
#include "layers/common/compact_input.hpp"
#include "layers/normalization/operators.hpp"

namespace gyre::engine {
namespace {

using kernels::SoftmaxForm;

/// Softmax and LogSoftmax along `axis`. Before opset 13 they span all axes from that one on.
class SoftmaxLayer final : public Layer {
public:
    SoftmaxLayer(NodeReader& node, SoftmaxForm form)
        : form_(form), flattens_(node.opset() < 13), axis_(node.integer("axis", flattens_ ? 1 : -1)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        if (spansAxes(in[0].shape)) return {.outputs = {{in[0].type, in[0].shape}}, .inPlaceInputs = 1};
        const CompactInput x(in[0]);
        return {.outputs = {x.spec}, .access = {x.access}, .inPlaceInputs = 1};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        const Shape& shape = in[0].shape;
        const size_t axis = resolveAxis(axis_, shape.size());
        split_ = spansAxes(shape) ? kernels::AxisSplit{totalOf(shape, 0, axis), totalOf(shape, axis, shape.size())}
                                  : kernels::AxisSplit::around(in[0], axis);
    }

    void forward(const ForwardArgs& args) override {
        visitFloat(args.in[0].type, [&]<typename T>(T) {
            kernels::softmax(args.in[0].as<T>(), args.out[0].as<T>(), split_, form_, args.pool);
        });
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        const size_t axis = resolveAxis(axis_, in[0].rank());
        const kernels::AxisSet axes = kernels::axisRange(axis, flattens_ ? in[0].rank() : axis + 1);
        return device.makeNode(work::Softmax{{in[0], axes}, form_ == SoftmaxForm::Logarithm}, in, out);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t rank = in[0].rank();
        const size_t axis = resolveAxis(axis_, rank);
        AxisMap axes = keptAxes(flattens_ ? mixedFrom(rank, axis) : mixedAt(rank, axis), out);
        if (form_ == SoftmaxForm::Probability && !spansAxes(in[0].shape)) axes.kind = Weighting{axis};
        return axes;
    }

private:
    bool spansAxes(const Shape& shape) const {
        return totalOf(shape, resolveAxis(axis_, shape.size()) + 1, shape.size()) != 1 && flattens_;
    }

    SoftmaxForm form_;
    bool flattens_;
    int64_t axis_;
    kernels::AxisSplit split_;
};

}  // namespace

void registerSoftmaxOperators(Registry& registry) {
    registry.add<SoftmaxLayer>({.name = "Softmax", .inputs = "input", .outputs = "output"}, SoftmaxForm::Probability);
    registry.add<SoftmaxLayer>({.name = "LogSoftmax", .inputs = "input", .outputs = "output"}, SoftmaxForm::Logarithm);
}

}  // namespace gyre::engine
