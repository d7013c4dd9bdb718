#include "runtime/plan_cache.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace gyre::engine {
namespace {

/// Enough for an image pyramid or a set of batch sizes. Beyond it, planning again costs little beside the run.
constexpr size_t kChainsKept = 16;
/// With this many plans, sizes seem to change freely, and one of the plans is likely to be near a new size.
constexpr size_t kPlansBeforeRefits = kChainsKept / 2;
/// The nearest plan may lie beyond a size at which some fusion begins to pay.
constexpr size_t kMostRefitsTried = 3;

}  // namespace

void PlanCache::beginKey(uint64_t previous) {
    key_.clear();
    keySize_ = 0;
    addToKey(&previous, sizeof previous);
}

void PlanCache::addToKey(DataType type, const Shape& shape) {
    key_.push_back(static_cast<char>(type));
    key_.push_back(static_cast<char>(shape.size()));
    addToKey(shape.begin(), shape.size() * sizeof(int64_t));
    keySize_ += static_cast<double>(shape.total());
}

const PlanCache::Entry* PlanCache::find() {
    const auto found = index_.find(key_);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    entries_.front().lastUse = lastId_;
    return &entries_.front();
}

const PlanCache::Entry* PlanCache::insert(std::shared_ptr<Stage> stage, size_t depth) {
    capacity_ = std::max(capacity_, kChainsKept * (depth + 1));
    while (entries_.size() >= capacity_) {
        index_.erase(entries_.back().key);
        entries_.pop_back();
    }
    entries_.push_front({.key = {}, .stage = std::move(stage)});
    return enter(entries_.begin());
}

const PlanCache::Entry* PlanCache::takeOver(FunctionRef<bool(Stage&)> refit) {
    if (entries_.size() < kPlansBeforeRefits) return nullptr;
    std::array<Position, kMostRefitsTried> tried;
    for (size_t count = 0; count < tried.size(); ++count) {
        const auto entry = tried[count] = nearestSpare(std::span(tried).first(count));
        if (entry == entries_.end()) break;
        forgetKey(*entry);
        if (refit(*entry->stage)) return enter(entry);
    }
    return nullptr;
}

PlanCache::Position PlanCache::nearestSpare(std::span<const Position> tried) {
    auto nearest = entries_.end();
    const auto distance = [&](Position entry) { return std::abs(entry->size - keySize_); };
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
        // Otherwise two sizes in turn would take one plan from each other for ever.
        const bool isInUse = entry->recurs && lastId_ - entry->lastUse < kChainsKept;
        if (!entry->stage->draft || isInUse || std::ranges::find(tried, entry) != tried.end()) continue;
        if (nearest == entries_.end() || distance(entry) < distance(nearest)) nearest = entry;
    }
    return nearest;
}

void PlanCache::forgetKey(Entry& entry) {
    if (index_.erase(entry.key) == 0) return;
    if (displaced_.size() == kMostRefitsTried * kChainsKept) displaced_.pop_front();
    displaced_.push_back(std::hash<std::string>()(entry.key));
    entry.key.clear();
}

const PlanCache::Entry* PlanCache::enter(Position entry) {
    entry->key = key_;
    entry->lastUse = entry->id = ++lastId_;
    entry->size = keySize_;
    entry->recurs = std::ranges::find(displaced_, std::hash<std::string>()(key_)) != displaced_.end();
    entries_.splice(entries_.begin(), entries_, entry);
    index_.emplace(entry->key, entry);
    return &*entry;
}

}  // namespace gyre::engine
