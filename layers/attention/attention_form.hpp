#pragma once

// What an Attention node asks for, and the problem that its inputs then pose.
//
// The passes and streams make nodes of the internal domain, which have more inputs and attributes than ONNX's:
//
//   filled          int64 scalar. Only this many steps of past_key and past_value count, and the node writes K and V
//                   into the room after them, in place. Without a past, only this many steps of K and V count. Masks
//                   span the room too. So one plan serves a cache of any length up to its capacity.
//   operands        Those of the mask's terms, in order.
//   mask_terms      The names of kernels::MaskTerm::Kind, with one of mask_numbers for each.
//   spelled_out     The node stands for MatMul, Softmax and MatMul, and so broadcasts as they do. Only such a node has:
//   softmax_axis    It must turn out to be the last.
//   transposed_k    K is [..., depth, keys].
//   grouped_heads   The heads of K and V, on the axis before their rows, divide those of Q.
//   zeros_for_nan   A query whose softmax is NaN gives zeros.

#include "core/attributes.hpp"
#include "core/inputs.hpp"
#include "kernels/attention/whole_rows.hpp"

#include <vector>

namespace gyre::engine {

struct AttentionShapes {
    /// Without addresses, and without its mask. With a past, K and V have the strides of the joined tensors.
    kernels::AttentionProblem problem;
    std::vector<kernels::MaskTerm> mask;
    TensorSpec output;
    /// The node's own K and V as [heads..., steps, size], and the same with the past. Under `filled` the latter are
    /// the past with its room.
    TensorSpec k, v, allKeys, allValues;
};

class AttentionForm {
public:
    enum Input { Q, K, V, Mask, PastKey, PastValue, Lengths, Filled, FirstOperand };

    AttentionForm(NodeReader& node, bool isInternal);

    /// Checks the inputs.
    AttentionShapes shapesFor(const Inputs& in) const;
    /// Whether attn_mask must be converted to the type of Q. The strides in AttentionShapes are then dense ones.
    static bool convertsMask(const Inputs& in);

    bool isCausal() const { return causal_; }
    bool isSpelledOut() const { return spelledOut_; }
    kernels::ScorePoint reportedScores() const { return reported_; }

private:
    void readInternalAttributes(NodeReader& node);
    void checkHeads(const Inputs& in, AttentionShapes& shapes) const;
    void checkProducts(const Inputs& in, AttentionShapes& shapes) const;
    void addMask(const Inputs& in, AttentionShapes& shapes) const;

    int64_t queryHeads_;
    int64_t keyHeads_;
    std::optional<float> scale_;
    float softcap_;
    bool causal_;
    bool padsMask_;
    kernels::ScorePoint reported_{};

    std::vector<kernels::MaskTerm> terms_;
    bool spelledOut_ = false;
    int64_t softmaxAxis_ = -1;
    bool transposedKeys_ = false;
    bool groupedHeads_ = false;
    bool zerosForNaN_ = false;
};

}  // namespace gyre::engine
