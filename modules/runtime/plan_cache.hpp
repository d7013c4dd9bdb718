#pragma once

#include "runtime/stage.hpp"

#include <deque>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>

namespace gyre::engine {

/// The most recently used stages, each under the stage before it and whatever the run learnt in between.
class PlanCache {
public:
    struct Entry {
        std::string key;
        /// Never reused, so a stage can't be found under a successor of the one that it followed.
        uint64_t id = 0;
        std::shared_ptr<Stage> stage;
        /// The elements of the tensors whose shapes are in the key.
        double size = 0;
        /// Whether its key came back after losing its stage to a refit, and the count of misses at its last use.
        bool recurs = false;
        uint64_t lastUse = 0;
    };

    /// Starts a key. `previous` is the id of the stage before, or 0.
    void beginKey(uint64_t previous);
    void addToKey(const void* bytes, size_t count) { key_.append(static_cast<const char*>(bytes), count); }
    void addToKey(DataType type, const Shape& shape);

    /// Under the current key, or null. It allocates nothing.
    const Entry* find();
    /// `depth` counts the stages before this one: the cache leaves room for several whole chains.
    const Entry* insert(std::shared_ptr<Stage> stage, size_t depth);

    /// For a key that wasn't found: once several plans are kept, has `refit` try those of the nearest sizes that have
    /// drafts, and gives the one on which it succeeds the current key. Each that it tries loses its own.
    const Entry* takeOver(FunctionRef<bool(Stage&)> refit);

    bool empty() const { return entries_.empty(); }

private:
    using Position = std::list<Entry>::iterator;

    Position nearestSpare(std::span<const Position> tried);
    void forgetKey(Entry& entry);
    /// Gives it the current key, as the most recently used.
    const Entry* enter(Position entry);

    std::string key_;
    double keySize_ = 0;
    /// The most recently used is first.
    std::list<Entry> entries_;
    std::unordered_map<std::string_view, Position> index_;
    /// The hashes of the latest keys that lost their stages to refits.
    std::deque<size_t> displaced_;
    /// It also counts the misses.
    uint64_t lastId_ = 0;
    size_t capacity_ = 0;
};

}  // namespace gyre::engine
