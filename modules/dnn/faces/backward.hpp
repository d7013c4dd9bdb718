#pragma once

#include <gyre/layer.hpp>

#include "dnn/faces/graph_builder.hpp"
#include "dnn/net_impl.hpp"

#include <memory>
#include <vector>

namespace gyre {

/// A face's graph with the nodes of its gradients added, ready to run.
class BackwardPass {
public:
    /// `inputs` has kNoValue where the caller gives none, and `hasUpstream` says which outputs come with a gradient.
    /// It takes over the memory of the pass that it replaces, if any.
    BackwardPass(GraphBuilder graph, const std::vector<ValueId>& inputs, const std::vector<ValueId>& outputs,
                 std::vector<bool> hasUpstream, const BackwardPass* replaced);

    const std::vector<bool>& hasUpstream() const { return hasUpstream_; }

    LayerGradients run(const std::vector<cv::Mat>& inputs, const std::vector<cv::Mat>& upstream,
                       const std::vector<cv::Mat>& blobs);

private:
    std::vector<bool> hasUpstream_;
    /// The results are the gradients of these inputs, and then of these constants.
    std::vector<size_t> inputPositions_;
    std::vector<GraphBuilder::BlobUse> blobUses_;

    std::shared_ptr<const engine::Program> program_;
    NetSettings settings_;
    std::shared_ptr<engine::Arena> arena_;
    std::unique_ptr<engine::Scheduler> scheduler_;
    std::vector<Tensor> arguments_;
    engine::ResultPool results_{0};
};

}  // namespace gyre
