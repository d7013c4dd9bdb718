#pragma once

#include <gyre/layer.hpp>
#include <gyre/net.hpp>

#include "dnn/adapters/graph_builder.hpp"

#include <vector>

namespace gyre {

/// A recurrent adapter's graph, with its tape as one more output.
engine::Model recordingTape(engine::Model model);

/// An adapter's graph with the nodes of its gradients added, ready to run.
class BackwardPass {
public:
    /// `inputs` has kNoValue where the caller gives none, and `hasUpstream` says which outputs come with a gradient.
    /// It runs in `net`, whose model it replaces.
    BackwardPass(GraphBuilder graph, const std::vector<ValueId>& inputs, const std::vector<ValueId>& outputs,
                 std::vector<bool> hasUpstream, bool takesTape, Net net);

    const std::vector<bool>& hasUpstream() const { return hasUpstream_; }
    const Net& net() const { return net_; }

    /// If the pass takes a tape, that must have been recorded for these inputs and blobs. Otherwise it records its own.
    LayerGradients run(const std::vector<cv::Mat>& inputs, const std::vector<cv::Mat>& upstream, const Tensor& tape,
                       const std::vector<cv::Mat>& blobs);

private:
    std::vector<bool> hasUpstream_;
    /// The results are the gradients of these inputs, and then of these constants.
    std::vector<size_t> inputPositions_;
    std::vector<GraphBuilder::BlobUse> blobUses_;
    bool takesTape_;
    Net net_;
};

}  // namespace gyre
