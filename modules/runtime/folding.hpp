#pragma once

#include "runtime/stage_builder.hpp"

#include <span>
#include <vector>

namespace gyre::engine {

/// Computes, while planning, the layers whose inputs are known: above all the arithmetic on shapes.
class ShapeFolder {
public:
    ShapeFolder(StageBuilder& builder, ThreadPool& pool) : builder_(builder), pool_(pool) {}

    /// Whether results of this size may be kept in the plan. If so, they count against its allowance.
    bool admit(std::span<const TensorSpec> outputs);

    /// An absent output gives null.
    std::vector<WeightPtr> evaluate(PendingStep& step, std::span<const TensorSpec> outputs);
    WeightPtr evaluateView(SlotId source, const TensorSpec& spec, int64_t elementOffset);

private:
    void* addressOf(SlotId slot);

    StageBuilder& builder_;
    ThreadPool& pool_;
};

}  // namespace gyre::engine
