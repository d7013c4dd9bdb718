#include "core/axes.hpp"
#include "core/registry.hpp"
#include "kernels/attention.hpp"
#include "layers/attention/heads.hpp"
#include "layers/attention/operators.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <array>

namespace gyre::engine {
namespace {

/// Turns pairs among the first rotary_embedding_dim elements of each head by the angles of its token's position.
class RotaryEmbeddingLayer final : public Layer {
public:
    /// With `fitsTables`, as in com.microsoft, the sizes that the attributes leave out follow from cos_cache.
    RotaryEmbeddingLayer(NodeReader& node, bool fitsTables)
        : headCount_(node.integer("num_heads", 0)),
          turned_(node.integer("rotary_embedding_dim", 0)),
          interleaved_(node.flag("interleaved")),
          fitsTables_(fitsTables) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const Shape shape = heads(in).shape;
        const int64_t turned = turned_ != 0 ? turned_ : fitsTables_ ? tableWidth(in) : shape[3];
        if (turned < 0 || turned > shape[3] || turned % 2 != 0) {
            failInput("{} elements of each head are to be turned, expected an even number up to {}", turned, shape[3]);
        }
        in.expectType(Positions, typeSet(DataType::Int64));
        if (in.has(Positions)) {
            in.expect(Positions, {tableSamples(in, Positions), shape[2]}, "[batch, steps]");
            in.expect(Cos, {in.dims<2>(Cos, "[positions, pairs]")[0], turned / 2}, "[positions, pairs]");
        } else {
            in.expect(Cos, {tableSamples(in, Cos), shape[2], turned / 2}, "[batch, steps, pairs]");
        }
        in.expect(Sin, in[Cos].shape, "the shape of cos_cache");
        in.expectSameType(Cos, X);
        in.expectSameType(Sin, X);
        return {.outputs = {{in[X].type, in[X].shape}}};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override { heads_ = heads(in); }

    void forward(const ForwardArgs& args) override {
        const Inputs& in = args.in;
        const Shape& shape = heads_.shape;
        const Strides& strides = heads_.strides;
        const int64_t pairs = in[Cos].shape[in[Cos].rank() - 1];
        const int64_t tableTokens = in[in.has(Positions) ? Positions : Cos].shape[0] * shape[2];
        args.pool.parallelFor(
            shape[0] * shape[2], static_cast<double>(shape[1] * shape[3]) / 2, [&](int64_t first, int64_t last, int) {
                for (int64_t token = first; token < last; ++token) {
                    const int64_t angles = tableRow(in, token % tableTokens) * pairs;
                    for (int64_t head = 0; head < shape[1]; ++head) {
                        const int64_t start =
                            token / shape[2] * strides[0] + head * strides[1] + token % shape[2] * strides[2];
                        const float* x = in[X].as<float>() + start;
                        float* y = args.out[0].as<float>() + start;
                        kernels::rotatePairs(x, in[Cos].as<float>() + angles, in[Sin].as<float>() + angles, pairs,
                                             interleaved_, y);
                        std::copy(x + 2 * pairs, x + shape[3], y + 2 * pairs);
                    }
                }
            });
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const Labels tokens = {0, 1};
        AxisMap axes = keptAxes(in[X].rank() == 4 ? Labels{0, kMixed, 1} : tokens, out);
        const Labels tables = in.has(Positions) ? Labels() : tokens;
        axes.inputs.insert(axes.inputs.end(), {tables, tables, tokens});
        return axes;
    }

private:
    enum Input { X, Cos, Sin, Positions };

    static int64_t tableWidth(const Inputs& in) { return 2 * in.dims<2>(Cos, "[positions, pairs]")[1]; }

    TensorSpec heads(const Inputs& in) const {
        const bool countsHeads = fitsTables_ && headCount_ == 0 && in[X].rank() == 3 && tableWidth(in) > 0;
        const int64_t count = countsHeads ? in[X].shape[2] / tableWidth(in) : headCount_;
        return splitHeads({in[X].type, in[X].shape}, "X", count, "num_heads");
    }

    /// The positions of one sample may serve the whole batch.
    static int64_t tableSamples(const Inputs& in, size_t table) {
        return in[table].rank() > 0 && in[table].shape[0] == 1 ? 1 : in[X].shape[0];
    }

    static int64_t tableRow(const Inputs& in, int64_t token) {
        if (!in.has(Positions)) return token;
        const int64_t position = in[Positions].as<int64_t>()[token];
        const int64_t count = in[Cos].shape[0];
        if (position < -count || position >= count) {
            failInput("position_ids holds {}, but cos_cache has {} positions", position, count);
        }
        return position < 0 ? position + count : position;
    }

    int64_t headCount_;
    int64_t turned_;
    bool interleaved_;
    bool fitsTables_;
    TensorSpec heads_;
};

/// The rotation as exporters spell it, with tables that broadcast against X and are as wide as it:
///
///     Y = X * cos + Concat(-X[..., start:], X[..., :end]) * sin
class RotationLayer final : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRankAtLeast(X, 1);
        in.expectSameType(Cos, X);
        in.expectSameType(Sin, X);
        const Shape shape = broadcastShapes(broadcastShapes(in[X].shape, in[Cos].shape), in[Sin].shape);
        if (cut(in, Start) != cut(in, End) || shape[shape.size() - 1] != width(in)) {
            failInput("the halves of X, which is {}, from {} on and up to {}, don't fit the tables {} and {}",
                      in[X].shape, in.integer(Start), in.integer(End), in[Cos].shape, in[Sin].shape);
        }
        const Strides order = in[X].compactStrides();
        const bool keepsOrder = shape == in[X].shape && order[order.size() - 1] == 1;
        return {.outputs = {{in[X].type, shape, keepsOrder ? order : denseStrides(shape)}},
                .access = {Access::Strided, Access::Strided, Access::Strided, Access::None, Access::None}};
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        cut_ = cut(in, Start);
        for (const size_t input : {X, Cos, Sin}) strides_[input] = broadcastStrides(in[input], out[0].rank());
    }

    void forward(const ForwardArgs& args) override {
        const TensorView& y = args.out[0];
        const size_t last = y.rank() - 1;
        const int64_t size = y.shape[last];
        const Shape rows = axesOf(y.shape, 0, last);
        args.pool.parallelFor(rows.total(), kRowNanoseconds, [&](int64_t first, int64_t end, int) {
            Shape row = rows;
            int64_t rest = first;
            for (size_t axis = last; axis-- > 0; rest /= rows[axis]) row[axis] = rest % rows[axis];
            for (; first < end; ++first, advance(row, rows)) {
                const auto rowOf = [&](size_t input) {
                    return args.in[input].as<float>() + offsetOf(row, strides_[input]);
                };
                rotateRow(rowOf(X), rowOf(Cos), rowOf(Sin), size, y.as<float>() + offsetOf(row, y.strides));
            }
        });
    }

private:
    enum Input { X, Cos, Sin, Start, End };

    static constexpr double kRowNanoseconds = 20;

    static int64_t width(const Inputs& in) { return in[X].shape[in[X].rank() - 1]; }

    /// A bound as Slice takes it.
    static int64_t cut(const Inputs& in, size_t bound) {
        const int64_t index = in.integer(bound);
        return std::clamp<int64_t>(index < 0 ? index + width(in) : index, 0, width(in));
    }

    void rotateRow(const float* x, const float* cosines, const float* sines, int64_t size, float* y) const {
        const auto step = [&](size_t input) { return strides_[input][strides_[input].size() - 1]; };
        const int64_t negated = size - cut_;
        if (step(X) == 1 && step(Cos) == 1 && step(Sin) == 1) {
            kernels::rotateHalf(x, cosines, x + cut_, sines, -1, negated, y);
            return kernels::rotateHalf(x + negated, cosines + negated, x, sines + negated, 1, cut_, y + negated);
        }
        for (int64_t k = 0; k < size; ++k) {
            const float partner = k < negated ? -x[(k + cut_) * step(X)] : x[(k - negated) * step(X)];
            y[k] = x[k * step(X)] * cosines[k * step(Cos)] + partner * sines[k * step(Sin)];
        }
    }

    int64_t cut_ = 0;
    /// Of X and the tables, against Y.
    std::array<Strides, 3> strides_;
};

}  // namespace

void registerRotaryEmbedding(Registry& registry) {
    registry.add<RotationLayer>({.name = "Rotation",
                                 .inputs = "X cos sin start end",
                                 .types = typeSet(DataType::Float16, DataType::Float32),
                                 .domain = kInternalDomain});
    for (const bool fitsTables : {false, true}) {
        registry.add<RotaryEmbeddingLayer>({.name = "RotaryEmbedding",
                                            .inputs = "X cos_cache sin_cache position_ids?",
                                            .types = typeSet(DataType::Float16, DataType::Float32),
                                            .since = 23,
                                            .domain = fitsTables ? kInternalDomain : ""},
                                           fitsTables);
    }
}

}  // namespace gyre::engine
