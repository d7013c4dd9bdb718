// Running sums and products along an axis.

#include "core/axes.hpp"
#include "core/registry.hpp"
#include "kernels/reduce.hpp"
#include "layers/common/compact_input.hpp"
#include "layers/reduction/operators.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using kernels::Reducer;

/// CumSum and CumProd. `exclusive` leaves each element out of its own result, and `reverse` runs from the end.
class CumulativeLayer final : public Layer {
public:
    CumulativeLayer(NodeReader& node, Reducer reducer)
        : multiplies_(reducer == Reducer::Product),
          exclusive_(node.flag("exclusive")),
          reverse_(node.flag("reverse")) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        resolveAxis(in.integer(Axis), in[X].rank());
        const CompactInput x(in[X]);
        return {.outputs = {x.spec}, .access = {x.access, Access::None}};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        split_ = kernels::AxisSplit::around(in[X], resolveAxis(in.integer(Axis), in[X].rank()));
    }

    void forward(const ForwardArgs& args) override {
        // Signed integers are computed as unsigned ones, which have the same bits and wrap around.
        DataType type = args.in[X].type;
        if (contains(kSigned, type)) type = type == DataType::Int32 ? DataType::UInt32 : DataType::UInt64;
        const int64_t slab = split_.size * split_.inner;
        args.pool.parallelFor(split_.outer, static_cast<double>(slab), [&](int64_t first, int64_t last, int) {
            visitType<float, double, uint32_t, uint64_t>(type, [&]<typename T>(T) {
                for (int64_t k = first; k < last; ++k)
                    scan(args.in[X].as<T>() + k * slab, args.out[0].as<T>() + k * slab);
            });
        });
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t axis = resolveAxis(in.integer(Axis), in[X].rank());
        AxisMap axes = keptAxes(mixedAt(in[X].rank(), axis), out);
        if (!reverse_) axes.kind = Accumulation{axis, multiplies_, exclusive_};
        return axes;
    }

private:
    enum Input { X, Axis };

    /// Each row of y is the one before it, combined with a row of x.
    template <typename T>
    void scan(const T* x, T* y) const {
        const int64_t columns = split_.inner;
        const int64_t step = reverse_ ? -columns : columns;
        const int64_t lag = exclusive_ ? step : 0;
        int64_t start = reverse_ ? (split_.size - 1) * columns : 0;
        for (int64_t k = start; k < start + columns; ++k) y[k] = exclusive_ ? static_cast<T>(multiplies_) : x[k];
        for (int64_t row = 1; row < split_.size; ++row) {
            start += step;
            for (int64_t k = start; k < start + columns; ++k) {
                y[k] = multiplies_ ? y[k - step] * x[k - lag] : y[k - step] + x[k - lag];
            }
        }
    }

    bool multiplies_;
    bool exclusive_;
    bool reverse_;
    kernels::AxisSplit split_;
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
