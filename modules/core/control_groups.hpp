#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gyre::engine {

/// The folders whose limits on `controller` ("cpu", "memory") bind this process: its own control group and each
/// visible ancestor, under cgroup v1 and v2. The kernel's files are looked for under `root`, which is empty outside
/// tests. A system without control groups gives none.
std::vector<std::string> controlGroupFolders(std::string_view controller, const std::string& root = {});

}  // namespace gyre::engine
