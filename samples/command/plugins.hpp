#pragma once

// Work that needs large libraries. Each kind is in a plugin, which is loaded when it is first needed, so that the
// command starts quickly and in little memory.

#include "plugins/media.hpp"

namespace gyre::command {

Media openMedia(const MediaRequest& request);

/// As samples::readText.
std::string readText(const std::string& path);

}  // namespace gyre::command
