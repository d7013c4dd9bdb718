#include "layers/elementwise/elementwise_layer.hpp"

#include "core/axes.hpp"
#include "core/device.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using kernels::ElementOp;

/// A longer chain saves nothing more, and keeps all its operands alive until it runs.
constexpr size_t kMaxFusedSteps = 32;

bool isAllFloat32(const Formula& formula, const Inputs& in) {
    return std::all_of(formula.operands.begin(), formula.operands.end(), [&](const Formula::Operand& operand) {
        return (operand.isInput() ? in[operand.input].type : operand.constant.type()) == DataType::Float32;
    });
}

bool fitOneStep(const Formula& head, const Formula& tail, const Settings& settings) {
    const size_t steps = head.steps.size() + tail.steps.size();
    if (settings.device == nullptr) return steps <= kMaxFusedSteps;
    return steps <= work::Elementwise::kMostSteps &&
           head.operands.size() + tail.operands.size() - 1 <= work::Elementwise::kMostOperands;
}

/// Makes input `link` the first operand, if it is one of the first step's.
bool startFrom(Formula& formula, size_t link) {
    const auto isLink = [&](size_t k) { return formula.operands[k].isInput() && formula.operands[k].input == link; };
    if (isLink(0)) return true;
    if (formula.steps.empty() || !formula.steps[0].takesOperand() || !isLink(1)) return false;
    std::swap(formula.operands[0], formula.operands[1]);
    formula.steps[0].swapped = !formula.steps[0].swapped;
    return true;
}

/// How much an output gains from having this input's layout. Constants have whichever the file gave them, and
/// channels-last is what convolutions want next.
int layoutPreference(const TensorView& input) {
    if (input.weight != nullptr) return 1;
    return input.rank() >= 4 && !input.isDense() && input.isChannelsLast() ? 3 : 2;
}

}  // namespace

Formula& Formula::then(const kernels::ElementStep& step) {
    steps.push_back(step);
    return *this;
}

Formula& Formula::then(ElementOp op, size_t input) {
    operands.push_back({.input = input});
    return then({.op = op});
}

Formula& Formula::then(ElementOp op, const Tensor& constant) {
    operands.push_back({.constant = constant});
    return then({.op = op});
}

MemoryShapes broadcastInputs(const Inputs& in, DataType outputType) {
    Shape shape;
    for (const TensorView& input : in) shape = broadcastShapes(shape, input.shape);
    TensorSpec output(outputType, shape);
    int best = 0;
    for (const TensorView& input : in) {
        if (!input.present() || input.shape != shape || layoutPreference(input) <= best) continue;
        best = layoutPreference(input);
        output.strides = input.compactStrides();
    }
    return {.outputs = {output},
            .access = std::vector<Access>(in.size(), Access::Strided),
            .inPlaceInputs = in.size() < 32 ? (uint32_t{1} << in.size()) - 1 : ~uint32_t{0}};
}

void ElementwiseLayer::finalize(const Inputs& in, const Outputs& out) {
    if (!formula_) formula_ = formula(in);
    std::vector<TensorSpec> specs;
    specs.reserve(formula_->operands.size());
    for (const Formula::Operand& operand : formula_->operands) specs.push_back(operand.spec(in));
    chain_ = kernels::ElementwiseChain(formula_->steps, specs, out[0]);
    addresses_.resize(specs.size());
}

void ElementwiseLayer::forward(const ForwardArgs& args) {
    const void** address = addresses_.data();
    for (const Formula::Operand& operand : formula_->operands) {
        *address++ = operand.isInput() ? args.in[operand.input].data : operand.constant.data();
    }
    chain_.run(addresses_.data(), args.out[0].data, args.pool);
}

BackendChoice ElementwiseLayer::initCUDA(Device& device, const Inputs& in, const Outputs& out) {
    if (!formula_ && !hasFormula(in)) return {.declinedBecause = "the CUDA node needs constant parameters"};
    if (!formula_) formula_ = formula(in);
    return device.makeNode(work::Elementwise{formula_->operands, formula_->steps}, in, out);
}

AxisMap ElementwiseLayer::describeAxes(const Inputs& in, const Outputs& out) const { return elementwiseAxes(in, out); }

std::optional<Pointwise> ElementwiseLayer::asPointwise(const Inputs& in, size_t link) const {
    if (!hasFormula(in)) return std::nullopt;
    Formula own = formula(in);
    if (own.steps.size() != 1 || !isAllFloat32(own, in) || !startFrom(own, link)) return std::nullopt;
    const kernels::ElementStep& step = own.steps[0];
    if (step.op == ElementOp::Activate) {
        const auto addsAxes = [&](const TensorView& other) { return other.rank() > in[link].rank(); };
        if (std::any_of(in.begin(), in.end(), addsAxes)) return std::nullopt;
        return Pointwise{Pointwise::Kind::Activate, step.activation};
    }
    if (step.op == ElementOp::Add) return Pointwise{Pointwise::Kind::Add};
    if (step.op == ElementOp::Mul) return Pointwise{Pointwise::Kind::Multiply};
    return std::nullopt;
}

bool ElementwiseLayer::absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                              std::vector<size_t>& /*internals*/) {
    const auto* next = dynamic_cast<const ElementwiseLayer*>(&follower.layer);
    // Under a follower that broadcasts it, each element of this layer would be computed many times.
    if (next == nullptr || follower.output.type != DataType::Float32 || follower.output.total() != out.total() ||
        out.type != DataType::Float32 || !next->hasFormula(follower.in)) {
        return false;
    }
    if (!formula_) {
        if (!hasFormula(in)) return false;
        formula_ = formula(in);
    }
    Formula tail = next->formula(follower.in);
    if (!fitOneStep(*formula_, tail, in.settings()) || !isAllFloat32(*formula_, in) ||
        !isAllFloat32(tail, follower.in) || !startFrom(tail, follower.link)) {
        return false;
    }
    formula_->steps.insert(formula_->steps.end(), tail.steps.begin(), tail.steps.end());
    for (size_t k = 1; k < tail.operands.size(); ++k) {
        Formula::Operand& operand = tail.operands[k];
        operand.input = in.size() + operand.input - (operand.input > follower.link ? 1 : 0);
        formula_->operands.push_back(std::move(operand));
    }
    return true;
}

std::string ElementwiseLayer::kernelName() const {
    return chain_.steps().size() > 1 ? fmt::format("chain of {}", chain_.steps().size()) : "";
}

int64_t ElementwiseLayer::flops(const Inputs& /*in*/, const Outputs& out) const {
    return formula_ ? out[0].total() * std::max<int64_t>(std::ssize(formula_->steps), 1) : 0;
}

}  // namespace gyre::engine
