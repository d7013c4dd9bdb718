// Running sums and products along an axis.

#include "kernels/cumulative.hpp"
#include "core/axes.hpp"
#include "core/registry.hpp"
#include "layers/common/compact_input.hpp"
#include "layers/reduction/operators.hpp"

namespace gyre::engine {
namespace {

using kernels::Reducer;

/// CumSum and CumProd. `exclusive` leaves each element out of its own result, and `reverse` runs from the end.
class CumulativeLayer final : public Layer {
public:
    CumulativeLayer(NodeReader& node, Reducer reducer)
        : accumulator_{{}, reducer == Reducer::Product, node.flag("exclusive"), node.flag("reverse")} {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        resolveAxis(in.integer(Axis), in[X].rank());
        const CompactInput x(in[X]);
        return {.outputs = {x.spec}, .access = {x.access, Access::None}};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        accumulator_.split = kernels::AxisSplit::around(in[X], resolveAxis(in.integer(Axis), in[X].rank()));
    }

    void forward(const ForwardArgs& args) override {
        kernels::accumulateLines(accumulator_, args.in[X].type, args.in[X].data, args.out[0].data, args.pool);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t axis = resolveAxis(in.integer(Axis), in[X].rank());
        AxisMap axes = keptAxes(mixedAt(in[X].rank(), axis), out);
        if (!accumulator_.reverse) axes.kind = Accumulation{axis, accumulator_.multiplies, accumulator_.exclusive};
        return axes;
    }

private:
    enum Input { X, Axis };

    kernels::Accumulator accumulator_;
};

}  // namespace

void registerCumulativeOperators(Registry& registry) {
    constexpr TypeSet kTypes = kFloats | kIndices | typeSet(DataType::UInt32, DataType::UInt64);
    registry.add<CumulativeLayer>({.name = "CumSum", .inputs = "x axis", .outputs = "y", .types = kTypes, .since = 11},
                                  Reducer::Sum);
    registry.add<CumulativeLayer>({.name = "CumProd", .inputs = "x axis", .outputs = "y", .types = kTypes, .since = 26},
                                  Reducer::Product);
}

}  // namespace gyre::engine
