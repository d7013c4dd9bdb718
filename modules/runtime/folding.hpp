#pragma once

#include "runtime/stage_builder.hpp"

#include <span>
#include <vector>

namespace gyre::engine {

/// Computes, while planning, the layers whose inputs are known: above all the arithmetic on shapes.
class ShapeFolder {
public:
    ShapeFolder(StageBuilder& builder, ThreadPool& pool) : builder_(builder), pool_(pool) {}

    /// Whether the stage has room to keep these results. If so, their size is taken from the room that is left.
    bool admit(std::span<const TensorSpec> outputs);

    /// Runs the step now, and gives a weight for each output, or null where the output is absent.
    std::vector<WeightPtr> evaluate(PendingStep& step, std::span<const TensorSpec> outputs);
    WeightPtr evaluateView(SlotId source, const TensorSpec& spec, int64_t elementOffset);

private:
    void* addressOf(SlotId slot);

    StageBuilder& builder_;
    ThreadPool& pool_;
    size_t admittedBytes_ = 0;
};

}  // namespace gyre::engine
