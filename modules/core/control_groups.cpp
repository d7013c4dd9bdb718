#include "core/control_groups.hpp"

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

namespace gyre::engine {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts;
    std::istringstream stream(text);
    for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
    return parts;
}

bool isListed(const std::string& commaSeparated, std::string_view word) {
    const std::vector<std::string> words = split(commaSeparated, ',');
    return std::find(words.begin(), words.end(), word) != words.end();
}

/// This process's group in the v1 hierarchy of `controller`, or for an empty `controller` in the v2 hierarchy. A line
/// of /proc/self/cgroup is "id:controllers:path".
std::optional<std::string> ownGroup(std::string_view controller, const std::string& root) {
    std::ifstream file(root + "/proc/self/cgroup");
    for (std::string id, controllers, path;
         std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
        if (controller.empty() ? controllers.empty() : isListed(controllers, controller)) return path;
    }
    return std::nullopt;
}

/// The path of `group` below a mount of `mountedGroup`, as "/a/b". It is empty if the group isn't below the mount.
std::string pathInMount(const std::string& group, const std::string& mountedGroup) {
    const std::string prefix = mountedGroup == "/" ? "" : mountedGroup;
    const bool isBelow = group != "/" && group.starts_with(prefix + "/") && !group.starts_with("/..");
    return isBelow ? group.substr(prefix.size()) : "";
}

}  // namespace

std::vector<std::string> controlGroupFolders(std::string_view controller, const std::string& root) {
    // A line is "id parent device mountedGroup mountPoint options [tags ...] - type source options".
    constexpr size_t kMountedGroup = 3;
    constexpr size_t kMountPoint = 4;
    constexpr size_t kFewestFields = 10;

    std::vector<std::string> folders;
    std::ifstream mounts(root + "/proc/self/mountinfo");
    for (std::string line; std::getline(mounts, line);) {
        const bool isV2 = line.find(" - cgroup2 ") != std::string::npos;
        if (!isV2 && line.find(" - cgroup ") == std::string::npos) continue;
        const std::vector<std::string> fields = split(line, ' ');
        if (fields.size() < kFewestFields || !(isV2 || isListed(fields.back(), controller))) continue;
        const std::optional<std::string> group = ownGroup(isV2 ? "" : controller, root);
        if (!group) continue;
        const std::string mountPoint = root + fields[kMountPoint];
        for (std::string path = pathInMount(*group, fields[kMountedGroup]); !path.empty();
             path.erase(path.rfind('/'))) {
            folders.push_back(mountPoint + path);
        }
        folders.push_back(mountPoint);
    }
    return folders;
}

}  // namespace gyre::engine
