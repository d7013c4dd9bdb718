#pragma once

#include "runtime/stage.hpp"

#include <list>
#include <string>
#include <string_view>
#include <unordered_map>

namespace gyre::engine {

/// The most recently used stages. A stage's key is the id of the stage before it, and the shapes or the value that the
/// run found in between.
class PlanCache {
public:
    struct Entry {
        std::string key;
        /// Never reused, so that the keys which contain the id of a dropped stage can't match again.
        uint64_t id = 0;
        std::shared_ptr<Stage> stage;
    };

    /// Starts a key. `previous` is the id of the stage before, or 0.
    void beginKey(uint64_t previous);
    void addToKey(const void* bytes, size_t count) { key_.append(static_cast<const char*>(bytes), count); }
    void addToKey(DataType type, const Shape& shape);

    /// The entry with the current key, or null. It allocates nothing.
    const Entry* find();
    /// Drops the least recently used stage if the cache is full. Call it before planning, so that the new stage reuses
    /// that memory while it is in the processor's cache. The result keeps the dropped stage's packed weights, which the
    /// new stage may need. `depth` is the number of stages before the new one, since there is room for whole plans.
    [[nodiscard]] std::vector<PackedWeightPtr> makeRoom(size_t depth);
    /// Stores the stage under the current key.
    const Entry* insert(std::shared_ptr<Stage> stage);
    /// Keeps the `kept` most recently used stages, and as many more as fit: their packed weights and
    /// `tensorBytes` must be within `limit`.
    void dropBeyond(size_t limit, size_t tensorBytes, size_t kept);

private:
    using Position = std::list<Entry>::iterator;

    void shrinkTo(size_t count);

    std::string key_;
    /// The most recently used is first.
    std::list<Entry> entries_;
    std::unordered_map<std::string_view, Position> index_;
    uint64_t lastId_ = 0;
    size_t capacity_ = 0;
};

}  // namespace gyre::engine
