#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace gyre::engine {

/// Writes the parts one after another, so that `path` holds either all of them or what it held before. A failure is a
/// Resource fault.
void writeWholeFile(const std::string& path, std::initializer_list<std::string_view> parts);

}  // namespace gyre::engine
