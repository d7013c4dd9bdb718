#include "plugins.hpp"

#include "common.hpp"
#include "plugins/text.hpp"

#include <dlfcn.h>

namespace gyre::command {
namespace {

/// The loader finds a plugin on the command's run path. It stays loaded, since what it returns holds its code.
void* loadEntry(const char* plugin, const char* entry, const std::string& file, const char* purpose) {
    void* const library = dlopen(plugin, RTLD_LAZY | RTLD_LOCAL);
    void* const address = library != nullptr ? dlsym(library, entry) : nullptr;
    if (address == nullptr) failInput("{}: the plugin that reads {} can't be loaded: {}", file, purpose, dlerror());
    return address;
}

}  // namespace

Media openMedia(const MediaRequest& request) {
    if (GYRE_COMMAND_MEDIA == 0) {
        failInput(
            "{}: not a .npy, .npz or .pb file, and this gyre reads no pictures, video or sound: it was built with "
            "GYRE_COMMAND_MEDIA=OFF",
            request.name);
    }
    void* const entry = loadEntry("gyre-media.so", "gyreOpenMedia", request.name, "pictures, video and sound");
    Media media;
    reinterpret_cast<decltype(&gyreOpenMedia)>(entry)(request, media);
    return media;
}

std::string readText(const std::string& path) {
    std::string text;
    reinterpret_cast<decltype(&gyreReadText)>(loadEntry("gyre-text.so", "gyreReadText", path, "text"))(path, text);
    return text;
}

}  // namespace gyre::command
