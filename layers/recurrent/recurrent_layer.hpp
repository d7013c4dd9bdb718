#pragma once

#include "core/layer.hpp"
#include "layers/recurrent/weight_source.hpp"

namespace gyre::engine {

/// ONNX's LSTM, GRU and RNN, ai.gyre's LSTM and SRU, and com.microsoft's DynamicQuantizeLSTM. No state survives a call:
/// it comes in and goes out as tensors.
class RecurrentLayer final : public Layer {
public:
    RecurrentLayer(NodeReader& node, CellKind kind, Convention convention);

    const RecurrentOptions& options() const { return options_; }

    MemoryShapes getMemoryShapes(const Inputs& in) const override;
    void finalize(const Inputs& in, const Outputs& out) override;
    void forward(const ForwardArgs& args) override;
    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override;

    AxisMap describeAxes(const Inputs& /*in*/, const Outputs& /*out*/) const override { return sampleAxesOf(options_); }
    std::optional<Recurrence> recurrence() const override { return recurrenceOf(options_); }
    std::string kernelName() const override;
    int64_t flops(const Inputs& in, const Outputs& out) const override;

private:
    using WeightTarget = kernels::recurrent::PackedGates kernels::recurrent::Weights::*;

    RecurrentOptions options_;
    RecurrentPositions at_;

    kernels::recurrent::Problem problem_;
    kernels::recurrent::Schedule schedule_;
    kernels::recurrent::Weights weights_;
    kernels::recurrent::Operands operands_;
    std::vector<std::pair<WeightSource, WeightTarget>> sources_;
};

}  // namespace gyre::engine
