#include "core/axes.hpp"
#include "core/registry.hpp"
#include "kernels/channel_norms.hpp"
#include "layers/common/compact_input.hpp"
#include "layers/normalization/operators.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Y = X / (bias + alpha / size * the sum of squares over `size` neighbouring channels) ^ beta.
class LocalResponseLayer final : public Layer {
public:
    explicit LocalResponseLayer(NodeReader& node)
        : alpha_(node.number("alpha", 1e-4F)),
          beta_(node.number("beta", 0.75F)),
          bias_(node.number("bias", 1)),
          size_(node.required<int64_t>("size")) {
        if (size_ < 1) failModel("the attribute size is {}, expected 1 or more", size_);
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRankAtLeast(0, 2, "[batch, channels, spatial...]");
        const CompactInput x(in[0]);
        return {.outputs = {x.spec}, .access = {x.access}};
    }

    void forward(const ForwardArgs& args) override {
        const TensorView& x = args.in[0];
        const kernels::LocalResponse form{.split = kernels::AxisSplit::around(x, 1),
                                          .before = std::min((size_ - 1) / 2, x.shape[1] - 1),
                                          .after = std::min(size_ / 2, x.shape[1] - 1),
                                          .weight = alpha_ / static_cast<double>(size_),
                                          .bias = bias_,
                                          .exponent = beta_};
        visitFloat(x.type,
                   [&]<typename T>(T) { kernels::normalizeLocally(form, x.as<T>(), args.out[0].as<T>(), args.pool); });
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        return keptAxes(mixedAt(in[0].rank(), 1), out);
    }

private:
    float alpha_;
    float beta_;
    float bias_;
    int64_t size_;
};

}  // namespace

void registerLocalResponseNormalization(Registry& registry) {
    registry.add<LocalResponseLayer>({.name = "LRN", .inputs = "X"});
}

}  // namespace gyre::engine
