#include "kernels/elementwise.hpp"

#include "core/types.hpp"
#include "kernels/elementwise_kernels.hpp"

#include <algorithm>

namespace gyre::kernels {
namespace {

using engine::TensorSpec;

/// Threads take whole multiples of this many elements, so that they write no cache line in common. A smaller tensor
/// doesn't ask the pool at all.
constexpr int64_t kShareElements = 1024;

// Rough costs for each element, to decide whether threads pay.
constexpr double kArithmeticNanoseconds = 0.1;
constexpr double kFunctionNanoseconds = 0.4;
constexpr double kPlainNanoseconds = 3;

double floatCost(const ElementStep& step) {
    using enum ElementOp;
    if (step.op == Activate) {
        const bool piecewiseLinear = step.activation.kind < engine::Activation::Kind::Sigmoid;
        return piecewiseLinear ? kArithmeticNanoseconds : kFunctionNanoseconds;
    }
    if (step.op <= Cube || (step.op >= Add && step.op <= PRelu)) return kArithmeticNanoseconds;
    return step.op >= Pow ? kPlainNanoseconds : kFunctionNanoseconds;
}

/// Calls `work(first, last)` on ranges that cover [0, total).
template <typename Work>
void shareElements(int64_t total, double nanosecondsEach, engine::ThreadPool& pool, const Work& work) {
    if (total <= kShareElements) return work(0, total);
    pool.parallelFor(engine::ceilDiv(total, kShareElements), nanosecondsEach * kShareElements,
                     [&](int64_t first, int64_t last, int) {
                         work(first * kShareElements, std::min(total, last * kShareElements));
                     });
}

}  // namespace

ElementwiseChain::ElementwiseChain(std::vector<ElementStep> steps, std::span<const TensorSpec> operands,
                                   const TensorSpec& output)
    : total_(output.total()), steps_(std::move(steps)), outputType_(output.type) {
    engine::TypeSet types = 0;
    readers_.reserve(operands.size());
    for (const TensorSpec& operand : operands) {
        readers_.emplace_back(operand, output);
        types |= engine::typeSet(operand.type);
    }
    if (types == engine::typeSet(DataType::Float32) && output.type == DataType::Float32) {
        if (steps_.empty()) steps_.emplace_back();
        kernel_ = floatChainKernel();
        nanosecondsEach_ = kArithmeticNanoseconds;
        for (const ElementStep& step : steps_) nanosecondsEach_ += floatCost(step);
        return;
    }
    if (steps_.size() == 1 && types == engine::typeSet(operands[0].type)) {
        kernel_ = nativeStepKernel(steps_[0], operands[0].type);
        nanosecondsEach_ = kFunctionNanoseconds;
        if (kernel_ != nullptr) return;
    }
    const bool onIntegers = (types & engine::kFloats) == 0 && std::all_of(steps_.begin(), steps_.end(), isIntegerStep);
    const DataType integer = operands[0].type == DataType::UInt64 ? DataType::UInt64 : DataType::Int64;
    kernel_ = wideChainKernel(onIntegers ? integer : DataType::Float64);
    nanosecondsEach_ = kPlainNanoseconds * static_cast<double>(steps_.size());
}

void ElementwiseChain::run(const void* const* operands, void* output, engine::ThreadPool& pool) const {
    shareElements(total_, nanosecondsEach_, pool,
                  [&](int64_t first, int64_t last) { kernel_(*this, operands, output, first, last); });
}

ElementSelection::ElementSelection(std::span<const TensorSpec> operands, const TensorSpec& output,
                                   std::optional<ElementOp> comparison)
    : compare_(comparison ? findStepLoop(*comparison, operands[0].type) : nullptr),
      select_(findSelectionLoop(sizeOf(output.type))),
      total_(output.total()) {
    for (const TensorSpec& operand : operands) readers_.emplace_back(operand, output);
}

bool ElementSelection::canCompare(ElementOp op, DataType type) {
    return op >= ElementOp::Equal && op <= ElementOp::GreaterOrEqual && findStepLoop(op, type) != nullptr;
}

void ElementSelection::run(const void* const* operands, void* output, engine::ThreadPool& pool) const {
    const size_t choices = readers_.size() - 2;
    const size_t size = sizeOf(readers_[choices].type());
    shareElements(total_, 2 * kArithmeticNanoseconds, pool, [&](int64_t first, int64_t last) {
        OperandBlocks left(readers_[0], operands[0]);
        OperandBlocks right(readers_[1], operands[1]);
        OperandBlocks ifTrue(readers_[choices], operands[choices]);
        OperandBlocks ifFalse(readers_[choices + 1], operands[choices + 1]);
        alignas(64) uint8_t compared[OperandBlocks::kElements];
        for (; first < last; first += OperandBlocks::kElements) {
            const int64_t count = std::min(OperandBlocks::kElements, last - first);
            const void* flags = left.read(first, count);
            if (compare_ != nullptr) {
                compare_(flags, right.read(first, count), compared, count);
                flags = compared;
            }
            select_(flags, ifTrue.read(first, count), ifFalse.read(first, count),
                    static_cast<std::byte*>(output) + first * size, count);
        }
    });
}

}  // namespace gyre::kernels
