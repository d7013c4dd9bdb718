#include "reference/arithmetic.hpp"
#include "support/catch.hpp"
#include "support/scrambled.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"

#include <cmath>
#include <limits>

namespace gyre::test {
namespace {

using namespace reference;

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// Entries [first, first + count) along an axis.
Tensor part(const Tensor& x, size_t axis, int64_t first, int64_t count) {
    Shape shape = x.shape();
    const int64_t inner = Shape(shape.begin() + axis + 1, shape.end()).total();
    const Group all = x.convertedTo(DataType::Float64).toVector<double>();
    Group kept;
    for (int64_t k = 0; k < std::ssize(all); ++k) {
        if (const int64_t index = k / inner % shape[axis]; index >= first && index < first + count)
            kept.push_back(all[k]);
    }
    shape[axis] = count;
    return Tensor(shape, kept).convertedTo(x.type());
}

/// [batch, heads, steps, size] as [batch, steps, heads * size].
Tensor packHeads(const Tensor& x) {
    const Shape& shape = x.shape();
    return einsum({"bhsd"}, "bshd", {x}).reshaped({shape[0], shape[2], shape[1] * shape[3]}).convertedTo(x.type());
}

Tensor exponentials(const Tensor& x) {
    return mapEach(x, [](double value) { return std::exp(value); });
}

void checkRandomAttention() {
    const DataType type = randomInt(0, 4) == 0 ? DataType::Float64 : DataType::Float32;
    const int64_t batch = randomInt(1, 2);
    const int64_t keyHeads = randomInt(1, 2);
    const int64_t group = randomInt(1, 2);
    const int64_t queries = randomChoice({1, 2, 7, 19, 131});
    const int64_t past = randomChoice({0, 0, 3});
    const int64_t keys = past + randomChoice({1, 5, 18, 33, 67});
    const int64_t size = randomChoice({1, 4, 17});
    const Tensor q = randomTensor({batch, keyHeads * group, queries, size}, type);
    const Tensor k = randomTensor({batch, keyHeads, keys, size}, type);
    const Tensor v = randomTensor({batch, keyHeads, keys, randomChoice({1, 5, 16})}, type);
    const Shape shape{batch, keyHeads * group, queries, keys};
    const bool causal = randomFlag();
    const bool packed = randomFlag();
    const double cap = randomChoice({0.0, 0.75});
    const int64_t mode = randomInt(0, 3);

    std::vector<Tensor> stages{
        einsum({"bhgqd", "bhkd", ""}, "bhgqk", {q.reshaped({batch, keyHeads, group, queries, size}), k, scalar(0.5)})
            .reshaped(shape)};
    stages.push_back(
        mapEach(stages.back(), [&](double score) { return cap > 0 ? cap * std::tanh(score / cap) : score; }));
    stages.push_back(stages.back());
    const auto hideKeysFrom = [&](const Tensor& limits) {
        stages[2] = add(stages[2], combineEach(counting({keys}), limits,
                                               [](double key, double limit) { return key < limit ? 0 : kMasked; }));
    };
    std::vector<Tensor> inputs{q, part(k, 2, past, keys - past), part(v, 2, past, keys - past)};
    for (Tensor& input : inputs) input = packed ? packHeads(input) : input;
    inputs.resize(7);
    Tensor seenByFirstQuery = scalar(past + 1);
    if (randomFlag()) {
        Shape maskShape = randomBroadcastSource({batch, keyHeads * group, queries});
        maskShape.push_back(keys);
        const Tensor mask =
            randomFlag() ? randomTensor(maskShape, DataType::Bool, 0, 1) : randomTensor(maskShape, type);
        stages[2] = add(
            stages[2], mask.type() == type ? mask : mapEach(mask, [](double seen) { return seen != 0 ? 0 : kMasked; }));
        const int64_t given = randomFlag() ? keys : randomInt(1, keys);
        inputs[3] = part(mask, maskShape.size() - 1, 0, given);
        hideKeysFrom(scalar(given));
    }
    if (past > 0) {
        inputs[4] = part(k, 2, 0, past);
        inputs[5] = part(v, 2, 0, past);
    } else if (randomFlag()) {
        inputs[6] = randomTensor({batch}, DataType::Int64, 0, static_cast<double>(keys));
        hideKeysFrom(inputs[6].reshaped({batch, 1, 1, 1}));
        seenByFirstQuery = subtract(inputs[6].reshaped({batch, 1, 1, 1}), scalar(queries - 1));
    }
    if (causal) hideKeysFrom(add(counting({queries, 1}), seenByFirstQuery));
    stages.push_back(mapEach(softmax(stages[2], {3}), [](double weight) { return std::isnan(weight) ? 0 : weight; }));
    const Tensor y =
        einsum({"bhgqk", "bhkd"}, "bhgqd", {stages[3].reshaped({batch, keyHeads, group, queries, keys}), v})
            .reshaped({batch, keyHeads * group, queries, v.shape()[3]});

    CAPTURE(inputs, causal, cap, mode);
    const Attributes attributes{{"q_num_heads", keyHeads * group},
                                {"kv_num_heads", keyHeads},
                                {"is_causal", causal ? 1 : 0},
                                {"scale", 0.5},
                                {"softcap", cap},
                                {"qk_matmul_output_mode", mode}};
    const auto results = runScrambled({"Attention", inputs, attributes, 24, randomChoice<size_t>({1, 4}), 7});
    CHECK_THAT(results[0], IsCloseTo(packed ? packHeads(y) : y, 1e-5));
    if (results.size() == 1) return;
    CHECK_THAT(results[1], IsEqualTo(k));
    CHECK_THAT(results[2], IsEqualTo(v));
    CHECK_THAT(results[3], IsCloseTo(stages[mode], 1e-5));
}

}  // namespace

TEST_CASE("Attention matches float64 under any masks, caches and groups of heads", "[attention]") {
    forEachSimdTarget([] {
        for (int round = 0; round < 40; ++round) checkRandomAttention();
    });
}

TEST_CASE("Attention without keys gives zeros", "[attention]") {
    const Tensor none = randomTensor({1, 1, 0, 2});
    CHECK_THAT(runOperator("Attention", {randomTensor({1, 1, 1, 2}), none, none}, {}, 23),
               IsEqualTo(floats({1, 1, 1, 2}, {0, 0})));
}

TEST_CASE("Attention keeps float32 values beside float16 keys", "[attention]") {
    const Tensor key = floats({1, 1, 1, 1}, {1}).convertedTo(DataType::Float16);
    const Tensor value = floats({1, 1, 1, 1}, {1 + 0x1p-15F});
    const auto results = runNode({"Attention", {key, key, value}, {}, 23, 3});
    CHECK_THAT(results[0], IsEqualTo(key));
    CHECK_THAT(results[1], IsEqualTo(key));
    CHECK_THAT(results[2], IsEqualTo(value));
}

TEST_CASE("RotaryEmbedding turns pairs by their position's angles", "[attention]") {
    forEachSimdTarget([] {
        for (const int interleaved : {0, 1}) {
            constexpr int64_t kPairs = 19;
            constexpr int64_t kSize = 2 * kPairs + 2;
            const Tensor x = randomTensor({2, 3, 4, kSize});
            const Tensor cosines = randomTensor({9, kPairs});
            const Tensor sines = randomTensor({9, kPairs});
            const Tensor positions = randomTensor({2, 4}, DataType::Int64, 0, 8);
            Tensor y = x.convertedTo(DataType::Float64);
            for (int64_t row = 0; row < 24; ++row) {
                for (int64_t k = 0; k < kPairs; ++k) {
                    const int64_t angle = positions.data<int64_t>()[row / 12 * 4 + row % 4] * kPairs + k;
                    double& first = y.data<double>()[row * kSize + (interleaved == 1 ? 2 * k : k)];
                    double& second = (&first)[interleaved == 1 ? 1 : kPairs];
                    const double cosine = cosines.data<float>()[angle];
                    const double sine = sines.data<float>()[angle];
                    std::tie(first, second) = std::pair(cosine * first - sine * second, sine * first + cosine * second);
                }
            }
            const Attributes attributes{
                {"interleaved", interleaved}, {"rotary_embedding_dim", 2 * kPairs}, {"num_heads", 3}};
            CHECK_THAT(runScrambled({"RotaryEmbedding", {x, cosines, sines, positions}, attributes, 23})[0],
                       IsCloseTo(y, 1e-6));
            CHECK_THAT(runScrambled({"RotaryEmbedding", {packHeads(x), cosines, sines, positions}, attributes, 23})[0],
                       IsCloseTo(packHeads(y), 1e-6));
        }
    });
}

TEST_CASE("LinearAttention follows each update rule", "[attention]") {
    forEachSimdTarget([] {
        for (const std::string rule : {"linear", "gated", "delta", "gated_delta"}) {
            constexpr int64_t kSteps = 4;
            const int64_t valueSize = randomChoice({3, 16, 21});
            const int64_t decaySize = randomChoice({1, 5});
            const Tensor q = randomTensor({2, kSteps, 3 * 2 * 5});
            const Tensor k = randomTensor({2, kSteps, 3 * 5});
            const Tensor v = randomTensor({2, kSteps, 3 * valueSize});
            const Tensor decay = rule.starts_with("gated")
                                     ? randomTensor({2, kSteps, 3 * decaySize}, DataType::Float32, -1, 0)
                                     : Tensor();
            const Tensor beta = rule.ends_with("delta")
                                    ? randomTensor({2, kSteps, randomChoice({1, 3})}, DataType::Float32, 0, 1)
                                    : Tensor();
            Tensor state = randomTensor({2, 3, 5, valueSize});
            CAPTURE(rule, v, decay, beta);
            const auto results = runScrambled({"LinearAttention",
                                               {q, k, v, state, decay, beta},
                                               {{"q_num_heads", 6}, {"kv_num_heads", 3}, {"update_rule", rule}},
                                               27,
                                               2});
            for (int64_t step = 0; step < kSteps; ++step) {
                const Tensor key = part(k, 1, step, 1).reshaped({2, 3, 5});
                Tensor value = part(v, 1, step, 1).reshaped({2, 3, valueSize});
                if (!decay.empty())
                    state = multiply(state, exponentials(part(decay, 1, step, 1).reshaped({2, 3, decaySize, 1})));
                if (!beta.empty()) {
                    value = multiply(subtract(value, einsum({"bhkv", "bhk"}, "bhv", {state, key})),
                                     part(beta, 1, step, 1).reshaped({2, beta.shape()[2], 1}));
                }
                state = add(state, einsum({"bhk", "bhv"}, "bhkv", {key, value}));
                const Tensor output =
                    einsum({"bhgk", "bhkv", ""}, "bhgv",
                           {part(q, 1, step, 1).reshaped({2, 3, 2, 5}), state, scalar(1 / std::sqrt(5.0))});
                CHECK_THAT(part(results[0], 1, step, 1), IsCloseTo(output.reshaped({2, 1, 6 * valueSize}), 1e-5));
            }
            CHECK_THAT(results[1], IsCloseTo(state, 1e-5));
        }
    });
}

TEST_CASE("LinearAttention keeps a float32 state beside float16 tokens", "[attention]") {
    const Tensor tokens = floats({1, 1, 1}, {2}).convertedTo(DataType::Float16);
    const Attributes attributes{{"q_num_heads", 1}, {"kv_num_heads", 1}, {"update_rule", "linear"}};
    const auto results =
        runNode({"LinearAttention", {tokens, tokens, tokens, floats({1, 1, 1, 1}, {0x1p-15F})}, attributes, 27, 2});
    CHECK_THAT(results[0], IsEqualTo(floats({1, 1, 1}, {8}).convertedTo(DataType::Float16)));
    CHECK_THAT(results[1], IsEqualTo(floats({1, 1, 1, 1}, {4 + 0x1p-15F})));
}

TEST_CASE("CausalConvWithState continues from its state", "[attention]") {
    forEachSimdTarget([] {
        for (const int64_t length : {1, 2, 37}) {
            const int64_t taps = randomInt(1, 4);
            const Tensor whole = randomTensor({2, 3, taps - 1 + length});
            const Tensor weights = randomTensor({3, 1, taps});
            const Tensor bias = randomTensor({3});
            Tensor sums = bias.reshaped({3, 1});
            for (int64_t k = 0; k < taps; ++k)
                sums = add(sums, multiply(part(whole, 2, k, length), part(weights, 2, k, 1).reshaped({3, 1})));
            const auto results =
                runScrambled({"CausalConvWithState",
                              {part(whole, 2, taps - 1, length), weights, bias, part(whole, 2, 0, taps - 1)},
                              {{"activation", "silu"}},
                              27,
                              2});
            CHECK_THAT(results[0], IsCloseTo(mapEach(sums, [](double x) { return x / (1 + std::exp(-x)); }), 1e-6));
            CHECK_THAT(results[1], IsEqualTo(part(whole, 2, length, taps - 1)));
        }
    });
}

TEST_CASE("Attention and its kin refuse shapes and indices that don't fit", "[attention]") {
    const Tensor x = randomTensor({1, 2, 3, 4});
    const Tensor flat = randomTensor({1, 3, 8});
    const Tensor angles = randomTensor({5, 2});
    CHECK_REFUSED(runOperator("Attention", {flat, flat, flat}, {}, 23), ModelError, "q_num_heads");
    CHECK_REFUSED(runOperator("Attention", {x, randomTensor({1, 2, 3, 5}), x}, {}, 23), InputError,
                  "K is [1, 2, 3, 5]");
    CHECK_REFUSED(runOperator("Attention", {x, x, x, randomTensor({2, 3})}, {}, 23), InputError, "attn_mask is [2, 3]");
    CHECK_REFUSED(runOperator("Attention", {x, x, x, {}, x}, {}, 23), ModelError, "together");
    CHECK_REFUSED(runOperator("Attention", {x, x, x, {}, {}, {}, ints({4})}, {}, 24), InputError,
                  "nonpad_kv_seqlen[0] is 4");
    CHECK_REFUSED(runOperator("RotaryEmbedding", {x, angles, angles, ints({0, 1, 5}).reshaped({1, 3})}, {}, 23),
                  InputError, "position_ids holds 5");
    CHECK_REFUSED(runNode({"LinearAttention", {flat, flat, flat}, {{"q_num_heads", 2}, {"kv_num_heads", 2}}, 27, 2}),
                  ModelError, "needs the input decay");
}

}  // namespace gyre::test
