// com.microsoft's attention operators, against plain loops.

#include <gyre/dnn.hpp>

#include "reference/positions.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <cmath>
#include <limits>

namespace gyre::test {
namespace {

using enum DataType;
using reference::Elements;
using reference::Position;
using reference::tabulate;

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr double kTolerance = 2e-5;

Tensor randomInts(const Shape& shape, int64_t low, int64_t high, DataType type = Int32) {
    return randomTensor(shape, type, static_cast<double>(low), static_cast<double>(high));
}

/// `heads` heads from feature `first` on, of tokens [batch, steps, features], as [batch, heads, steps, size].
Tensor headsOf(const Tensor& tokens, int64_t heads, int64_t size, int64_t first = 0) {
    const Elements x(tokens);
    return tabulate(Float64, {tokens.shape()[0], heads, tokens.shape()[1], size}, [&](const Position& p) {
        return x[{p[0], p[2], first + p[1] * size + p[3]}];
    });
}

Tensor plusBias(const Tensor& tokens, const Tensor& bias, int64_t first) {
    const Elements x(tokens);
    const Elements b(bias);
    return tabulate(Float64, tokens.shape(), [&](const Position& p) { return x[p] + b[{first + p[2]}]; });
}

/// A cache of `capacity` steps, which holds `starts[sample]` steps of the past, then the new ones, then zeros.
Tensor appended(const Tensor& past, const Tensor& fresh, const Ints& starts, int64_t capacity) {
    const Elements before(past);
    const Elements after(fresh);
    const Shape& shape = fresh.shape();
    return tabulate(Float64, {shape[0], shape[1], capacity, shape[3]}, [&](const Position& p) {
        return p[2] < starts[p[0]] ? before[p] : after.valueOr({p[0], p[1], p[2] - starts[p[0]], p[3]}, 0);
    });
}

/// `logit` turns the scaled product at [sample, head, query, key] into the input of the softmax. The result is tokens.
Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values,
              const std::function<double(const Position&, double)>& logit, const Tensor& sinks = {}) {
    const Elements q(queries);
    const Elements k(keys);
    const Elements v(values);
    const Shape& shape = queries.shape();
    const int64_t size = values.shape()[3];
    Elements result(Tensor(Float64, {shape[0], shape[2], shape[1] * size}));
    reference::forEachPosition({shape[0], shape[1], shape[2]}, [&](const Position& p) {
        const int64_t group = p[1] / (shape[1] / keys.shape()[1]);
        double total = sinks.empty() ? 0 : std::exp(sinks.data<float>()[p[1]]);
        for (int64_t key = 0; key < keys.shape()[2]; ++key) {
            double product = 0;
            for (int64_t d = 0; d < shape[3]; ++d) product += q[{p[0], p[1], p[2], d}] * k[{p[0], group, key, d}];
            const double weight = std::exp(logit({p[0], p[1], p[2], key}, product / std::sqrt(shape[3])));
            total += weight;
            for (int64_t d = 0; d < size; ++d)
                result[{p[0], p[2], p[1] * size + d}] += weight * v[{p[0], group, key, d}];
        }
        for (int64_t d = 0; d < size && total > 0; ++d) result[{p[0], p[2], p[1] * size + d}] /= total;
    });
    return result.as(Float64);
}

/// Of heads [batch, heads, steps, size], whose first token is at `starts[sample]`.
Tensor rotated(const Tensor& heads, const Tensor& cos, const Tensor& sin, const Ints& starts, bool interleaved) {
    const Elements x(heads);
    const Elements c(cos);
    const Elements s(sin);
    const int64_t pairs = cos.shape()[1];
    return tabulate(Float64, heads.shape(), [&](const Position& p) {
        if (p[3] >= 2 * pairs) return x[p];
        const bool isFirst = interleaved ? p[3] % 2 == 0 : p[3] < pairs;
        const int64_t partner = p[3] + (isFirst ? 1 : -1) * (interleaved ? 1 : pairs);
        const Position angle = {starts[p[0]] + p[2], interleaved ? p[3] / 2 : p[3] % pairs};
        return x[p] * c[angle] + (isFirst ? -1 : 1) * x[{p[0], p[1], p[2], partner}] * s[angle];
    });
}

/// The options that Attention and MultiHeadAttention share.
struct Masking {
    static constexpr double kPadding = -3;

    Masking(int64_t batch, int64_t heads, int64_t queries, int64_t keys, int64_t past)
        : batch_(batch), queries_(queries), past_(past), causal_(randomFlag()) {
        const Tensor masks[] = {{},
                                randomInts({batch}, 0, keys),
                                randomInts({2 * batch}, 0, keys),
                                randomInts({batch, keys}, 0, 1),
                                randomInts({batch, queries, keys}, 0, 1)};
        mask = masks[randomInt(0, 4)];
        if (randomFlag()) bias = randomTensor({randomChoice({int64_t{1}, batch}), heads, queries, keys});
        attributes = {{"num_heads", heads}, {"mask_filter_value", kPadding}, {"unidirectional", causal_ ? 1 : 0}};
    }

    double operator()(const Position& p, double score) const {
        if (causal_ && p[3] > past_ + p[2] && p[2] + 1 < queries_) return kHidden;
        return score + (isPadding(p) ? kPadding : 0) + (bias.empty() ? 0 : Elements(bias).broadcast(p));
    }

    Tensor mask;
    Tensor bias;
    Attributes attributes;

private:
    bool isPadding(const Position& p) const {
        if (mask.empty()) return false;
        const Shape& shape = mask.shape();
        const auto* entries = mask.data<int32_t>();
        if (shape.size() == 1)
            return p[3] >= entries[p[0]] || (shape[0] == 2 * batch_ && p[3] < entries[batch_ + p[0]]);
        return entries[(shape.size() == 2 ? p[0] : p[0] * queries_ + p[2]) * shape[shape.size() - 1] + p[3]] == 0;
    }

    int64_t batch_;
    int64_t queries_;
    int64_t past_;
    bool causal_;
};

TEST_CASE("com.microsoft's Attention projects, masks and extends its past", "[importer][contrib]") {
    const int trial = GENERATE(range(0, 30));
    const int64_t batch = randomInt(1, 2), steps = randomInt(1, 4), heads = randomInt(1, 3), size = randomInt(1, 5);
    const int64_t past = randomInt(0, 2), width = heads * size, keys = past + steps;
    const Masking masking(batch, heads, steps, keys, past);
    CAPTURE(trial, batch, steps, heads, size, past, masking.mask, masking.bias);
    const Tensor x = randomTensor({batch, steps, 3}), w = randomTensor({3, 3 * width}), b = randomTensor({3 * width});
    const Tensor state = randomTensor({2, batch, heads, past, size});
    const std::vector<Tensor> got =
        runNode({.op = "com.microsoft::Attention",
                 .inputs = {x, w, b, masking.mask, past > 0 ? state : Tensor(), masking.bias},
                 .attributes = masking.attributes,
                 .outputs = 2,
                 .constantsFrom = randomChoice<size_t>({1, 6})});

    const Elements xs(x), ws(w), states(state);
    const auto project = [&](const Position& p) {
        double sum = 0;
        for (int64_t k = 0; k < 3; ++k) sum += xs[{p[0], p[1], k}] * ws[{k, p[2]}];
        return sum;
    };
    const Tensor projected = plusBias(tabulate(Float64, {batch, steps, 3 * width}, project), b, 0);
    std::vector<Tensor> caches;
    for (const int64_t half : {0, 1}) {
        const Tensor before = tabulate(Float64, {batch, heads, past, size}, [&](const Position& p) {
            return states[{half, p[0], p[1], p[2], p[3]}];
        });
        caches.push_back(
            appended(before, headsOf(projected, heads, size, (half + 1) * width), Ints(batch, past), keys));
    }
    CHECK_THAT(got[0], IsCloseTo(attend(headsOf(projected, heads, size), caches[0], caches[1], masking), kTolerance));
    const Elements halves[] = {Elements(caches[0]), Elements(caches[1])};
    const Tensor present = tabulate(Float64, {2, batch, heads, keys, size}, [&](const Position& p) {
        return halves[p[0]][{p[1], p[2], p[3], p[4]}];
    });
    CHECK_THAT(got[1], IsCloseTo(present, kTolerance));
}

TEST_CASE("MultiHeadAttention takes keys by token, by head, packed, or after a past", "[importer][contrib]") {
    enum Form { ByToken, ByHead, Packed, AfterPast, InBuffer };
    const int trial = GENERATE(range(0, 40));
    const int form = trial % 5;
    const int64_t batch = randomInt(1, 2), steps = randomInt(1, 4), heads = randomInt(1, 3), size = randomInt(1, 5);
    const int64_t past = form >= AfterPast ? randomInt(0, 3) : 0, width = heads * size;
    const int64_t fresh = form >= Packed || randomFlag() ? steps : randomInt(1, 5), keys = past + fresh;
    const Masking masking(batch, heads, steps, keys, past);
    CAPTURE(trial, batch, steps, heads, size, past, fresh, masking.mask, masking.bias);
    const Tensor bias = randomTensor({3 * width});
    const Tensor qkv[] = {randomTensor({batch, steps, width}), randomTensor({batch, fresh, width}),
                          randomTensor({batch, fresh, width})};
    std::vector<Tensor> parts;
    for (const int64_t k : {0, 1, 2}) parts.push_back(headsOf(plusBias(qkv[k], bias, k * width), heads, size));

    std::vector<Tensor> inputs = {qkv[0], qkv[1], qkv[2], bias, masking.mask, masking.bias, {}, {}, {}};
    if (form == Packed) {
        const Elements tokens[] = {Elements(qkv[0]), Elements(qkv[1]), Elements(qkv[2])};
        inputs[0] = tabulate(Float32, {batch, steps, heads, 3, size}, [&](const Position& p) {
            return tokens[p[3]][{p[0], p[1], p[2] * size + p[4]}];
        });
    }
    if (form == InBuffer) inputs[8] = ints({past}).convertedTo(Int32);
    for (const size_t k : {1, 2}) {
        if (form == ByHead || form == Packed) inputs[k] = form == ByHead ? parts[k].convertedTo(Float32) : Tensor();
        if (form < AfterPast) continue;
        inputs[5 + k] = tabulate(Float32, {batch, heads, form == InBuffer ? keys + 2 : past, size},
                                 [&](const Position& p) { return p[2] < past ? randomReal(-1, 1) : 0; });
        parts[k] = appended(inputs[5 + k], parts[k], Ints(batch, past), form == InBuffer ? keys + 2 : keys);
    }
    const std::vector<Tensor> got =
        runNode({"com.microsoft::MultiHeadAttention", inputs, masking.attributes, 17, 3, 8});
    const auto logit = [&](const Position& p, double score) { return p[3] < keys ? masking(p, score) : kHidden; };
    CHECK_THAT(got[0], IsCloseTo(attend(parts[0], parts[1], parts[2], logit), kTolerance));
    CHECK_THAT(got[1], IsCloseTo(parts[1], kTolerance));
    CHECK_THAT(got[2], IsCloseTo(parts[2], kTolerance));
}

TEST_CASE("GroupQueryAttention writes each sample's keys after its own past", "[importer][contrib]") {
    const int trial = GENERATE(range(0, 50));
    const int64_t batch = randomInt(1, 3), steps = randomInt(1, 4), groups = randomInt(1, 2), size = 6;
    const int64_t heads = groups * randomInt(1, 2), past = randomInt(0, 3), total = past + steps;
    const int64_t buffer = randomFlag() ? past : total + randomInt(0, 2), window = randomChoice({-1, -1, 1, 3});
    const double softcap = randomChoice({0.0, 0.5});
    const bool rotates = randomFlag(), interleaved = randomFlag(), isPacked = randomFlag();
    CAPTURE(trial, batch, steps, heads, groups, past, buffer, window, softcap, rotates, interleaved, isPacked);
    // A first prompt may end in padding. Later the samples' pasts differ.
    const Tensor lasts = randomInts({batch}, past == 0 ? 0 : steps - 1, total - 1);
    Ints starts;
    for (const int32_t last : lasts.toVector<int32_t>()) starts.push_back(past == 0 ? 0 : last + 1 - steps);
    const Tensor qkv = randomTensor({batch, steps, (heads + 2 * groups) * size});
    const Tensor pastKey = randomTensor({batch, groups, buffer, size}), pastValue = randomTensor(pastKey.shape());
    const Tensor cos = randomTensor({total, randomInt(2, 3)}), sin = randomTensor(cos.shape());
    const Tensor bias = randomFlag() ? randomTensor({1, heads, steps, total}) : Tensor();
    const Tensor sinks = randomFlag() ? randomTensor({heads}) : Tensor();
    const auto part = [&](int64_t first, int64_t count) {
        return headsOf(qkv, 1, count * size, first * size).convertedTo(Float32).reshaped({batch, steps, count * size});
    };
    const std::vector<Tensor> got = runNode({.op = "com.microsoft::GroupQueryAttention",
                                             .inputs = {isPacked ? qkv : part(0, heads),
                                                        isPacked ? Tensor() : part(heads, groups),
                                                        isPacked ? Tensor() : part(heads + groups, groups),
                                                        pastKey,
                                                        pastValue,
                                                        lasts,
                                                        scalar(static_cast<int32_t>(total)),
                                                        cos,
                                                        sin,
                                                        {},
                                                        bias,
                                                        sinks},
                                             .attributes = {{"num_heads", heads},
                                                            {"kv_num_heads", groups},
                                                            {"local_window_size", window},
                                                            {"softcap", softcap},
                                                            {"do_rotary", rotates ? 1 : 0},
                                                            {"rotary_interleaved", interleaved ? 1 : 0}},
                                             .outputs = 3,
                                             .constantsFrom = 7});

    const auto turn = [&](const Tensor& x) { return rotates ? rotated(x, cos, sin, starts, interleaved) : x; };
    const int64_t capacity = std::max(buffer, total);
    const Tensor keys = appended(pastKey, turn(headsOf(qkv, groups, size, heads * size)), starts, capacity);
    const Tensor values = appended(pastValue, headsOf(qkv, groups, size, (heads + groups) * size), starts, capacity);
    const auto logit = [&](const Position& p, double score) {
        const int64_t distance = starts[p[0]] + p[2] - p[3];
        if (distance < 0 || p[3] > lasts.data<int32_t>()[p[0]] || (window > 0 && distance >= window)) return kHidden;
        return (softcap > 0 ? softcap * std::tanh(score / softcap) : score) +
               (bias.empty() ? 0 : Elements(bias).broadcast(p));
    };
    CHECK_THAT(got[0], IsCloseTo(attend(turn(headsOf(qkv, heads, size)), keys, values, logit, sinks), kTolerance));
    CHECK_THAT(got[1], IsCloseTo(keys, kTolerance));
    CHECK_THAT(got[2], IsCloseTo(values, kTolerance));
}

TEST_CASE("GroupQueryAttention on a sliding cache gives what the whole sequence gives", "[importer][contrib]") {
    const int64_t window = GENERATE(1, 3);
    const int64_t capacity = window + GENERATE(0, 2);
    constexpr int64_t kSteps = 12;
    const Tensor qkv = randomTensor({1, kSteps, 12});
    const auto logit = [&](const Position& p, double score) {
        return p[3] <= p[2] && p[2] - p[3] < window ? score : kHidden;
    };
    const Elements whole(attend(headsOf(qkv, 1, 4), headsOf(qkv, 1, 4, 4), headsOf(qkv, 1, 4, 8), logit));
    const Elements tokens(qkv);
    std::vector<Tensor> results(3, Tensor(Float32, {1, 1, capacity, 4}));
    for (int64_t first = 0, count = 0; first < kSteps; first += count) {
        count = std::min(randomInt(1, 4), kSteps - first);
        CAPTURE(window, capacity, first, count);
        const auto chunk = [&](const Elements& all, int64_t width) {
            return tabulate(Float32, {1, count, width}, [&](const Position& p) {
                return all[{0, first + p[1], p[2]}];
            });
        };
        results = runNode(
            {"com.microsoft::GroupQueryAttention",
             {chunk(tokens, 12), {}, {}, results[1], results[2], ints({first + count - 1}), ints({first + count})},
             {{"num_heads", 1}, {"kv_num_heads", 1}, {"local_window_size", window}, {"sliding_window_cache", 1}},
             17,
             3,
             7});
        CHECK_THAT(results[0], IsCloseTo(chunk(whole, 4), kTolerance));
    }
}

TEST_CASE("com.microsoft's RotaryEmbedding finds its heads, and counts from one position", "[importer][contrib]") {
    const bool interleaved = GENERATE(false, true);
    const Tensor x = randomTensor({2, 3, 8}), cos = randomTensor({6, 2}), sin = randomTensor({6, 2});
    const auto run = [&](const Tensor& input, const Tensor& positions) {
        return runOperator("com.microsoft::RotaryEmbedding", {input, positions, cos, sin},
                           {{"interleaved", interleaved ? 1 : 0}});
    };
    const Tensor heads = headsOf(x, 2, 4);
    CHECK_THAT(headsOf(run(x, ints({2})), 2, 4), IsCloseTo(rotated(heads, cos, sin, {2, 2}, interleaved), kTolerance));
    CHECK_THAT(run(heads.convertedTo(Float32), counting({2, 3}, Int64)),
               IsCloseTo(rotated(heads, cos, sin, {0, 3}, interleaved), kTolerance));
    CHECK_REFUSED(run(x, ints({4})), Error, "position_ids holds 6");
}

TEST_CASE("Faults in translated attention name the file's node", "[importer][contrib]") {
    const auto run = [](const std::string& op, const std::vector<Tensor>& tensors, const Attributes& attributes) {
        ModelBuilder model;
        Names inputs;
        for (const Tensor& tensor : tensors) inputs.push_back(tensor.type() == Undefined ? "" : model.constant(tensor));
        model.namedNode("layer0", "com.microsoft::" + op, inputs, {"y"}, attributes);
        model.output("y");
        return model.run({});
    };
    const Tensor x = randomTensor({1, 2, 4}), cache = randomTensor({1, 1, 3, 4});
    const Attributes oneHead = {{"num_heads", 1}, {"kv_num_heads", 1}};
    CHECK_REFUSED(run("MultiHeadAttention", {x, x, x, {}, ints({1, 1, 1})}, {{"num_heads", 1}}), Error, "'layer0/",
                  "the mask is [3]");
    CHECK_REFUSED(run("MultiHeadAttention", {x, x, x}, {{"num_heads", 0}}), ModelError, "'layer0'", "num_heads is 0");
    CHECK_REFUSED(run("MultiHeadAttention", {x, x, x}, oneHead), UnsupportedError, "'layer0'", "'kv_num_heads'");
    CHECK_REFUSED(run("Attention", {x, x}, {{"num_heads", 1}, {"do_rotary", 1}}), UnsupportedError, "do_rotary");
    CHECK_REFUSED(run("GroupQueryAttention", {x, x, x}, oneHead), ModelError, "seqlens_k is missing");
    const auto step = [&](int64_t last, int64_t total) {
        return run("GroupQueryAttention", {x, x, x, cache, cache, ints({last}), ints({total})}, oneHead);
    };
    CHECK_REFUSED(step(5, 5), Error, "'layer0/", "seqlens_k[0] is 5");
    CHECK_REFUSED(step(-1, 5), Error, "seqlens_k[0] is -1");
    CHECK_REFUSED(step(0, 5), Error, "too small for 2 new tokens");
    CHECK_REFUSED(step(6, 7), Error, "5 tokens came before", "past_key has 3");
}

}  // namespace
}  // namespace gyre::test
