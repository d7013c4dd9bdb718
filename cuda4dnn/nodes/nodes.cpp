#include "cuda4dnn/nodes/nodes.hpp"

#include "cuda4dnn/nodes/makers.hpp"

namespace gyre::cuda4dnn {
namespace {

/// For an empty output.
class IdleNode final : public AnyPrecisionNode {
public:
    std::string kernelName() const override { return {}; }
    bool reads(size_t /*input*/) const override { return false; }

private:
    void enqueue(const NodeArgs& /*args*/, CudaQueue& /*queue*/) override {}
};

template <typename Work, typename... Others>
NodePtr nodeAmong(const std::any& work, const Site& site) {
    if (const auto* found = std::any_cast<Work>(&work)) {
        if (site.out[0].total() == 0) return std::make_shared<IdleNode>();
        expectWithinReach(site.out[0]);
        for (const TensorSpec& input : site.in) expectWithinReach(input);
        return nodeFor(*found, site);
    }
    if constexpr (sizeof...(Others) > 0) return nodeAmong<Others...>(work, site);
    throw Declined{"the operator has no CUDA node"};
}

}  // namespace

engine::BackendChoice nodeOfWork(CudaDevice& device, const std::any& work, const Inputs& in, const Outputs& out) {
    using namespace engine::work;
    try {
        if (const auto* layer = std::any_cast<Recurrent>(&work)) return {nodeFor(*layer, {device, in, out})};
        return {nodeAmong<Elementwise, Selection, Copy, Resampling, Gather, Pooling, Reduction, Softmax, Normalization,
                          Product, Convolution>(work, {device, in, out})};
    } catch (const Declined& declined) {
        return {.declinedBecause = declined.reason};
    }
}

}  // namespace gyre::cuda4dnn
