// Brings the masks and positions of com.microsoft's operators into the forms that the standard ones take.

#include "core/axes.hpp"
#include "core/registry.hpp"
#include "layers/attention/contrib.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

namespace gyre::engine {
namespace {

/// Gives [batch, 1, queries or 1, keys], which holds mask_filter_value where a key is padding and 0 elsewhere. The mask
/// is [batch, keys] or [batch, queries, keys], with 0 for padding. Or it is a vector: the end of each sample's keys,
/// and then, if it has two entries a sample, their starts.
class PaddingMaskLayer final : public Layer {
public:
    explicit PaddingMaskLayer(NodeReader& node)
        : padding_(node.number("mask_filter_value", -10000)), causal_(node.flag("unidirectional")) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRankAtLeast(Query, 3);
        in.expectRankAtLeast(Key, 3);
        in.expectType(Mask, kIndices);
        const int64_t batch = in[Query].shape[0];
        const int64_t queries = in[Query].shape[in[Query].rank() - 2];
        const int64_t keys = pastLength(in) + in[Key].shape[in[Key].rank() - 2];
        const Shape& mask = in[Mask].shape;
        const std::initializer_list<Shape> forms = {{batch},    {2 * batch}, {3 * batch + 2},       {batch, keys},
                                                    {batch, 1}, {1, 1},      {batch, queries, keys}};
        if (in.has(Mask) && std::ranges::count(forms, mask) == 0) {
            failInput(
                "the mask is {}, expected [batch, keys] = {}, [batch, queries, keys] = {}, [batch], [2 * batch] or "
                "[3 * batch + 2]",
                mask, Shape{batch, keys}, Shape{batch, queries, keys});
        }
        return {.outputs = {{DataType::Float32, {batch, 1, causal_ || mask.size() == 3 ? queries : 1, keys}}},
                .access = {Access::None, Access::None, Access::None}};
    }

    void forward(const ForwardArgs& args) override {
        const Shape& shape = args.out[0].shape;
        const int64_t keys = shape[3];
        float* row = args.out[0].as<float>();
        for (int64_t sample = 0; sample < shape[0]; ++sample) {
            for (int64_t query = 0; query < shape[2]; ++query, row += keys) {
                fillRow(args.in[Mask], shape, sample, query, row);
                // In ONNX Runtime the last query sees every key, however many there are.
                if (!causal_ || query + 1 == shape[2]) continue;
                std::fill(row + std::min(pastLength(args.in) + query + 1, keys), row + keys,
                          -std::numeric_limits<float>::infinity());
            }
        }
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& /*out*/) const override {
        enum Label { Batch, Queries, Keys };
        const size_t rank = in[Mask].rank();
        if (causal_ || in.has(Past) || (rank == 1 && in[Mask].total() != in[Query].shape[0])) return {};
        if (rank == 1) return {.inputs = {{Batch}, {Batch}, {}, {Batch}}, .outputs = {{Batch}}};
        const Labels key = in[Key].rank() == 3 ? Labels{Batch, Keys} : Labels{Batch, kMixed, Keys};
        if (rank == 3)
            return {.inputs = {{Batch}, key, {}, {Batch, kMixed, Keys}}, .outputs = {{Batch, kMixed, kMixed, Keys}}};
        return {.inputs = {{Batch}, key, {}, {Batch, Keys}}, .outputs = {{Batch, kMixed, kMixed, Keys}}};
    }

private:
    enum Input { Query, Key, Past, Mask };

    static int64_t pastLength(const Inputs& in) {
        return in.has(Past) ? in.dims<4>(Past, "[batch, heads, steps, size]")[2] : 0;
    }

    void fillRow(const TensorView& mask, const Shape& shape, int64_t sample, int64_t query, float* row) const {
        const int64_t keys = shape[3];
        std::fill_n(row, keys, 0.0F);
        if (!mask.present()) return;
        if (mask.rank() == 1) {
            const int64_t start = mask.total() == 2 * shape[0] ? indexAt(mask, shape[0] + sample) : 0;
            std::fill_n(row, std::clamp<int64_t>(start, 0, keys), padding_);
            std::fill(row + std::clamp<int64_t>(indexAt(mask, sample), 0, keys), row + keys, padding_);
            return;
        }
        // ONNX Runtime takes a mask with one entry for all the keys as no mask.
        if (mask.shape[mask.rank() - 1] != keys || mask.shape[0] != shape[0]) return;
        const int64_t first = (mask.rank() == 3 ? sample * shape[2] + query : sample) * keys;
        for (int64_t key = 0; key < keys; ++key) row[key] = indexAt(mask, first + key) > 0 ? 0 : padding_;
    }

    float padding_;
    bool causal_;
};

/// Gives the positions [batch or 1, steps] of the tokens of X. position_ids holds them, or else only the first.
class TokenPositionsLayer final : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        if (in[Positions].rank() == 2) return viewOfInput(in, in[Positions].shape, in[Positions].strides);
        if (in[Positions].total() != 1) {
            failInput("position_ids is {}, expected [batch, steps], or one element", in[Positions].shape);
        }
        in.expectRankAtLeast(X, 3);
        return {.outputs = {{DataType::Int64, {1, in[X].shape[in[X].rank() - 2]}}},
                .access = {Access::Dense, Access::None}};
    }

    void forward(const ForwardArgs& args) override {
        const int64_t first = *args.in[Positions].as<int64_t>();
        if (first < 0 || first > std::numeric_limits<int32_t>::max()) {
            failInput("position_ids holds {}, expected a position in cos_cache", first);
        }
        std::iota(args.out[0].as<int64_t>(), args.out[0].as<int64_t>() + args.out[0].total(), first);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        if (in[Positions].rank() != 2) return {};
        AxisMap axes = keptAxes(countedLabels(2), out);
        axes.movedInputs = 1U << Positions;
        axes.unreadInputs = 1U << X;
        return axes;
    }

private:
    enum Input { Positions, X };
};

}  // namespace

void registerContribInputs(Registry& registry) {
    registry.add<PaddingMaskLayer>(
        {.name = "PaddingMask", .inputs = "query key past? mask?", .domain = kInternalDomain});
    registry.add<TokenPositionsLayer>(movingElements(
        {.name = "TokenPositions", .inputs = "position_ids X", .domain = kInternalDomain}, typeSet(DataType::Int64)));
}

}  // namespace gyre::engine
