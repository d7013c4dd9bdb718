#include "core/axes.hpp"
#include "core/registry.hpp"
#include "kernels/attention/blocked.hpp"
#include "kernels/copy.hpp"
#include "layers/attention/attention_form.hpp"
#include "layers/attention/operators.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using enum AttentionForm::Input;

/// Copies steps [batch, heads, steps, size] into a longer tensor, from its step `first` on.
void putSteps(const TensorView& steps, const TensorView& target, int64_t first, ThreadPool& pool) {
    if (steps.total() == 0) return;
    kernels::StridedCopy(sizeOf(steps.type), steps.shape, steps.strides, target.strides)
        .run(steps.data, addressOf(target, first * target.strides[2]), pool);
}

/// Y = softmax(softcap(Q @ K' * scale) + mask) @ V for each head, where groups of query heads share a key and a value
/// head, and past keys and values come before the new ones. In ONNX's form a query whose keys are all masked gives
/// zeros.
class AttentionLayer final : public Layer {
public:
    AttentionLayer(NodeReader& node, bool isInternal) : form_(node, isInternal), isInternal_(isInternal) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const AttentionShapes shapes = form_.shapesFor(in);
        const kernels::AttentionProblem& problem = shapes.problem;
        const DataType type = in[Q].type;
        const int64_t width = shapes.allValues.shape[shapes.allValues.rank() - 2];
        const int threads = in.settings().threads;
        static constexpr size_t kPrecisions[] = {Q, K, V};
        MemoryShapes memory{
            .outputs = {shapes.output, {}, {}, {}},
            .internals = {holdsWholeRows(in) ? kernels::wholeRowsScratchBytes(problem, width, sizeOf(type), threads)
                                             : kernels::attentionScratchBytes(problem, threads),
                          AttentionForm::convertsMask(in) ? in[Mask].total() * sizeOf(type) : 0},
            .access = std::vector(std::max<size_t>(in.size(), FirstOperand), Access::Strided),
            .precisionSources = std::span(kPrecisions).last(form_.isSpelledOut() ? 1 : 3)};
        if (AttentionForm::convertsMask(in)) memory.access[Mask] = Access::Dense;
        memory.access[Lengths] = Access::Dense;
        if (in.has(Filled)) memory.access[PastKey] = memory.access[PastValue] = Access::Dense;
        const bool joinsPast = in.has(PastKey) && !in.has(Filled);
        if (joinsPast || in.wantsOutput(PresentKey)) memory.outputs[PresentKey] = {type, shapes.allKeys.shape};
        if (joinsPast || in.wantsOutput(PresentValue)) memory.outputs[PresentValue] = {type, shapes.allValues.shape};
        if (in.wantsOutput(Scores)) memory.outputs[Scores] = {type, joined(problem.heads, {problem.queries, width})};
        return memory;
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        shapes_ = form_.shapesFor(in);
        holdsWholeRows_ = holdsWholeRows(in);
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        kernels::AttentionProblem problem = shapes_.problem;
        problem.q.data = in[Q].data;
        problem.y.data = out[Y].data;
        bindLengths(in, problem);
        bindMask(args, problem);
        problem.k.data = gatherSteps(args, {shapes_.k, in[K].data}, PastKey, PresentKey);
        problem.v.data = gatherSteps(args, {shapes_.v, in[V].data}, PastValue, PresentValue);
        if (!holdsWholeRows_) return kernels::attend(problem, internals[Workers], pool);
        if (out[Y].total() == 0 && !(out.has(Scores) && out[Scores].total() > 0)) return;
        const kernels::ScoreReport report{out[Scores].data, shapes_.allKeys.shape[2], form_.reportedScores()};
        visitFloat(in[Q].type, [&]<typename T>(T) {
            kernels::attendByWholeRows<T>(problem, report, args.internals[Workers], args.pool);
        });
    }

    std::string kernelName() const override {
        return holdsWholeRows_ ? "whole rows" : kernels::attentionMethod(shapes_.problem);
    }

    int64_t flops(const Inputs& /*in*/, const Outputs& /*out*/) const override {
        const kernels::AttentionProblem& problem = shapes_.problem;
        const double scores =
            static_cast<double>(problem.heads.total() * problem.queries) * static_cast<double>(problem.keys);
        return clampedCount(2 * scores * static_cast<double>(problem.depth + problem.valueSize));
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        if (isInternal_) return {};
        if (in.has(PastKey)) return {.caches = {{PastKey, PresentKey}, {PastValue, PresentValue}}};
        if (in.has(Lengths) || out.has(PresentKey) || out.has(PresentValue) || out.has(Scores)) return {};
        enum Label { Batch, Queries, Keys };
        const auto labelsOf = [&](size_t input, int64_t steps) {
            return in[input].rank() == 4 ? Labels{Batch, kMixed, steps} : Labels{Batch, steps};
        };
        const Labels scores = {Batch, kMixed, Queries, Keys};
        FusedAttention attention{.maskInput = Mask};
        if (form_.isCausal()) attention.withoutCausality = {{{"is_causal", int64_t{0}}}};
        return {.inputs = {labelsOf(Q, Queries), labelsOf(K, Keys), labelsOf(V, Keys),
                           Labels(scores.end() - std::min<size_t>(in[Mask].rank(), 4), scores.end())},
                .outputs = {labelsOf(Q, Queries)},
                .kind = std::move(attention)};
    }

private:
    enum Output { Y, PresentKey, PresentValue, Scores };
    enum Internal { Workers, Bias };

    static bool holdsWholeRows(const Inputs& in) { return in[Q].type == DataType::Float64 || in.wantsOutput(Scores); }

    /// The lengths that are data: nonpad_kv_seqlen and filled.
    void bindLengths(const Inputs& in, kernels::AttentionProblem& problem) const {
        const int64_t room = shapes_.allValues.shape[shapes_.allValues.rank() - 2];
        problem.keyCounts = in[Lengths].as<int64_t>();
        for (int64_t sample = 0; in.has(Lengths) && sample < in[Lengths].total(); ++sample) {
            const int64_t length = problem.keyCounts[sample];
            if (length < 0 || length > room)
                failInput("nonpad_kv_seqlen[{}] is {}, expected 0 to {}", sample, length, room);
        }
        if (!in.has(Filled)) return;
        const int64_t filled = *in[Filled].as<int64_t>();
        const int64_t added = in.has(PastKey) ? shapes_.k.shape[2] : 0;
        if (filled < 0 || filled > room - added)
            failInput("a cache for {} steps can't hold {} and {} more", room, filled, added);
        problem.keys = std::min(problem.keys, filled + added);
        if (problem.causalOffset && in.has(PastKey)) problem.causalOffset = filled;
    }

    void bindMask(const ForwardArgs& args, kernels::AttentionProblem& problem) {
        const Inputs& in = args.in;
        size_t input = in.has(Mask) ? Mask : FirstOperand;
        for (kernels::MaskTerm& term : shapes_.mask) {
            if (term.operandCount() > 0) term.left.data = in[input++].data;
            if (term.operandCount() > 1) term.right.data = in[input++].data;
        }
        if (AttentionForm::convertsMask(in)) {
            shapes_.mask[0].left.data = args.internals[Bias];
            convertElements(in[Mask].data, in[Mask].type, args.internals[Bias], in[Q].type, in[Mask].total());
        }
        problem.mask = shapes_.mask;
    }

    /// Puts the new keys or values after the past ones, and returns the address of them all.
    static void* gatherSteps(const ForwardArgs& args, const TensorView& fresh, size_t pastInput, size_t presentOutput) {
        const TensorView& past = args.in[pastInput];
        const TensorView& present = args.out[presentOutput];
        if (past.present() && args.in.has(Filled)) {
            putSteps(fresh, past, *args.in[Filled].as<int64_t>(), args.pool);
            return past.data;
        }
        if (past.present()) putSteps(past, present, 0, args.pool);
        if (present.present()) putSteps(fresh, present, present.shape[2] - fresh.shape[2], args.pool);
        return past.present() ? present.data : fresh.data;
    }

    AttentionForm form_;
    bool isInternal_;
    AttentionShapes shapes_;
    bool holdsWholeRows_ = false;
};

}  // namespace

void registerSoftmaxAttention(Registry& registry) {
    constexpr std::string_view kOutputs = "Y present_key? present_value? qk_matmul_output?";
    registry.add<AttentionLayer>({.name = "Attention",
                                  .inputs = "Q K V attn_mask? past_key? past_value?",
                                  .outputs = kOutputs,
                                  .since = 23,
                                  .until = 23},
                                 false);
    registry.add<AttentionLayer>({.name = "Attention",
                                  .inputs = "Q K V attn_mask? past_key? past_value? nonpad_kv_seqlen?",
                                  .outputs = kOutputs,
                                  .since = 24},
                                 false);
    registry.add<AttentionLayer>(
        {.name = "Attention",
         .inputs = "Q K V attn_mask? past_key? past_value? nonpad_kv_seqlen? filled? operands...?",
         .outputs = "Y present_key? present_value?",
         .types = typeSet(DataType::Float16, DataType::Float32),
         .domain = kInternalDomain},
        true);
}

}  // namespace gyre::engine
