// The operators that look for the largest or smallest elements along an axis. NaN is the extreme that ArgMax, ArgMin
// and Hardmax look for, and the largest value for TopK, as in NumPy.

#include "kernels/ranking.hpp"
#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/registry.hpp"
#include "core/work/lines.hpp"
#include "layers/common/compact_input.hpp"
#include "layers/reduction/operators.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace gyre::engine {
namespace {

using kernels::AxisSplit;
using kernels::Extreme;

constexpr double kComparisonNanoseconds = 1;
constexpr double kSelectionNanoseconds = 8;

/// float32 has vector kernels. The other types are ranked by the plain code here.
bool hasKernel(DataType type, const AxisSplit& split) {
    return type == DataType::Float32 && split.size <= kernels::kLongestRankedLine;
}

template <typename T>
int64_t findExtreme(const T* line, int64_t size, int64_t stride, Extreme extreme) {
    int64_t found = 0;
    T best = line[0];
    for (int64_t k = 0; k < size; ++k) {
        const T value = line[k * stride];
        if (extreme == Extreme::Largest ? value <= best : value >= best) continue;
        if constexpr (std::is_floating_point_v<T>) {
            if (std::isnan(value)) return k;
        }
        best = value;
        found = k;
    }
    return found;
}

/// The position of the extreme in each line. Of equal ones it is the first, or the last if `fromEnd`.
void findExtremes(const TensorView& x, const AxisSplit& split, Extreme extreme, bool fromEnd, int64_t* positions,
                  ThreadPool& pool) {
    if (hasKernel(x.type, split))
        return kernels::findFloatExtremes(x.as<float>(), split, extreme, fromEnd, positions, pool);
    const int64_t end = split.size - 1;
    const double cost = kComparisonNanoseconds * static_cast<double>(split.size);
    pool.parallelFor(split.lines(), cost, [&](int64_t first, int64_t last, int) {
        visitNumber(x.type, [&]<typename T>(T) {
            for (int64_t line = first; line < last; ++line) {
                const T* start = x.as<T>() + split.startOf(line) + (fromEnd ? end * split.inner : 0);
                const int64_t found = findExtreme(start, split.size, fromEnd ? -split.inner : split.inner, extreme);
                positions[line] = fromEnd ? end - found : found;
            }
        });
    });
}

/// ArgMax and ArgMin.
class ArgExtremeLayer final : public Layer {
public:
    ArgExtremeLayer(NodeReader& node, Extreme extreme)
        : extreme_(extreme),
          axis_(node.integer("axis", 0)),
          keepAxis_(node.flag("keepdims", true)),
          selectLast_(node.opset() >= 12 && node.flag("select_last_index")) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const CompactInput x(in[0]);
        const size_t axis = resolveAxis(axis_, x.spec.rank());
        TensorSpec positions = kernels::reducedSpec(x.spec, kernels::axisRange(axis, axis + 1), keepAxis_);
        positions.type = DataType::Int64;
        if (x.spec.shape[axis] == 0 && positions.total() > 0) {
            failInput("data is {}, expected at least one element along axis {}", x.spec.shape, axis);
        }
        return {.outputs = {positions}, .access = {x.access}};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        split_ = AxisSplit::around(in[0], resolveAxis(axis_, in[0].rank()));
    }

    void forward(const ForwardArgs& args) override {
        findExtremes(args.in[0], split_, extreme_, selectLast_, args.out[0].as<int64_t>(), args.pool);
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        using work::Reduction;
        const size_t axis = resolveAxis(axis_, in[0].rank());
        const kernels::AxisSet axes = kernels::axisRange(axis, axis + 1);
        const Reduction search{
            .lines = {in[0], axes},
            .outputStrides = kernels::reducedSpec(in[0], axes, true).strides,
            .fold = extreme_ == Extreme::Largest ? Reduction::Fold::Max : Reduction::Fold::Min,
            .answer = selectLast_ ? Reduction::Answer::LastPosition : Reduction::Answer::FirstPosition};
        return device.makeNode(search, in, out);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        return reductionAxes(mixedAt(in[0].rank(), resolveAxis(axis_, in[0].rank())), out);
    }

private:
    Extreme extreme_;
    int64_t axis_;
    bool keepAxis_;
    bool selectLast_;
    AxisSplit split_;
};

/// 1 at the first largest element of each line, else 0. Before opset 13 a line spans all axes from `axis` on.
class HardmaxLayer final : public Layer {
public:
    explicit HardmaxLayer(NodeReader& node)
        : flattens_(node.opset() < 13), axis_(node.integer("axis", flattens_ ? 1 : -1)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        return {.outputs = {{in[0].type, in[0].shape}}, .internals = {split(in[0].shape).lines() * sizeof(int64_t)}};
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const AxisSplit lines = split(in[0].shape);
        auto* positions = static_cast<int64_t*>(internals[0]);
        findExtremes(in[0], lines, Extreme::Largest, false, positions, pool);
        std::memset(out[0].data, 0, out[0].byteSize());
        visitFloat(in[0].type, [&, &y = out[0]]<typename T>(T) {
            for (int64_t line = 0; line < lines.lines(); ++line) {
                y.as<T>()[lines.startOf(line) + positions[line] * lines.inner] = 1;
            }
        });
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t rank = in[0].rank();
        const size_t axis = resolveAxis(axis_, rank);
        return keptAxes(flattens_ ? mixedFrom(rank, axis) : mixedAt(rank, axis), out);
    }

private:
    AxisSplit split(const Shape& shape) const {
        const size_t axis = resolveAxis(axis_, shape.size());
        if (shape.total() == 0) return {.outer = 0};
        const size_t end = flattens_ ? shape.size() : axis + 1;
        return {totalOf(shape, 0, axis), totalOf(shape, axis, end), totalOf(shape, end, shape.size())};
    }

    bool flattens_;
    int64_t axis_;
};

/// An unsigned number in the order of the value, so that one sort serves every type.
template <typename T>
uint64_t orderKey(T value) {
    constexpr uint64_t kSign = uint64_t{1} << 63;
    if constexpr (std::is_floating_point_v<T>) {
        if (std::isnan(value)) return ~uint64_t{0};
        const auto bits = std::bit_cast<uint64_t>(value == 0 ? 0.0 : static_cast<double>(value));
        return (bits & kSign) != 0 ? ~bits : bits | kSign;
    } else {
        return static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? kSign : 0);
    }
}

/// The K largest or smallest elements of each line, in order, and their positions. Of equal ones the first wins.
class TopKLayer final : public Layer {
public:
    explicit TopKLayer(NodeReader& node) : axis_(node.integer("axis", -1)) {
        if (node.opset() < 10) k_ = node.required<int64_t>("k");
        if (node.opset() < 11) return;
        largest_ = node.flag("largest", true);
        node.flag("sorted");  // any order is allowed without it
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const size_t axis = resolveAxis(axis_, in[X].rank());
        const int64_t size = in[X].shape[axis];
        Shape shape = in[X].shape;
        shape[axis] = in.has(K) ? in.integer(K) : k_;
        if (shape[axis] < 0 || shape[axis] > size) {
            failInput("K is {}, expected 0 to {}, the size of axis {}", shape[axis], size, axis);
        }
        const CompactInput x(in[X]);
        const Strides strides = TensorSpec(x.spec.type, shape, x.spec.strides).compactStrides();
        MemoryShapes shapes{.outputs = {{in[X].type, shape, strides}, {DataType::Int64, shape, strides}},
                            .internals = {0},
                            .access = {x.access}};
        shapes.access.resize(in.size(), Access::None);
        if (shape.total() == 0) return shapes;
        const kernels::TopSelection top = selection(x.spec, shape);
        const int threads = in.settings().threads;
        shapes.internals[0] =
            hasKernel(in[X].type, top.split) ? top.scratchBytes(threads) : size * threads * sizeof(Entry);
        return shapes;
    }

    void forward(const ForwardArgs& args) override {
        const TensorView& x = args.in[X];
        const kernels::TopSelection top = selection(x, args.out[Indices].shape);
        if (hasKernel(x.type, top.split)) {
            return kernels::selectTopFloats(x.as<float>(), top, args.out[Values].as<float>(),
                                            args.out[Indices].as<int64_t>(), args.internals[0], args.pool);
        }
        const AxisSplit& from = top.split;
        const AxisSplit to{from.outer, top.count, from.inner};
        const size_t bytes = sizeOf(x.type);
        const double cost = kSelectionNanoseconds * static_cast<double>(from.size);
        args.pool.parallelFor(from.lines(), cost, [&](int64_t first, int64_t last, int worker) {
            Entry* entries = static_cast<Entry*>(args.internals[0]) + worker * from.size;
            for (int64_t line = first; line < last; ++line) {
                const int64_t source = from.startOf(line);
                rankLine(x, source, from, to.size, entries);
                for (int64_t k = 0, place = to.startOf(line); k < to.size; ++k, place += to.inner) {
                    args.out[Indices].as<int64_t>()[place] = entries[k].second;
                    std::memcpy(args.out[Values].as<std::byte>() + place * bytes,
                                x.as<std::byte>() + (source + entries[k].second * from.inner) * bytes, bytes);
                }
            }
        });
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        return keptAxes(mixedAt(in[X].rank(), resolveAxis(axis_, in[X].rank())), out);
    }

private:
    enum Input { X, K };
    enum Output { Values, Indices };

    /// A key that is lowest for the best, and a position.
    using Entry = std::pair<uint64_t, int64_t>;

    kernels::TopSelection selection(const TensorSpec& x, const Shape& kept) const {
        const size_t axis = resolveAxis(axis_, x.rank());
        return {AxisSplit::around(x, axis), kept[axis], largest_ ? Extreme::Largest : Extreme::Smallest};
    }

    /// Leaves the best `count` first, in order.
    void rankLine(const TensorView& x, int64_t start, const AxisSplit& split, int64_t count, Entry* entries) const {
        const uint64_t flip = largest_ ? ~uint64_t{0} : 0;
        visitNumber(x.type, [&]<typename T>(T) {
            for (int64_t k = 0; k < split.size; ++k)
                entries[k] = {orderKey(x.as<T>()[start + k * split.inner]) ^ flip, k};
        });
        // A small heap turns most elements away with one comparison.
        constexpr int64_t kHeapShare = 32;
        if (count * kHeapShare < split.size) return std::partial_sort(entries, entries + count, entries + split.size);
        std::nth_element(entries, entries + count, entries + split.size);
        std::sort(entries, entries + count);
    }

    int64_t axis_;
    int64_t k_ = 0;
    bool largest_ = true;
};

}  // namespace

void registerRankingOperators(Registry& registry) {
    registry.add<ArgExtremeLayer>({.name = "ArgMax", .inputs = "data", .outputs = "reduced", .types = kNumbers},
                                  Extreme::Largest);
    registry.add<ArgExtremeLayer>({.name = "ArgMin", .inputs = "data", .outputs = "reduced", .types = kNumbers},
                                  Extreme::Smallest);
    registry.add<HardmaxLayer>({.name = "Hardmax", .inputs = "input", .outputs = "output"});
    registry.add<TopKLayer>({.name = "TopK", .inputs = "X", .outputs = "Values Indices", .until = 9});
    registry.add<TopKLayer>(
        {.name = "TopK", .inputs = "X K", .outputs = "Values Indices", .types = kNumbers, .since = 10});
}

}  // namespace gyre::engine
