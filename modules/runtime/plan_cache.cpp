#include "runtime/plan_cache.hpp"

#include "runtime/device/device_stage.hpp"
#include "runtime/form_budget.hpp"
#include "runtime/prefetch.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Enough for an image pyramid or a set of batch sizes. With more shapes than that, each is planned again.
constexpr size_t kPlansKept = 16;

}  // namespace

void PlanCache::beginKey(uint64_t previous) {
    key_.clear();
    addToKey(&previous, sizeof previous);
}

void PlanCache::addToKey(DataType type, const Shape& shape) {
    key_.push_back(static_cast<char>(type));
    key_.push_back(static_cast<char>(shape.size()));
    addToKey(shape.begin(), shape.size() * sizeof(int64_t));
}

const PlanCache::Entry* PlanCache::find() {
    const auto found = index_.find(key_);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &entries_.front();
}

std::vector<PackedWeightPtr> PlanCache::makeRoom(size_t depth) {
    capacity_ = std::max(capacity_, kPlansKept * (depth + 1));
    if (entries_.size() < capacity_) return {};
    Stage& oldest = *entries_.back().stage;
    for (const Step& step : oldest.steps) prefetch(step.layer.get(), kPrefetchedLayerBytes);
    std::vector<PackedWeightPtr> forms = std::move(oldest.forms);
    if (oldest.onDevice) forms.insert(forms.end(), oldest.onDevice->forms.begin(), oldest.onDevice->forms.end());
    shrinkTo(capacity_ - 1);
    return forms;
}

const PlanCache::Entry* PlanCache::insert(std::shared_ptr<Stage> stage) {
    entries_.push_front({.key = key_, .id = ++lastId_, .stage = std::move(stage)});
    index_.emplace(entries_.front().key, entries_.begin());
    return &entries_.front();
}

void PlanCache::dropBeyond(size_t limit, size_t tensorBytes, size_t kept) {
    FormBudget budget(limit);
    size_t count = 0;
    for (const Entry& entry : entries_) {
        budget.add(entry.stage->forms);
        if (count >= kept && !budget.fits(tensorBytes)) break;
        ++count;
    }
    shrinkTo(count);
}

void PlanCache::shrinkTo(size_t count) {
    while (entries_.size() > count) {
        index_.erase(entries_.back().key);
        entries_.pop_back();
    }
}

}  // namespace gyre::engine
