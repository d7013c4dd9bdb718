#include "core/axes.hpp"
#include "core/registry.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/reduce.hpp"
#include "layers/common/compact_input.hpp"
#include "layers/normalization/operators.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using kernels::ElementOp;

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

    void finalize(const Inputs& in, const Outputs& out) override {
        split_ = kernels::AxisSplit::around(in[0], 1);
        // The output first holds the bases. A logarithm and an exponential are vectorised, and a power isn't.
        const TensorSpec operands[] = {out[0], in[0]};
        const kernels::ElementStep exponent{.activation = {Activation::Kind::Affine, -beta_}};
        divide_ = kernels::ElementwiseChain({{ElementOp::Log}, exponent, {ElementOp::Exp}, {ElementOp::Mul}}, operands,
                                            out[0]);
    }

    void forward(const ForwardArgs& args) override {
        const TensorView& x = args.in[0];
        const TensorView& y = args.out[0];
        const int64_t slab = split_.size * split_.inner;
        const double cost = static_cast<double>(slab) * static_cast<double>(std::min(size_, split_.size));
        args.pool.parallelFor(split_.outer, cost, [&](int64_t first, int64_t last, int) {
            visitFloat(x.type, [&]<typename T>(T) {
                for (int64_t k = first; k < last; ++k) computeBases(x.as<T>() + k * slab, y.as<T>() + k * slab);
            });
        });
        const void* const operands[] = {y.data, x.data};
        divide_.run(operands, y.data, args.pool);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        return keptAxes(mixedAt(in[0].rank(), 1), out);
    }

private:
    /// For one [channels, inner] slab, in which a shift by whole channels is a shift of the flat array.
    template <typename T>
    void computeBases(const T* x, T* bases) const {
        const int64_t count = split_.size * split_.inner;
        const T weight = static_cast<T>(alpha_) / static_cast<T>(size_);
        std::fill_n(bases, count, bias_);
        for (int64_t shift = -std::min((size_ - 1) / 2, split_.size); shift <= std::min(size_ / 2, split_.size);
             ++shift) {
            const int64_t distance = shift * split_.inner;
            for (int64_t k = std::max<int64_t>(0, -distance); k < std::min(count, count - distance); ++k) {
                bases[k] += weight * x[k + distance] * x[k + distance];
            }
        }
    }

    float alpha_;
    float beta_;
    float bias_;
    int64_t size_;
    kernels::AxisSplit split_;
    kernels::ElementwiseChain divide_;
};

}  // namespace

void registerLocalResponseNormalization(Registry& registry) {
    registry.add<LocalResponseLayer>({.name = "LRN", .inputs = "X"});
}

}  // namespace gyre::engine
