// The nodes that work along the lines of a tensor: reductions, Softmax and normalisations.

#include "cuda4dnn/kernels/lines.hpp"

#include "cuda4dnn/nodes/makers.hpp"

#include <algorithm>
#include <bit>

namespace gyre::cuda4dnn {
namespace {

/// The loops across and along the lines of x, which is tensor 0, and of further tensors of its rank.
class LineLoops {
public:
    LineLoops(const work::Lines& lines, std::vector<Strides> others) {
        expectFloats(lines.x);
        if (lines.x.total() == 0) throw Declined{"the input is empty"};
        others.insert(others.begin(), lines.x.strides);
        Shape across = lines.x.shape, along = lines.x.shape;
        for (size_t axis = 0; axis < across.size(); ++axis) (lines.axes[axis] ? across : along)[axis] = 1;
        across_ = Loop(across, others, {});
        along_ = Loop(along, others, {});
    }

    Teams teams() const {
        // Fewer elements than this don't pay for a thread's part in the fold.
        constexpr int kElementsOfMember = 4;
        constexpr int kBlockThreads = 256;
        // So many neighbouring lines of float32 fill the 32 bytes that memory is read in.
        constexpr int kLinesOfSector = 8;
        // About what a large GPU runs at once. More threads than that would only add barriers.
        constexpr int kBusyThreads = 1 << 18;
        constexpr int kWarp = 32;

        Teams teams{across_.walk(), along_.walk()};
        teams.interleaved = teams.across.rank > 0 && std::abs(across_.steps(0).along[0]) == 1;
        const int most = Teams::kMostThreads / (teams.interleaved ? kLinesOfSector : 1);
        const int needed = std::max(kBusyThreads / teams.across.count, teams.interleaved ? 1 : kWarp);
        const int members = std::clamp(teams.along.count / kElementsOfMember, 1, std::min(most, needed));
        teams.members = static_cast<int>(std::bit_floor(static_cast<unsigned>(members)));
        const int lines = std::max(kBlockThreads / teams.members, teams.interleaved ? kLinesOfSector : 1);
        teams.linesOfBlock =
            std::min(lines, static_cast<int>(std::bit_ceil(static_cast<unsigned>(teams.across.count))));
        return teams;
    }

    LineElements bind(size_t tensor, const Address& address) const {
        return {address.elements(), across_.steps(tensor), along_.steps(tensor)};
    }

private:
    Loop across_;
    Loop along_;
};

class ReductionNode final : public AnyPrecisionNode {
public:
    explicit ReductionNode(const work::Reduction& reduction) : loops_(reduction.lines, {reduction.outputStrides}) {
        using enum work::Reduction::Fold;
        using Finish = work::Reduction::Finish;
        using Answer = work::Reduction::Answer;
        using Function = ReduceKernel::Function;
        const auto fold = reduction.fold;
        kernel_.teams = loops_.teams();
        kernel_.prepare = fold == AbsSum ? Function::Abs : fold == SquareSum ? Function::Square : Function::None;
        kernel_.fold = fold == Max ? Fold::Max : fold == Min ? Fold::Min : fold == Product ? Fold::Product : Fold::Sum;
        if (reduction.finish == Finish::Mean) kernel_.divisor = static_cast<float>(kernel_.teams.along.count);
        if (reduction.finish == Finish::Root) kernel_.finish = Function::Root;
        if (reduction.finish == Finish::Log) kernel_.finish = Function::Log;
        kernel_.givesPosition = reduction.answer != Answer::Value;
        kernel_.amongPositions = reduction.answer == Answer::LastPosition ? Fold::Max : Fold::Min;
        // Positions are folded as float32.
        if (kernel_.givesPosition && kernel_.teams.along.count > 1 << 24)
            throw Declined{"the axis is longer than 2^24"};
        staysInRange_ = fold == Max || fold == Min || (fold == Sum && reduction.finish == Finish::Mean);
    }

    std::string kernelName() const override { return {}; }
    /// Rounding would make ties.
    bool takesHalf(size_t /*input*/) const override { return !kernel_.givesPosition; }
    bool givesHalf(size_t /*output*/) const override { return staysInRange_; }
    bool mayLeaveHalfRange() const override { return !staysInRange_; }

private:
    void enqueue(const NodeArgs& args, CudaQueue& queue) override {
        kernel_.input = loops_.bind(0, args.in[0]);
        kernel_.output = loops_.bind(1, args.out[0]);
        kernel_.enqueue(queue.stream());
    }

    LineLoops loops_;
    ReduceKernel kernel_;
    bool staysInRange_ = false;
};

class SoftmaxNode final : public AnyPrecisionNode {
public:
    explicit SoftmaxNode(const work::Softmax& softmax) : loops_(softmax.lines, {}) {
        kernel_.teams = loops_.teams();
        kernel_.logarithm = softmax.logarithm;
    }

    std::string kernelName() const override { return {}; }

private:
    void enqueue(const NodeArgs& args, CudaQueue& queue) override {
        kernel_.input = loops_.bind(0, args.in[0]);
        kernel_.output = loops_.bind(0, args.out[0]);
        kernel_.enqueue(queue.stream());
    }

    LineLoops loops_;
    SoftmaxKernel kernel_;
};

class NormalizationNode final : public AnyPrecisionNode {
public:
    explicit NormalizationNode(const work::Normalization& form)
        : loops_(form.lines, {stridesOf(form.scale, form.lines), stridesOf(form.bias, form.lines)}) {
        kernel_.teams = loops_.teams();
        kernel_.centered = form.centered;
        kernel_.epsilon = form.epsilon;
        kernel_.gain = form.gain;
        if (form.scale) scale_ = DeviceOperand(form.scale->input);
        if (form.bias) bias_ = DeviceOperand(form.bias->input);
    }

    std::string kernelName() const override { return {}; }
    bool reads(size_t input) const override { return input == 0 || scale_.isInput(input) || bias_.isInput(input); }

private:
    static Strides stridesOf(const std::optional<work::Normalization::Parameter>& parameter, const work::Lines& lines) {
        return broadcastStrides(parameter ? parameter->spec : TensorSpec(), lines.x.rank());
    }

    void enqueue(const NodeArgs& args, CudaQueue& queue) override {
        kernel_.input = loops_.bind(0, args.in[0]);
        kernel_.output = loops_.bind(0, args.out[0]);
        kernel_.scale = loops_.bind(1, scale_.address(args.in));
        kernel_.bias = loops_.bind(2, bias_.address(args.in));
        kernel_.enqueue(queue.stream());
    }

    LineLoops loops_;
    NormalizeKernel kernel_;
    DeviceOperand scale_;
    DeviceOperand bias_;
};

}  // namespace

NodePtr nodeFor(const work::Reduction& reduction, const Site& /*site*/) {
    return std::make_shared<ReductionNode>(reduction);
}

NodePtr nodeFor(const work::Softmax& softmax, const Site& /*site*/) { return std::make_shared<SoftmaxNode>(softmax); }

NodePtr nodeFor(const work::Normalization& normalization, const Site& /*site*/) {
    return std::make_shared<NormalizationNode>(normalization);
}

}  // namespace gyre::cuda4dnn
