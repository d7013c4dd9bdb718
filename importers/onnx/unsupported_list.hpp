#pragma once

#include "core/fail.hpp"

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace gyre::engine {

/// Gathers what gyre can't run, so that one message names it all: each kind once, with its first place.
class UnsupportedList {
public:
    void add(const std::string& kind, std::string_view place = {}) {
        const auto [found, isNew] = positions_.try_emplace(kind, entries_.size());
        if (isNew) entries_.push_back({place.empty() ? kind : fmt::format("{}, at '{}'", kind, place), 0});
        ++entries_[found->second].count;
    }

    std::vector<std::string> lines() const {
        std::vector<std::string> result;
        for (const auto& [line, count] : entries_) {
            result.push_back(count == 1 ? line : fmt::format("{} and {} more", line, count - 1));
        }
        return result;
    }

private:
    struct Entry {
        std::string line;
        size_t count;
    };

    std::map<std::string, size_t> positions_;
    std::vector<Entry> entries_;
};

}  // namespace gyre::engine
