// The cache of com.microsoft's GroupQueryAttention. Each sample has a length of its own, seqlens_k + 1, and its new
// keys are written just after its earlier ones. The cache either grows with total_sequence_length, or is a longer
// buffer of a fixed size, or holds only a sliding window.

#include "core/axes.hpp"
#include "core/registry.hpp"
#include "layers/attention/contrib.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

namespace gyre::engine {
namespace {

/// The inputs that both layers begin with.
enum Input { Query, Key, SeqLens, Total, QueryLens, FirstOwnInput };

constexpr int64_t kMostTokens = std::numeric_limits<int32_t>::max();

/// A rough cost of copying an element, for sharing the work among threads.
constexpr double kNanosecondsPerElement = 0.2;

/// The tokens of one sample.
struct Tokens {
    /// The position of the first query.
    int64_t first;
    /// How many there are after this step, without padding.
    int64_t count;
};

/// Checks the inputs that both layers share, and gives the size of the batch.
int64_t checkedBatch(const Inputs& in) {
    const auto [batch, queries, width] = in.dims<3>(Query, "[batch, steps, heads * size]");
    const auto [keyBatch, keys, keyWidth] = in.dims<3>(Key, "[batch, steps, heads * size]");
    if (keyBatch != batch || (keys != queries && keys != 0)) {
        failInput("key is {}, expected the batch of query, {}, and its steps or none", in[Key].shape, in[Query].shape);
    }
    for (const size_t input : {SeqLens, QueryLens}) {
        in.expectType(input, kIndices);
        if (in.has(input) && in[input].total() != batch) in.expect(input, {batch}, "[batch]");
    }
    in.expectType(Total, kIndices);
    if (in[Total].total() != 1) in.expect(Total, {}, "a scalar");
    return batch;
}

bool isFirstPrompt(const Inputs& in) { return !in.has(QueryLens) && in[Query].shape[1] == indexAt(in[Total], 0); }

Tokens tokensOf(const Inputs& in, int64_t sample) {
    const int64_t queries = in[Query].shape[1];
    const int64_t total = indexAt(in[Total], 0);
    const int64_t last = indexAt(in[SeqLens], sample);
    if (last < 0 || last >= std::min(total, kMostTokens)) {
        failInput("seqlens_k[{}] is {}, expected 0 or more, and less than total_sequence_length, {}", sample, last,
                  total);
    }
    const int64_t count = last + 1;
    if (in.has(QueryLens)) {
        const int64_t fresh = indexAt(in[QueryLens], sample);
        if (fresh < 0 || fresh > std::min(queries, count)) {
            failInput("query_seqlens[{}] is {}, expected 0 to {}", sample, fresh, std::min(queries, count));
        }
        return {count - fresh, count};
    }
    // Only the first prompt may end in padding.
    if (isFirstPrompt(in)) return {0, count};
    if (count < queries) failInput("seqlens_k[{}] is {}, too small for {} new tokens", sample, last, queries);
    return {count - queries, count};
}

/// Gives the positions by which the queries and the keys are rotated, each as [batch, steps].
class GroupPositionsLayer final : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const int64_t batch = checkedBatch(in);
        in.expectType(Given, typeSet(DataType::Int64));
        if (in.has(Given)) {
            const auto [samples, steps] = in.dims<2>(Given, "[batch, steps]");
            if (samples != batch || steps < in[Query].shape[1]) {
                in.expect(Given, {batch, in[Query].shape[1]}, "[batch, steps]");
            }
        }
        return {
            .outputs = {{DataType::Int64, {batch, in[Query].shape[1]}}, {DataType::Int64, {batch, in[Key].shape[1]}}},
            .access = {Access::None, Access::None}};
    }

    void forward(const ForwardArgs& args) override {
        for (const TensorView& positions : args.out) {
            const int64_t steps = positions.shape[1];
            for (int64_t sample = 0; sample < positions.shape[0]; ++sample) {
                fillRow(args.in, sample, steps, positions.as<int64_t>() + sample * steps);
            }
        }
    }

private:
    enum OwnInput : size_t { Given = FirstOwnInput };

    static void fillRow(const Inputs& in, int64_t sample, int64_t steps, int64_t* row) {
        if (steps == 0) return;
        if (!in.has(Given)) {
            const Tokens tokens = tokensOf(in, sample);
            std::iota(row, row + steps, tokens.first);
            // The padding of a later chunk may lie past the end of the tables.
            if (in.has(QueryLens)) std::fill(row + (tokens.count - tokens.first), row + steps, 0);
        } else if (isFirstPrompt(in)) {
            // The operator's definition says that only the first of all the positions counts here.
            std::iota(row, row + steps, std::min(*in[Given].as<int64_t>(), kMostTokens));
        } else {
            std::copy_n(in[Given].as<int64_t>() + sample * in[Given].shape[1], steps, row);
        }
    }
};

/// Gives the present cache, and the keys, values, lengths and mask with which a causal Attention does the rest.
///
/// Those keys and values are the present ones, and so are left absent, except in two cases. A sliding window may drop
/// keys that the first queries still see. And a sink, which only adds to the divisor of the softmax, becomes a key and
/// a value of zeros before all others, with the sink as its entry in the mask.
class GroupCacheLayer final : public Layer {
public:
    explicit GroupCacheLayer(NodeReader& node)
        : heads_(node.required<int64_t>("kv_num_heads")),
          window_(std::min(node.integer("local_window_size", -1), kMostTokens)),
          slides_(node.flag("sliding_window_cache")),
          sinkRows_(node.hasInput(Sinks) ? 1 : 0) {
        if (node.hasInput(PastKey) != node.hasInput(PastValue)) {
            failModel("past_key and past_value must be given together");
        }
        if (slides_ && (window_ < 1 || !node.hasInput(PastKey))) {
            failModel("sliding_window_cache needs past_key, and a local_window_size of 1 or more");
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const int64_t batch = checkedBatch(in);
        const int64_t queries = in[Query].shape[1];
        const int64_t total = in.integer(Total);
        if (!slides_ && total < queries)
            failInput("total_sequence_length is {}, but query has {} steps", total, queries);
        if (in[Key].shape[2] % heads_ != 0) {
            failInput("key is {}, expected a last size that is a multiple of kv_num_heads, {}", in[Key].shape, heads_);
        }
        const int64_t size = in[Key].shape[2] / heads_;
        in.expect(Value, in[Key].shape, "the shape of key");
        for (const size_t input : {Value, PastKey, PastValue, Bias, Sinks}) in.expectSameType(input, Query);
        in.expectSameType(Key, Query);
        const int64_t past = in.has(PastKey) ? in.dims<4>(PastKey, "[batch, heads, steps, size]")[2] : 0;
        if (in.has(PastKey)) {
            for (const size_t input : {PastKey, PastValue}) {
                in.expect(input, {batch, heads_, past, size}, "[batch, heads, steps, size]");
            }
        }
        if (slides_ && past < window_) failInput("past_key has {} steps, fewer than local_window_size", past);

        const TensorSpec present(DataType::Float32, {batch, heads_, slides_ ? past : std::max(past, total), size});
        const int64_t rows = slides_ ? past + queries : present.shape[2];
        const TensorSpec attended =
            slides_ || sinkRows_ > 0 ? TensorSpec(present.type, {batch, heads_, sinkRows_ + rows, size}) : TensorSpec();
        const TensorSpec mask(DataType::Float32,
                              {batch, checkedMaskHeads(in), in.has(Bias) || window_ >= 0 ? queries : 1,
                               sinkRows_ + (slides_ ? rows : total)});
        MemoryShapes shapes{.outputs = {present, present, {DataType::Int64, {batch}}, mask, attended, attended},
                            .access = std::vector(in.size(), Access::Dense)};
        shapes.access[Query] = Access::None;
        return shapes;
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const int64_t batch = in[Query].shape[0];
        for (int64_t sample = 0; sample < batch; ++sample) {
            const Rows rows = rowsOf(in, out[PresentKey].shape[2], sample);
            out[Lengths].as<int64_t>()[sample] = sinkRows_ + rows.tokens.first - rows.dropped + in[Query].shape[1];
            fillMask(in, rows, sample, out[Mask]);
        }
        const Shape& shape = out[PresentKey].shape;
        const double cost = 2 * kNanosecondsPerElement * static_cast<double>(shape[2] * shape[3]);
        if (shape.total() == 0) return;
        pool.parallelFor(batch * heads_, cost, [&](int64_t first, int64_t last, int) {
            for (int64_t head = first; head < last; ++head) {
                const Rows rows = rowsOf(args.in, shape[2], head / heads_);
                fillHead(args.in[PastKey], args.in[Key], rows, head, args.out[PresentKey], args.out[Keys]);
                fillHead(args.in[PastValue], args.in[Value], rows, head, args.out[PresentValue], args.out[Values]);
            }
        });
    }

    AxisMap describeAxes(const Inputs& /*in*/, const Outputs& /*out*/) const override {
        return {.caches = {{PastKey, PresentKey}, {PastValue, PresentValue}}};
    }

private:
    enum OwnInput : size_t { Value = FirstOwnInput, PastKey, PastValue, Bias, Sinks };
    enum Output { PresentKey, PresentValue, Lengths, Mask, Keys, Values };

    /// One sample's keys are `kept` rows of the past and then `fresh` new ones.
    struct Rows {
        Tokens tokens;
        /// The positions before the first of those rows, which a sliding window has dropped in earlier steps.
        int64_t dropped;
        int64_t kept;
        int64_t fresh;
        /// The rows that a sliding window drops in this step.
        int64_t dropping;
    };

    int64_t checkedMaskHeads(const Inputs& in) const {
        int64_t heads = in.has(Sinks) ? in.dims<1>(Sinks, "[heads]")[0] : 1;
        if (!in.has(Bias)) return heads;
        const auto [samples, biasHeads, queries, keys] = in.dims<4>(Bias, "[batch, heads, queries, keys]");
        if (heads == 1) heads = biasHeads;
        in.expect(
            Bias,
            {samples == 1 ? 1 : in[Query].shape[0], biasHeads == 1 ? 1 : heads, in[Query].shape[1], in.integer(Total)},
            "[batch or 1, heads or 1, queries, total_sequence_length]");
        return heads;
    }

    /// How many of `count` positions a sliding window has dropped. When full, it drops all but window_ - 1 at once.
    int64_t droppedOf(int64_t count, int64_t capacity) const {
        return slides_ && count > capacity ? roundUp(count - capacity, capacity - window_ + 1) : 0;
    }

    Rows rowsOf(const Inputs& in, int64_t capacity, int64_t sample) const {
        const Tokens tokens = tokensOf(in, sample);
        const int64_t steps = in[Key].shape[1];
        // Without new keys, the cache of another layer holds them already.
        const int64_t earlier = steps == 0 ? tokens.count : tokens.first;
        const int64_t dropped = droppedOf(earlier, capacity);
        const int64_t fresh = slides_ || in.has(QueryLens) ? std::min(steps, tokens.count - tokens.first) : steps;
        const int64_t past = in.has(PastKey) ? in[PastKey].shape[2] : 0;
        if (earlier - dropped > past) {
            failInput("seqlens_k[{}] says that {} tokens came before, but past_key has {}", sample, earlier, past);
        }
        if (slides_ ? dropped > tokens.first : tokens.first + in[Query].shape[1] > capacity) {
            failInput("the cache has {} steps, which don't cover the {} queries from position {} on", capacity,
                      in[Query].shape[1], tokens.first);
        }
        return {tokens, dropped, earlier - dropped, fresh, droppedOf(tokens.count, capacity) - dropped};
    }

    /// `head` counts through the whole batch.
    void fillHead(const TensorView& past, const TensorView& fresh, const Rows& rows, int64_t head,
                  const TensorView& present, const TensorView& attended) const {
        const int64_t size = present.shape[3];
        const auto startOf = [&](const TensorView& cache) { return cache.as<float>() + head * cache.shape[2] * size; };
        const TensorView& whole = attended.present() ? attended : present;
        float* const first = std::fill_n(startOf(whole), sinkRows_ * size, 0.0F);
        float* end = rows.kept > 0 ? std::copy_n(startOf(past), rows.kept * size, first) : first;
        for (int64_t step = 0; step < rows.fresh; ++step) {
            const int64_t token = head / heads_ * fresh.shape[1] + step;
            end = std::copy_n(fresh.as<float>() + (token * heads_ + head % heads_) * size, size, end);
        }
        std::fill(end, startOf(whole) + whole.shape[2] * size, 0.0F);
        if (!attended.present()) return;
        end = std::copy(first + rows.dropping * size, end, startOf(present));
        std::fill(end, startOf(present) + present.shape[2] * size, 0.0F);
    }

    void fillMask(const Inputs& in, const Rows& rows, int64_t sample, const TensorView& mask) const {
        const int64_t width = mask.shape[3] - sinkRows_;
        const TensorView& bias = in[Bias];
        const int64_t end = rows.tokens.count - rows.dropped;
        float* row = mask.as<float>() + sample * totalOf(mask.shape, 1, 4);
        for (int64_t head = 0; head < mask.shape[1]; ++head) {
            for (int64_t query = 0; query < mask.shape[2]; ++query, row += width) {
                if (sinkRows_ > 0) *row++ = in[Sinks].as<float>()[head % in[Sinks].total()];
                const int64_t windowEnd = rows.tokens.first - rows.dropped + query + 1;
                const int64_t start = window_ < 0 ? 0 : std::clamp<int64_t>(windowEnd - window_, 0, end);
                std::fill_n(row, width, -std::numeric_limits<float>::infinity());
                if (bias.present()) {
                    const int64_t matrix = sample % bias.shape[0] * bias.shape[1] + head % bias.shape[1];
                    const float* values = bias.as<float>() + (matrix * bias.shape[2] + query) * bias.shape[3];
                    std::copy(values + rows.dropped + start, values + rows.dropped + end, row + start);
                } else {
                    std::fill(row + start, row + end, 0.0F);
                }
            }
        }
    }

    int64_t heads_;
    /// How many keys a query sees, its own included. Negative for all.
    int64_t window_;
    bool slides_;
    int64_t sinkRows_;
};

}  // namespace

void registerGroupCache(Registry& registry) {
    constexpr TypeSet kTypes = typeSet(DataType::Float16, DataType::Float32);
    registry.add<GroupPositionsLayer>(
        {.name = "GroupPositions",
         .inputs = "query key seqlens_k total_sequence_length query_seqlens? position_ids?",
         .outputs = "query_positions key_positions",
         .types = kTypes,
         .domain = kInternalDomain});
    registry.add<GroupCacheLayer>(
        {.name = "GroupCache",
         .inputs = "query key seqlens_k total_sequence_length query_seqlens? value past_key? past_value? "
                   "attention_bias? head_sink?",
         .outputs = "present_key present_value lengths mask keys? values?",
         .types = kTypes,
         .domain = kInternalDomain});
}

}  // namespace gyre::engine
