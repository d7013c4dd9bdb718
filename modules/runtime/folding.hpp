#pragma once

#include "runtime/draft.hpp"

#include <span>
#include <vector>

namespace gyre::engine {

/// Computes, while planning, the layers whose inputs are known: above all the arithmetic on shapes.
class Folder {
public:
    Folder(Draft& draft, ThreadPool& pool) : draft_(draft), pool_(pool) {}

    /// Whether results of this size may be kept in the plan. If so, they count against its allowance.
    bool admit(std::span<const TensorSpec> outputs);

    /// An absent output gives null.
    std::vector<WeightPtr> evaluate(DraftStep& step, std::span<const TensorSpec> outputs);
    WeightPtr evaluateView(SlotId source, const TensorSpec& spec, int64_t elementOffset);

private:
    void* addressOf(SlotId slot);

    Draft& draft_;
    ThreadPool& pool_;
};

}  // namespace gyre::engine
