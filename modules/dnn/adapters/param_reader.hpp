#pragma once

#include <gyre/layer_params.hpp>

#include "core/attributes.hpp"
#include "core/fail.hpp"

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace gyre {

/// Reads a layer's parameters. A fault names its parameter, and one that is never asked for is refused as unknown.
class ParamReader {
public:
    explicit ParamReader(const Dict& params) : params_(params) {}

    /// Empty if there is none.
    template <typename T>
    std::vector<T> list(const std::string& key) {
        std::vector<T> values;
        read_.insert(key);
        const DictValue* value = params_.ptr(key);
        try {
            for (int k = 0; value != nullptr && k < value->size(); ++k) values.push_back(value->get<T>(k));
        } catch (...) {
            engine::failModel("{}: {}", key, engine::caughtFault().message);
        }
        return values;
    }

    template <typename T>
    std::optional<T> find(const std::string& key) {
        const std::vector<T> values = list<T>(key);
        if (values.size() > 1) engine::failModel("{} has {} values, expected one", key, values.size());
        return values.empty() ? std::nullopt : std::optional<T>(values[0]);
    }

    bool flag(const std::string& key, bool fallback = false) { return find<bool>(key).value_or(fallback); }
    int64_t integer(const std::string& key, int64_t fallback) { return find<int64_t>(key).value_or(fallback); }
    float number(const std::string& key, float fallback) { return find<float>(key).value_or(fallback); }

    /// If the parameter is there, adds it as the attribute of the same name.
    template <typename T>
    void pass(const std::string& key, engine::Attributes& attributes) {
        if (const std::optional<T> value = find<T>(key)) attributes.push_back({key, *value});
    }
    template <typename T>
    void passList(const std::string& key, engine::Attributes& attributes) {
        if (const std::vector<T> values = list<T>(key); !values.empty()) attributes.push_back({key, values});
    }

    /// Accepts a parameter that can't change the result.
    void ignore(const std::string& key) { read_.insert(key); }

    void requireAllRead() const {
        for (const auto& entry : params_) {
            if (!read_.contains(entry.first)) engine::failUnsupported("unknown parameter '{}'", entry.first);
        }
    }

private:
    const Dict& params_;
    std::set<std::string> read_;
};

}  // namespace gyre
