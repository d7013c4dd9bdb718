#include "importer/external_data.hpp"

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace gyre::engine {
namespace {

/// Absolute, and without symbolic links.
std::string resolvePath(const std::string& path) {
    const std::unique_ptr<char, void (*)(void*)> resolved(realpath(path.c_str(), nullptr), std::free);
    if (resolved == nullptr) failModel("cannot open the file: {}", std::generic_category().message(errno));
    return resolved.get();
}

/// With its last slash.
std::string folderOf(const std::string& path) {
    const size_t slash = path.rfind('/');
    return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

bool isInside(const std::string& resolved, const std::string& folder) {
    const std::string root = resolvePath(folder);
    return root == "/" || resolved.starts_with(root + "/");
}

}  // namespace

ByteSource& ExternalFiles::open(const std::string& location) {
    if (file_ != nullptr && location == location_) return *file_;
    if (!modelPath_) failModel("only a model that is loaded from a file can have external data");
    if (location.empty() || location.find('\0') != std::string::npos) failModel("that is not the name of a file");
    if (location.starts_with('/') || ("/" + location + "/").find("/../") != std::string::npos) {
        failModel("it must be a relative path without '..', so that it stays inside the model's folder");
    }
    const std::string folder = folderOf(*modelPath_);
    const std::string resolved = resolvePath(folder + location);
    // In a download cache the model is a link too, and its data lies beside the file that it leads to.
    if (!isInside(resolved, folder) && !isInside(resolved, folderOf(resolvePath(*modelPath_)))) {
        failModel("it is a link that leads outside the model's folder");
    }
    file_ = std::make_unique<ByteSource>(ByteSource::File{resolved});
    location_ = location;
    opened_.insert(location);
    return *file_;
}

}  // namespace gyre::engine
