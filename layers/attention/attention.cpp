#include "kernels/attention.hpp"

#include "core/axes.hpp"
#include "core/memory.hpp"
#include "core/registry.hpp"
#include "core/subnormals.hpp"
#include "kernels/activation.hpp"
#include "kernels/copy.hpp"
#include "kernels/gemm.hpp"
#include "kernels/normalize.hpp"
#include "layers/attention/heads.hpp"
#include "layers/attention/operators.hpp"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <limits>

namespace gyre::engine {
namespace {

using kernels::Matrix;

/// Queries are taken this many at a time: enough to pay for packing the keys, while their scores stay in L2.
constexpr int64_t kQueryBlock = 128;

constexpr double kNanosecondsPerProduct = 0.03;

template <typename T>
constexpr T kMasked = -std::numeric_limits<T>::infinity();

void multiply(const Matrix<float>& a, const Matrix<float>& b, double alpha, float* result, int64_t stride,
              void* scratch) {
    const FlushSubnormals flush;
    kernels::gemm(a, b, {result, stride}, {.alpha = static_cast<float>(alpha)}, scratch, ThreadPool::serial());
}

void multiply(const Matrix<double>& a, const Matrix<double>& b, double alpha, double* result, int64_t stride,
              void* /*scratch*/) {
    kernels::gemm(a, b, result, stride, ThreadPool::serial(), alpha);
}

/// Some rows of one head of a tensor [batch, heads, steps, size].
template <typename T>
Matrix<T> rowsOf(const TensorView& tensor, int64_t sample, int64_t head, int64_t first, int64_t count) {
    const Strides& strides = tensor.strides;
    return {tensor.as<T>() + sample * strides[0] + head * strides[1] + first * strides[2], count, tensor.shape[3],
            strides[2], strides[3]};
}

/// In place, for up to kQueryBlock rows. One that is all masked becomes zeros.
template <typename T>
void softmaxOrZeros(T* scores, int64_t rows, int64_t width) {
    if (width == 0) return;
    std::bitset<kQueryBlock> blind;
    for (int64_t row = 0; row < rows; ++row) {
        blind[row] =
            std::all_of(scores + row * width, scores + (row + 1) * width, [](T score) { return score == kMasked<T>; });
    }
    kernels::softmax(scores, scores, {rows, width}, kernels::SoftmaxForm::Probability, ThreadPool::serial());
    for (int64_t row = 0; row < rows; ++row) {
        if (blind[row]) std::fill_n(scores + row * width, width, 0);
    }
}

/// Y = softmax(softcap(Q @ K' * scale) + mask) @ V for each head, where groups of query heads share a key and a value
/// head, and past keys and values come before the new ones. A query whose keys are all masked gives zeros.
class AttentionLayer final : public Layer {
public:
    explicit AttentionLayer(NodeReader& node)
        : queryHeads_(node.integer("q_num_heads", 0)),
          keyHeads_(node.integer("kv_num_heads", 0)),
          scale_(node.find<float>("scale")),
          softcap_(node.number("softcap", 0)),
          causal_(node.flag("is_causal")),
          padsMask_(node.opset() >= 24) {
        const int64_t mode = node.integer("qk_matmul_output_mode", 0);
        if (mode < 0 || mode > 3) failModel("the attribute qk_matmul_output_mode is {}, expected 0 to 3", mode);
        reported_ = static_cast<ScorePoint>(mode);
        // The softmax has the precision of Q, and float32 at the least.
        const int64_t precision = node.integer("softmax_precision", 1);
        if (precision != 1 && precision != 10 && precision != 11 && precision != 16) {
            failModel("the attribute softmax_precision is {}, expected a floating-point type", precision);
        }
        if (node.hasInput(PastKey) != node.hasInput(PastValue))
            failModel("past_key and past_value must be given together");
        if (node.hasInput(PastKey) && node.hasInput(Lengths)) failModel("nonpad_kv_seqlen can't be used with past_key");
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const Heads heads = checkedHeads(in);
        const DataType type = in[Q].type;
        const Shape& y = heads.y.shape;
        static constexpr size_t kPrecisions[] = {Q, K, V};
        MemoryShapes shapes{
            .outputs = {{type, in[Q].rank() == 4 ? y : Shape{y[0], y[2], y[1] * y[3]}}, {}, {}, {}},
            .internals = {static_cast<size_t>(checkedMultiply(workerBytes(heads), in.settings().threads)),
                          in.has(Mask) ? in[Mask].total() * sizeOf(type) : 0},
            .access = {Access::Strided, Access::Strided, Access::Strided},
            .precisionSources = kPrecisions};
        if (in.has(PastKey) || in.wantsOutput(PresentKey)) shapes.outputs[PresentKey] = heads.presentKey;
        if (in.has(PastKey) || in.wantsOutput(PresentValue)) shapes.outputs[PresentValue] = heads.presentValue;
        if (in.wantsOutput(Scores)) shapes.outputs[Scores] = {type, {y[0], y[1], y[2], heads.keyCount()}};
        return shapes;
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override { heads_ = checkedHeads(in); }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        for (int64_t sample = 0; in.has(Lengths) && sample < in[Lengths].total(); ++sample) {
            const int64_t length = in[Lengths].as<int64_t>()[sample];
            if (length < 0 || length > heads_.keyCount()) {
                failInput("nonpad_kv_seqlen[{}] is {}, expected 0 to {}", sample, length, heads_.keyCount());
            }
        }
        const TensorView keys = joinCache(in[PastKey], {heads_.k, in[K].data}, out[PresentKey], pool);
        const TensorView values = joinCache(in[PastValue], {heads_.v, in[V].data}, out[PresentValue], pool);
        visitFloat(in[Q].type, [&]<typename T>(T) { attend<T>(args, keys, values); });
    }

    int64_t flops(const Inputs& /*in*/, const Outputs& /*out*/) const override {
        const double products =
            static_cast<double>(heads_.q.total() + heads_.y.total()) * static_cast<double>(heads_.keyCount());
        return clampedCount(2 * products);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        if (in.has(PastKey)) return {.movedInputs = 1U << PastKey | 1U << PastValue};
        if (in.has(Lengths) || out.has(PresentKey) || out.has(PresentValue) || out.has(Scores)) return {};
        enum Label { Batch, Queries, Keys };
        const auto labelsOf = [&](size_t input, int64_t steps) {
            return in[input].rank() == 4 ? Labels{Batch, kMixed, steps} : Labels{Batch, steps};
        };
        const Labels scores = {Batch, kMixed, Queries, Keys};
        FusedAttention attention{.maskInput = Mask};
        if (causal_) attention.withoutCausality = {{{"is_causal", int64_t{0}}}};
        return {.inputs = {labelsOf(Q, Queries), labelsOf(K, Keys), labelsOf(V, Keys),
                           Labels(scores.end() - std::min<size_t>(in[Mask].rank(), 4), scores.end())},
                .outputs = {labelsOf(Q, Queries)},
                .kind = std::move(attention)};
    }

private:
    enum Input { Q, K, V, Mask, PastKey, PastValue, Lengths };
    enum Output { Y, PresentKey, PresentValue, Scores };
    enum Internal { Workers, Bias };
    enum class ScorePoint { Product, Capped, Masked, Softmax };

    /// Everything as [batch, heads, steps, size]. The mask's strides are 0 where it broadcasts.
    struct Heads {
        int64_t keyCount() const { return presentKey.shape[2]; }

        TensorSpec q, k, v, y, presentKey, presentValue, mask;
    };

    /// Queries [first, first + count) of one head.
    struct QueryBlock {
        int64_t sample, head, first, count;
    };

    Heads checkedHeads(const Inputs& in) const {
        for (const size_t input : {K, V}) in.expectRank(input, in[Q].rank(), "that of Q");
        in.expectSameType(K, Q);
        in.expectSameType(PastKey, K);
        in.expectSameType(PastValue, V);
        if (in[V].type != in[Q].type)
            failUnsupported("V is {} and Q is {}: they must have one type", in[V].type, in[Q].type);
        Heads heads;
        heads.q = splitHeads(in[Q], "Q", queryHeads_, "q_num_heads");
        heads.k = splitHeads(in[K], "K", keyHeads_, "kv_num_heads");
        heads.v = splitHeads(in[V], "V", keyHeads_, "kv_num_heads");
        const Shape& q = heads.q.shape;
        const Shape& k = heads.k.shape;
        const int64_t valueSize = heads.v.shape[3];
        if (k[0] != q[0] || k[3] != q[3] || k[1] == 0 || q[1] % k[1] != 0) {
            failInput("K is {} and Q is {}, expected one batch, one head size, and heads of K that divide those of Q",
                      in[K].shape, in[Q].shape);
        }
        if (heads.v.shape != Shape{k[0], k[1], k[2], valueSize}) {
            failInput("V is {}, expected the batch, heads and steps of K, {}", in[V].shape, in[K].shape);
        }
        const int64_t past = in.has(PastKey) ? in.dims<4>(PastKey, "[batch, heads, steps, size]")[2] : 0;
        if (in.has(PastKey)) {
            in.expect(PastKey, {k[0], k[1], past, k[3]}, "[batch, heads, steps, size]");
            in.expect(PastValue, {k[0], k[1], past, valueSize}, "[batch, heads, steps, size]");
        }
        in.expectType(Lengths, typeSet(DataType::Int64));
        if (in.has(Lengths)) in.expect(Lengths, {q[0]}, "[batch]");

        const DataType type = in[Q].type;
        heads.presentKey = {type, {k[0], k[1], past + k[2], k[3]}};
        heads.presentValue = {type, {k[0], k[1], past + k[2], valueSize}};
        heads.y = {type, {q[0], q[1], q[2], valueSize}};
        if (in[Q].rank() == 3) heads.y = splitHeads({type, {q[0], q[2], q[1] * valueSize}}, "Y", q[1], "q_num_heads");
        if (in.has(Mask)) heads.mask = checkedMask(in[Mask].shape, {q[0], q[1], q[2], heads.keyCount()}, type);
        return heads;
    }

    /// A mask with too few keys hides the rest. Before opset 24, one with a single key broadcasts.
    TensorSpec checkedMask(const Shape& given, const Shape& scores, DataType type) const {
        Shape shape = filledShape(4 - std::min<size_t>(given.size(), 4), 1);
        for (const int64_t size : given) shape.push_back(size);
        TensorSpec mask(type, shape);
        bool fits = shape.size() == 4 && shape[3] <= std::max<int64_t>(scores[3], 1);
        for (size_t axis = 0; axis < 4; ++axis) {
            const bool broadcasts = shape[axis] == 1 && (axis < 3 || !padsMask_ || given.empty());
            fits = fits && (broadcasts || axis == 3 || shape[axis] == scores[axis]);
            if (!broadcasts) continue;
            mask.shape[axis] = scores[axis];
            mask.strides[axis] = 0;
        }
        if (!fits)
            failInput("attn_mask is {}, expected a shape that broadcasts to [batch, heads, queries, keys] = {}", given,
                      scores);
        return mask;
    }

    static int64_t scoreBytes(const Heads& heads) {
        const int64_t count = std::min(kQueryBlock, heads.q.shape[2]) * heads.keyCount();
        return roundUp(count * static_cast<int64_t>(sizeOf(heads.q.type)), kAlignment);
    }

    static int64_t workerBytes(const Heads& heads) {
        const size_t packing = std::max(kernels::gemmScratchBytes(heads.q.shape[3], heads.keyCount()),
                                        kernels::gemmScratchBytes(heads.keyCount(), heads.v.shape[3]));
        return scoreBytes(heads) + roundUp(static_cast<int64_t>(packing), kAlignment);
    }

    /// Fills `present` if it is there, and returns the tensor that holds all the steps.
    static TensorView joinCache(const TensorView& past, const TensorView& fresh, const TensorView& present,
                                ThreadPool& pool) {
        if (!present.present()) return fresh;
        const auto append = [&](const TensorView& part, int64_t step) {
            const size_t size = sizeOf(part.type);
            if (part.total() == 0) return;
            kernels::StridedCopy(size, part.shape, part.strides, present.strides)
                .run(part.data, present.as<std::byte>() + step * present.strides[2] * size, pool);
        };
        if (past.present()) append(past, 0);
        append(fresh, present.shape[2] - fresh.shape[2]);
        return present;
    }

    template <typename T>
    void attend(const ForwardArgs& args, const TensorView& keys, const TensorView& values) const {
        const TensorView& mask = args.in[Mask];
        if (mask.present()) {
            auto* bias = static_cast<T*>(args.internals[Bias]);
            const int64_t count = mask.total();
            convertElements(mask.data, mask.type, bias, kDataTypeOf<T>, count);
            for (int64_t k = 0; mask.type == DataType::Bool && k < count; ++k) bias[k] = bias[k] != 0 ? 0 : kMasked<T>;
        }
        if (args.out[Y].total() == 0 && !(args.out.has(Scores) && args.out[Scores].total() > 0)) return;
        const Shape& q = heads_.q.shape;
        const int64_t blocks = ceilDiv(q[2], kQueryBlock);
        const double cost = kNanosecondsPerProduct * static_cast<double>(scoreBytes(heads_)) / sizeof(T) *
                            static_cast<double>(q[3] + values.shape[3]);
        args.pool.parallelFor(q[0] * q[1] * blocks, cost, [&](int64_t firstTask, int64_t lastTask, int worker) {
            std::byte* scratch = static_cast<std::byte*>(args.internals[Workers]) + worker * workerBytes(heads_);
            for (int64_t task = firstTask; task < lastTask; ++task) {
                const int64_t first = task % blocks * kQueryBlock;
                const QueryBlock block{task / blocks / q[1], task / blocks % q[1], first,
                                       std::min(kQueryBlock, q[2] - first)};
                attendBlock<T>(args, keys, values, block, scratch);
            }
        });
    }

    template <typename T>
    void attendBlock(const ForwardArgs& args, const TensorView& keys, const TensorView& values, const QueryBlock& block,
                     std::byte* scratch) const {
        const int64_t sample = block.sample;
        const int64_t head = block.head;
        const int64_t first = block.first;
        const int64_t count = block.count;
        const int64_t keyHead = head / (heads_.q.shape[1] / keys.shape[1]);
        const TensorView& reported = args.out[Scores];
        // Keys that no query of the block sees are left out, unless their scores are asked for.
        const int64_t width = reported.present() ? heads_.keyCount() : visibleKeys(args.in, sample, first + count - 1);
        auto* scores = reinterpret_cast<T*>(scratch);
        std::byte* packing = scratch + scoreBytes(heads_);
        const auto report = [&](ScorePoint point) {
            if (!reported.present() || point != reported_) return;
            const Strides& strides = reported.strides;
            std::copy_n(scores, count * width,
                        reported.as<T>() + sample * strides[0] + head * strides[1] + first * width);
        };

        const double scale =
            scale_ ? *scale_ : 1 / std::sqrt(static_cast<double>(std::max<int64_t>(heads_.q.shape[3], 1)));
        multiply(rowsOf<T>({heads_.q, args.in[Q].data}, sample, head, first, count),
                 rowsOf<T>(keys, sample, keyHead, 0, width).transposed(), scale, scores, width, packing);
        report(ScorePoint::Product);
        if (softcap_ > 0)
            kernels::activate({Activation::Kind::ScaledTanh, softcap_, 1 / softcap_}, scores, scores, count * width);
        report(ScorePoint::Capped);
        for (int64_t row = 0; row < count; ++row) applyMasks(args, block, first + row, scores + row * width, width);
        report(ScorePoint::Masked);
        softmaxOrZeros(scores, count, width);
        report(ScorePoint::Softmax);
        const Strides& strides = heads_.y.strides;
        multiply(Matrix<T>{scores, count, width}, rowsOf<T>(values, sample, keyHead, 0, width), 1,
                 args.out[Y].as<T>() + sample * strides[0] + head * strides[1] + first * strides[2], strides[2],
                 packing);
    }

    /// Under is_causal the first query stands at the first new key. In a padded cache, as in ONNX Runtime, the last
    /// query stands at the last valid key.
    int64_t visibleKeys(const Inputs& in, int64_t sample, int64_t query) const {
        int64_t count = in.has(Lengths) ? in[Lengths].as<int64_t>()[sample] : heads_.keyCount();
        const int64_t earlier = count - (in.has(Lengths) ? heads_.q : heads_.k).shape[2];
        if (causal_) count = std::clamp<int64_t>(earlier + query + 1, 0, count);
        return in.has(Mask) ? std::min(count, heads_.mask.shape[3]) : count;
    }

    template <typename T>
    void applyMasks(const ForwardArgs& args, const QueryBlock& block, int64_t query, T* scores, int64_t width) const {
        const int64_t visible = visibleKeys(args.in, block.sample, query);
        std::fill(scores + visible, scores + width, kMasked<T>);
        if (!args.in.has(Mask)) return;
        const Matrix<T> bias = rowsOf<T>({heads_.mask, args.internals[Bias]}, block.sample, block.head, query, 1);
        if (bias.columnStride != 0) return kernels::addBias(scores, bias.data, visible);
        for (int64_t k = 0; k < visible; ++k) scores[k] += *bias.data;
    }

    int64_t queryHeads_;
    int64_t keyHeads_;
    std::optional<float> scale_;
    float softcap_;
    bool causal_;
    bool padsMask_;
    ScorePoint reported_;
    Heads heads_;
};

}  // namespace

void registerSoftmaxAttention(Registry& registry) {
    constexpr std::string_view kOutputs = "Y present_key? present_value? qk_matmul_output?";
    registry.add<AttentionLayer>({.name = "Attention",
                                  .inputs = "Q K V attn_mask? past_key? past_value?",
                                  .outputs = kOutputs,
                                  .since = 23,
                                  .until = 23});
    registry.add<AttentionLayer>({.name = "Attention",
                                  .inputs = "Q K V attn_mask? past_key? past_value? nonpad_kv_seqlen?",
                                  .outputs = kOutputs,
                                  .since = 24});
}

}  // namespace gyre::engine
