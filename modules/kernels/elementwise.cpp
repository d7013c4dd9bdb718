#include "kernels/elementwise.hpp"

#include "core/types.hpp"
#include "kernels/elementwise_kernels.hpp"

#include <algorithm>
#include <cstring>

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

/// Without branches, which a mask would defeat.
template <typename Bits>
void select(const void* condition, const void* ifTrue, const void* ifFalse, void* output, int64_t count) {
    for (int64_t k = 0; k < count; ++k) {
        Bits yes;
        Bits no;
        std::memcpy(&yes, static_cast<const Bits*>(ifTrue) + k, sizeof(Bits));
        std::memcpy(&no, static_cast<const Bits*>(ifFalse) + k, sizeof(Bits));
        const Bits chosen = static_cast<const uint8_t*>(condition)[k] != 0 ? yes : no;
        std::memcpy(static_cast<Bits*>(output) + k, &chosen, sizeof(Bits));
    }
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

ElementSelection::ElementSelection(const TensorSpec& condition, const TensorSpec& ifTrue, const TensorSpec& ifFalse,
                                   const TensorSpec& output)
    : condition_(condition, output), ifTrue_(ifTrue, output), ifFalse_(ifFalse, output), total_(output.total()) {}

void ElementSelection::run(const void* condition, const void* ifTrue, const void* ifFalse, void* output,
                           engine::ThreadPool& pool) const {
    const size_t size = sizeOf(ifTrue_.type());
    const auto kernel = size == 1   ? select<uint8_t>
                        : size == 2 ? select<uint16_t>
                        : size == 4 ? select<uint32_t>
                                    : select<uint64_t>;
    shareElements(total_, kFunctionNanoseconds, pool, [&](int64_t first, int64_t last) {
        constexpr int64_t kBlock = 1024;
        uint8_t flags[kBlock];
        uint64_t yes[kBlock];
        uint64_t no[kBlock];
        for (; first < last; first += kBlock) {
            const int64_t count = std::min(kBlock, last - first);
            kernel(condition_.read(condition, first, count, flags), ifTrue_.read(ifTrue, first, count, yes),
                   ifFalse_.read(ifFalse, first, count, no), static_cast<std::byte*>(output) + first * size, count);
        }
    });
}

}  // namespace gyre::kernels
