#pragma once

// What the plugin gyre-text.so offers.

#include <string>

namespace gyre::command {

extern "C" [[gnu::visibility("default")]] void gyreReadText(const std::string& path, std::string& text);

}  // namespace gyre::command
