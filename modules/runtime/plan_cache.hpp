#pragma once

#include "runtime/stage.hpp"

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
    };

    /// Starts a key. `previous` is the id of the stage before, or 0.
    void beginKey(uint64_t previous);
    void addToKey(const void* bytes, size_t count) { key_.append(static_cast<const char*>(bytes), count); }
    void addToKey(DataType type, const Shape& shape);

    /// Under the current key, or null. It allocates nothing.
    const Entry* find();
    /// `depth` counts the stages before this one: the cache leaves room for several whole chains.
    const Entry* insert(std::shared_ptr<Stage> stage, size_t depth);

private:
    using Position = std::list<Entry>::iterator;

    std::string key_;
    /// The most recently used is first.
    std::list<Entry> entries_;
    std::unordered_map<std::string_view, Position> index_;
    uint64_t lastId_ = 0;
    size_t capacity_ = 0;
};

}  // namespace gyre::engine
