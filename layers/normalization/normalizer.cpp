#include "layers/normalization/normalizer.hpp"

#include "core/memory.hpp"
#include "core/types.hpp"

#include <cmath>
#include <limits>

namespace gyre::engine {
namespace {

using kernels::ElementOp;
using kernels::Reducer;
using Finish = kernels::ReduceRule::Finish;

kernels::ReduceRule ruleFor(Normalizer::Spread spread) {
    if (spread == Normalizer::Spread::L1Norm) return {Reducer::AbsSum};
    return {Reducer::SquareSum, spread == Normalizer::Spread::L2Norm ? Finish::Root : Finish::Mean};
}

}  // namespace

Normalizer::Normalizer(const Form& form) : form_(form), variance_(form.x, form.axes, ruleFor(form.spread)) {
    const TensorSpec statistic = kernels::reducedSpec(form.x, form.axes, true);
    groups_ = statistic.total();
    statisticBytes_ = roundUp(static_cast<int64_t>(statistic.byteSize()), kAlignment);
    std::vector operands{form.x, statistic};
    if (form.centered) {
        mean_ = kernels::Reduction(form.x, form.axes, {Reducer::Sum, Finish::Mean});
        center_ = kernels::ElementwiseChain({{ElementOp::Sub}}, operands, form.x);
    }
    std::vector<kernels::ElementStep> steps{{ElementOp::Mul}};
    if (form.scale.present()) {
        operands.push_back(form.scale);
        steps.push_back({ElementOp::Mul});
    }
    if (form.bias.present()) {
        operands.push_back(form.bias);
        steps.push_back({ElementOp::Add});
    }
    rescale_ = kernels::ElementwiseChain(std::move(steps), operands, form.x);
}

size_t Normalizer::scratchBytes() const {
    return 3 * statisticBytes_ + std::max(mean_.scratchBytes(), variance_.scratchBytes());
}

Normalizer::Statistics Normalizer::run(const void* x, const void* scale, const void* bias, void* y, void* scratch,
                                       ThreadPool& pool) const {
    auto* bytes = static_cast<std::byte*>(scratch);
    const Statistics statistics{bytes, bytes + statisticBytes_, bytes + 2 * statisticBytes_};
    void* rest = bytes + 3 * statisticBytes_;
    if (form_.centered) {
        mean_.run(x, statistics.mean, rest, pool);
        const void* const operands[] = {x, statistics.mean};
        center_.run(operands, y, pool);
        x = y;
    }
    variance_.run(x, statistics.variance, rest, pool);
    visitFloat(form_.x.type, [&]<typename T>(T) {
        invert(static_cast<const T*>(statistics.variance), static_cast<T*>(statistics.inverseSpread));
    });
    const void* const operands[] = {x, statistics.inverseSpread, form_.scale.present() ? scale : bias, bias};
    rescale_.run(operands, y, pool);
    return statistics;
}

template <typename T>
void Normalizer::invert(const T* variance, T* inverseSpread) const {
    const auto epsilon = static_cast<T>(form_.epsilon);
    for (int64_t k = 0; k < groups_; ++k) {
        switch (form_.spread) {
            case Spread::Deviation: inverseSpread[k] = 1 / std::sqrt(variance[k] + epsilon); break;
            case Spread::DeviationPlusEpsilon:
                inverseSpread[k] = 1 / (std::sqrt(variance[k]) + epsilon);
                break;
                // The reciprocal of a subnormal norm would overflow.
            default: inverseSpread[k] = variance[k] < std::numeric_limits<T>::min() ? 0 : 1 / variance[k]; break;
        }
    }
}

}  // namespace gyre::engine
