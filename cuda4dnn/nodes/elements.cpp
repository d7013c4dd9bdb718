// The nodes that compute or move each element on its own.

#include "core/types.hpp"
#include "cuda4dnn/nodes/makers.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::cuda4dnn {
namespace {

using engine::ElementOp;

class ElementwiseNode final : public CudaNode {
public:
    ElementwiseNode(const work::Elementwise& elementwise, const Site& site)
        : chain_(elementwise.steps, specsOf(elementwise, site.in), site.out[0]),
          stepCount_(elementwise.steps.size()),
          suitsHalf_(std::all_of(elementwise.steps.begin(), elementwise.steps.end(), suitsHalf)),
          magnifies_(std::any_of(elementwise.steps.begin(), elementwise.steps.end(), magnifies)) {
        if (site.out[0].type != DataType::Bool) expectFloats(site.out[0]);
        for (const work::Operand& operand : elementwise.operands) operands_.emplace_back(site.device, operand);
    }

    std::string kernelName() const override { return stepCount_ > 1 ? fmt::format("chain of {}", stepCount_) : ""; }
    bool reads(size_t input) const override {
        return std::any_of(operands_.begin(), operands_.end(),
                           [&](const DeviceOperand& operand) { return operand.isInput(input); });
    }
    bool takesHalf(size_t /*input*/) const override { return suitsHalf_; }
    bool givesHalf(size_t /*output*/) const override { return suitsHalf_; }
    bool mayLeaveHalfRange() const override { return magnifies_; }

private:
    static std::vector<TensorSpec> specsOf(const work::Elementwise& elementwise, const Inputs& in) {
        std::vector<TensorSpec> specs;
        for (const work::Operand& operand : elementwise.operands) specs.push_back(operand.spec(in));
        return specs;
    }

    /// Powers leave float16's range too easily, and roundings and tests magnify its error.
    static bool suitsHalf(const engine::ElementStep& step) {
        using enum ElementOp;
        return step.op <= Neg || step.op == Erf || (step.op >= Mish && step.op <= Celu) ||
               (step.op >= Add && step.op <= PRelu);
    }

    /// Whether the result can be many times larger than the operands.
    static bool magnifies(const engine::ElementStep& step) {
        using enum ElementOp;
        constexpr std::array kMagnifying{Square, Cube, Reciprocal, Exp, Tan, Sinh, Cosh, Mul, Div, Pow};
        if (step.op != Activate) return std::find(kMagnifying.begin(), kMagnifying.end(), step.op) != kMagnifying.end();
        return step.activation.kind == engine::Activation::Kind::Affine && std::abs(step.activation.alpha) > 1;
    }

    void enqueue(const NodeArgs& args, CudaQueue& queue) override {
        std::array<Address, ChainKernel::kMostOperands> addresses;
        for (size_t k = 0; k < operands_.size(); ++k) addresses[k] = operands_[k].address(args.in);
        chain_.enqueue({addresses.data(), operands_.size()}, args.out[0], queue.stream());
    }

    Chain chain_;
    size_t stepCount_;
    bool suitsHalf_;
    bool magnifies_;
    std::vector<DeviceOperand> operands_;
};

class SelectionNode final : public AnyPrecisionNode {
public:
    explicit SelectionNode(const Site& site) {
        std::vector<Strides> tensors{site.out[0].strides};
        for (const TensorSpec& input : site.in) tensors.push_back(broadcastStrides(input, site.out[0].rank()));
        loop_ = Loop(site.out[0].shape, tensors, {});
    }

    std::string kernelName() const override { return {}; }

private:
    void enqueue(const NodeArgs& args, CudaQueue& queue) override {
        SelectKernel{loop_.walk(), loop_.bind(1, args.in[0]), loop_.bind(2, args.in[1]), loop_.bind(3, args.in[2]),
                     loop_.bind(0, args.out[0])}
            .enqueue(queue.stream());
    }

    Loop loop_;
};

class CopyNode final : public CudaNode {
public:
    CopyNode(const work::Copy& copy, const Site& site) {
        for (const work::Copy::Part& part : copy.parts) {
            if (part.shape.total() == 0) continue;
            converts_ = converts_ || part.source.spec(site.in).type != site.out[0].type;
            readsHalves_ = part.source.spec(site.in).type == DataType::Float16;
            parts_.push_back(
                {{site.device, part.source}, {part.shape, part.sourceStrides, part.targetStrides}, part.targetOffset});
        }
    }

    std::string kernelName() const override { return converts_ ? "cast" : "copy"; }
    bool reads(size_t input) const override {
        return std::any_of(parts_.begin(), parts_.end(), [&](const Part& part) { return part.source.isInput(input); });
    }
    // What is cast from or to integers is often a count or an index, which float16 can't hold.
    bool takesHalf(size_t /*input*/) const override { return !converts_; }
    bool givesHalf(size_t /*output*/) const override { return !converts_; }
    bool mayLeaveHalfRange() const override { return converts_ && !readsHalves_; }

private:
    struct Part {
        DeviceOperand source;
        Copier copier;
        int64_t targetOffset;
    };

    void enqueue(const NodeArgs& args, CudaQueue& queue) override {
        for (const Part& part : parts_) {
            const Address source = part.source.address(args.in);
            const Address target = Address(args.out[0]) + part.targetOffset;
            if (source.data != target.data) part.copier.enqueue(source, target, queue.stream());
        }
    }

    std::vector<Part> parts_;
    bool converts_ = false;
    bool readsHalves_ = false;
};

class ResamplingNode final : public AnyPrecisionNode {
public:
    ResamplingNode(const work::Resampling& resampling, const Site& site)
        : resampler_(site.device, resampling, site.in[0], site.out[0]),
          fill_(resampling.fill ? DeviceOperand(site.device, *resampling.fill) : DeviceOperand()) {}

    std::string kernelName() const override { return "resample"; }
    bool reads(size_t input) const override { return input == 0 || fill_.isInput(input); }

private:
    void enqueue(const NodeArgs& args, CudaQueue& queue) override {
        resampler_.enqueue(args.in[0], fill_.address(args.in), args.out[0], queue.stream());
    }

    Resampler resampler_;
    DeviceOperand fill_;
};

/// Resamples [outer, size, inner] along its middle axis, by a table of positions. Unless they are known, a first kernel
/// makes it from the indices.
class GatherNode final : public AnyPrecisionNode {
public:
    GatherNode(const work::Gather& gather, const Site& site)
        : axis_(gather.axis), size_(site.in[Data].shape[axis_]), count_(site.in[Indices].total()) {
        if (size_ == 0) throw Declined{"the axis is empty"};
        const Shape& data = site.in[Data].shape;
        const int64_t outer = engine::totalOf(data, 0, axis_), inner = engine::totalOf(data, axis_ + 1, data.size());
        const Shape gathered{outer, count_, inner};
        loop_ = Loop(gathered, std::array{engine::denseStrides(gathered), engine::denseStrides({outer, size_, inner})},
                     {.keptApart = 1U << kGatheredAxis});
        if (!gather.positions) return;
        known_ = {site.device, Tensor({count_}, *gather.positions).convertedTo(DataType::Int32)};
    }

    std::string kernelName() const override { return "gather"; }
    size_t workspaceBytes() const override { return static_cast<size_t>(count_) * sizeof(int); }
    bool reads(size_t input) const override { return input == Data || !known_.present(); }
    bool canFault() const override { return !known_.present(); }
    std::string describeFault(int64_t index) const override {
        return fmt::format("the index {} is out of range [{}, {}] for axis {}", index, -size_, size_ - 1, axis_);
    }

private:
    enum Input { Data, Indices };
    static constexpr size_t kGatheredAxis = 1;

    void enqueue(const NodeArgs& args, CudaQueue& queue) override {
        auto* const positions = static_cast<int*>(known_.present() ? known_.constant().data : args.workspace);
        if (!known_.present()) {
            IndexKernel{
                static_cast<int>(count_), static_cast<int>(size_), Address(args.in[Indices]).elements(), positions,
                &args.fault->isRaised,    &args.fault->value}
                .enqueue(queue.stream());
        }
        ResampleKernel kernel;
        kernel.walk = loop_.walk();
        kernel.output = loop_.bind(0, args.out[0]);
        kernel.input = loop_.bind(1, args.in[Data]);
        for (int place = 0; place < kernel.walk.rank; ++place) {
            if (loop_.axisAt(place) == kGatheredAxis) kernel.tables[place].firsts = positions;
        }
        kernel.enqueue(queue.stream());
    }

    size_t axis_;
    int64_t size_;
    int64_t count_;
    DeviceOperand known_;
    Loop loop_;
};

class PoolingNode final : public AnyPrecisionNode {
public:
    PoolingNode(const work::Pooling& pooling, const Site& site) {
        expectFloats(site.in[0]);
        const Shape& output = site.out[0].shape;
        kernel_.windows = windowsOver(site.in[0], output, pooling.window, output[1] % kWide == 0);
        kernel_.isMax = pooling.kind == work::Pooling::Kind::Max;
        kernel_.countsPadding = pooling.kind == work::Pooling::Kind::AverageWithPadding;
    }

    std::string kernelName() const override { return {}; }

private:
    void enqueue(const NodeArgs& args, CudaQueue& queue) override {
        kernel_.input = Address(args.in[0]).elements();
        kernel_.output = Address(args.out[0]).elements();
        kernel_.enqueue(queue.stream());
    }

    PoolKernel kernel_;
};

}  // namespace

NodePtr nodeFor(const work::Elementwise& elementwise, const Site& site) {
    return std::make_shared<ElementwiseNode>(elementwise, site);
}

NodePtr nodeFor(const work::Selection& /*selection*/, const Site& site) {
    return std::make_shared<SelectionNode>(site);
}

NodePtr nodeFor(const work::Copy& copy, const Site& site) { return std::make_shared<CopyNode>(copy, site); }

NodePtr nodeFor(const work::Resampling& resampling, const Site& site) {
    return std::make_shared<ResamplingNode>(resampling, site);
}

NodePtr nodeFor(const work::Gather& gather, const Site& site) { return std::make_shared<GatherNode>(gather, site); }

NodePtr nodeFor(const work::Pooling& pooling, const Site& site) { return std::make_shared<PoolingNode>(pooling, site); }

}  // namespace gyre::cuda4dnn
