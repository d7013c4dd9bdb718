#include "runtime/plan_cache.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Enough for an image pyramid or a set of batch sizes. Beyond it, planning again costs little beside the run.
constexpr size_t kChainsKept = 16;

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

const PlanCache::Entry* PlanCache::insert(std::shared_ptr<Stage> stage, size_t depth) {
    capacity_ = std::max(capacity_, kChainsKept * (depth + 1));
    while (entries_.size() >= capacity_) {
        index_.erase(entries_.back().key);
        entries_.pop_back();
    }
    entries_.push_front({.key = key_, .id = ++lastId_, .stage = std::move(stage)});
    index_.emplace(entries_.front().key, entries_.begin());
    return &entries_.front();
}

}  // namespace gyre::engine
