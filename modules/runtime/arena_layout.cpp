#include "runtime/arena_layout.hpp"

#include "core/memory.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// With more gaps than this the smallest is forgotten, which keeps planning linear in a very wide graph.
constexpr size_t kMostGaps = 256;

size_t aligned(size_t bytes) { return (std::max<size_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment; }

}  // namespace

size_t ArenaLayout::take(size_t bytes) {
    bytes = aligned(bytes);
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
        if (gap->bytes >= bytes && (best == gaps_.end() || gap->bytes < best->bytes)) best = gap;
    }
    if (best != gaps_.end()) {
        const size_t offset = best->offset;
        *best = {offset + bytes, best->bytes - bytes};
        if (best->bytes == 0) gaps_.erase(best);
        return offset;
    }
    size_t offset = top_;
    if (!gaps_.empty() && gaps_.back().offset + gaps_.back().bytes == top_) {
        offset = gaps_.back().offset;
        gaps_.pop_back();
    }
    top_ = static_cast<size_t>(checkedAdd(static_cast<int64_t>(offset), static_cast<int64_t>(bytes)));
    return offset;
}

void ArenaLayout::giveBack(size_t offset, size_t bytes) {
    auto gap = gaps_.insert(std::ranges::lower_bound(gaps_, offset, {}, &Gap::offset), {offset, aligned(bytes)});
    const auto joinWithNext = [&](auto first) {
        if (first + 1 == gaps_.end() || first->offset + first->bytes != first[1].offset) return;
        first->bytes += first[1].bytes;
        gaps_.erase(first + 1);
    };
    joinWithNext(gap);
    if (gap != gaps_.begin()) joinWithNext(gap - 1);
    if (gaps_.size() > kMostGaps) gaps_.erase(std::ranges::min_element(gaps_, {}, &Gap::bytes));
}

}  // namespace gyre::engine
