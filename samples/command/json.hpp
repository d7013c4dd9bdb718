#pragma once

#include <gyre/shape.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace gyre::command {

using Json = nlohmann::ordered_json;

inline Json toJson(const Shape& shape) { return std::vector<std::int64_t>(shape.begin(), shape.end()); }

/// A model's names need not be valid UTF-8.
inline void printJson(const Json& json) {
    fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace gyre::command
