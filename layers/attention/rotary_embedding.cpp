#include "core/axes.hpp"
#include "core/registry.hpp"
#include "kernels/attention.hpp"
#include "layers/attention/heads.hpp"
#include "layers/attention/operators.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Turns pairs among the first rotary_embedding_dim elements of each head by the angles of its token's position.
class RotaryEmbeddingLayer final : public Layer {
public:
    explicit RotaryEmbeddingLayer(NodeReader& node)
        : headCount_(node.integer("num_heads", 0)),
          turned_(node.integer("rotary_embedding_dim", 0)),
          interleaved_(node.flag("interleaved")) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const Shape shape = heads(in).shape;
        const int64_t turned = turned_ != 0 ? turned_ : shape[3];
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

    TensorSpec heads(const Inputs& in) const {
        return splitHeads({in[X].type, in[X].shape}, "X", headCount_, "num_heads");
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
    TensorSpec heads_;
};

}  // namespace

void registerRotaryEmbedding(Registry& registry) {
    registry.add<RotaryEmbeddingLayer>({.name = "RotaryEmbedding",
                                        .inputs = "X cos_cache sin_cache position_ids?",
                                        .types = typeSet(DataType::Float16, DataType::Float32),
                                        .since = 23});
}

}  // namespace gyre::engine
