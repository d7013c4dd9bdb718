#pragma once

#include "core/packed_forms.hpp"

#include <span>
#include <unordered_set>

namespace gyre::engine {

/// Adds up the packed weights of a run, each form once, and holds them against the memory limit. Without a limit it
/// does nothing. The forms must outlive it.
class FormBudget {
public:
    explicit FormBudget(size_t limit) : limit_(limit) {}

    void add(std::span<const PackedWeightPtr> forms);
    /// Whether the forms and a run's `tensorBytes` together are within the limit.
    bool fits(size_t tensorBytes);
    /// The same, as a Resource fault.
    void check(size_t tensorBytes);

private:
    size_t limit_;
    std::unordered_set<const PackedWeight*> forms_;
    /// An upper bound: a converted weight shrinks when a packed form replaces its elements.
    size_t bytes_ = 0;
};

}  // namespace gyre::engine
