#pragma once

#include "cuda4dnn/recurrent/schedule.hpp"
#include "cuda4dnn/recurrent/weights.hpp"

namespace gyre::cuda4dnn::recurrent {

/// One product of all the inputs with W, and then the steps, by gyre's own kernels.
class RecurrentNode final : public CudaNode {
public:
    RecurrentNode(const Work& work, const Site& site);

    const Schedule& schedule() const { return schedule_; }
    const GateRows& inputWeights() const { return input_; }
    const GateRows& inputBias() const { return inputBias_; }

    std::string kernelName() const override;
    size_t workspaceBytes() const override { return workspace_.bytes(); }
    bool reads(size_t input) const override;
    bool canFault() const override { return work_.lengths != Work::kNone; }
    std::string describeFault(int64_t value) const override;
    bool takesHalf(size_t input) const override { return input == work_.x.position; }
    bool givesHalf(size_t output) const override;

private:
    void enqueue(const NodeArgs& args, CudaQueue& queue) override;

    MaskedInput maskedInput(const NodeArgs& args) const;
    /// Everything but the product of the inputs.
    Scan bind(const NodeArgs& args, cudaStream_t stream) const;
    void multiplyInputs(const NodeArgs& args, CudaQueue& queue, Scan& scan) const;
    void runPersistent(const NodeArgs& args, const Scan& scan, cudaStream_t stream) const;
    void runStepwise(const NodeArgs& args, const Scan& scan, CudaQueue& queue) const;

    Work work_;
    /// What cuBLAS multiplies.
    DataType operandType_;
    Schedule schedule_;

    Workspace workspace_;
    GateRows input_;
    GateRows recurrent_;
    GateRows inputBias_;
    GateRows recurrentBias_;
    GateRows peepholes_;

    /// Offsets in the workspace, of those parts that this node needs.
    size_t gathered_ = 0;
    size_t fromInput_ = 0;
    size_t mailboxes_ = 0;
    size_t fromH_ = 0;
    size_t h_ = 0;
    size_t c_ = 0;
    size_t factor_ = 0;
};

}  // namespace gyre::cuda4dnn::recurrent
