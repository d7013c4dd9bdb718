#pragma once

#include "core/layer.hpp"
#include "core/work/elements.hpp"
#include "kernels/elementwise.hpp"

#include <vector>

namespace gyre::engine {

/// What an elementwise layer computes: a first operand, then steps, of which some take a further operand.
struct Formula {
    using Operand = work::Operand;

    explicit Formula(size_t firstInput = 0) : operands{{firstInput}} {}

    Formula& then(const kernels::ElementStep& step);
    Formula& then(const Activation& activation) { return then({.activation = activation}); }
    Formula& then(kernels::ElementOp op, size_t input);
    Formula& then(kernels::ElementOp op, const Tensor& constant);

    std::vector<Operand> operands;
    std::vector<kernels::ElementStep> steps;
};

/// The output to which all the inputs broadcast. It keeps the layout of an input of its size, and may take its place.
/// The inputs are read as they lie.
MemoryShapes broadcastInputs(const Inputs& in, DataType outputType);

/// A layer that is a Formula. In float32 it absorbs the formulas that follow it, so that a run of them is one pass.
class ElementwiseLayer : public Layer {
public:
    void finalize(const Inputs& in, const Outputs& out) override;
    void forward(const ForwardArgs& args) override;
    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override;
    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override;
    std::optional<Pointwise> asPointwise(const Inputs& in, size_t link) const override;
    bool absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                std::vector<size_t>& internals) override;
    std::string kernelName() const override;
    int64_t flops(const Inputs& in, const Outputs& out) const override;

protected:
    /// For inputs that getMemoryShapes has accepted.
    virtual Formula formula(const Inputs& in) const = 0;
    /// False where these inputs are computed in another way.
    virtual bool hasFormula(const Inputs& /*in*/) const { return true; }

private:
    /// With those of the absorbed followers.
    std::optional<Formula> formula_;
    kernels::ElementwiseChain chain_;
    std::vector<const void*> addresses_;
};

}  // namespace gyre::engine
