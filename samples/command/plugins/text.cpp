// The plugin gyre-text.so. ICU's tables take 30 MB of addresses.

#include "command/plugins/text.hpp"

#include "common/files.hpp"

namespace gyre::command {

void gyreReadText(const std::string& path, std::string& text) { text = samples::readText(path); }

}  // namespace gyre::command
