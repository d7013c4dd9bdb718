#include "cuda4dnn/runtime/libraries.hpp"

#include "core/fail.hpp"

#include <cublas_v2.h>
#include <cudnn_version.h>
#include <dlfcn.h>
#include <link.h>

namespace gyre::cuda4dnn {
namespace {

constexpr int kDriverVersion = 1;

std::string fileOf(std::string_view stem, int majorVersion) { return fmt::format("lib{}.so.{}", stem, majorVersion); }

/// Never closed: NVIDIA's libraries leave handlers to be run at exit.
void* open(const std::string& path) { return dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL); }

[[noreturn]] void failForWantOf(const std::string& file, const std::string& reason) {
    engine::failUnsupported("the CUDA back end can't be used: it needs {} ({})", file, reason);
}

void* openLibrary(const std::string& file) {
    if (void* library = open(file)) return library;
    const std::string reason = dlerror();
    if (void* library = open(GYRE_CUDA_LIBRARY_DIR "/" + file)) return library;
    failForWantOf(file, reason);
}

/// With its final slash.
std::string folderOf(void* library) {
    const link_map* map = nullptr;
    const std::string path = dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
    return path.substr(0, path.rfind('/') + 1);
}

/// libcudnn only passes calls on to its parts, and if one is missing it prints to stderr, at that call. The parts are
/// taken from beside it, since those of cuDNN's builds for CUDA 12 and 13 have the same names.
void* openDnn() {
    void* const front = openLibrary(fileOf("cudnn", CUDNN_MAJOR));
    // Each comes after those that it needs.
    for (const char* part : {"cudnn_graph", "cudnn_ops", "cudnn_cnn", "cudnn_adv", "cudnn_heuristic",
                             "cudnn_engines_precompiled", "cudnn_engines_runtime_compiled"}) {
        const std::string file = fileOf(part, CUDNN_MAJOR);
        if (open(folderOf(front) + file) == nullptr) failForWantOf(file, dlerror());
    }
    return front;
}

void* handleOf(Library library) {
    if (library == Library::Driver) {
        static void* const driver = openLibrary(fileOf("cuda", kDriverVersion));
        return driver;
    }
    if (library == Library::Blas) {
        static void* const blas = openLibrary(fileOf("cublas", CUBLAS_VER_MAJOR));
        return blas;
    }
    static void* const dnn = openDnn();
    return dnn;
}

}  // namespace

void* findSymbol(Library library, const char* name) {
    if (void* symbol = dlsym(handleOf(library), name)) return symbol;
    constexpr const char* kNames[] = {"NVIDIA driver", "cuBLAS", "cuDNN"};
    engine::failUnsupported("the CUDA back end can't be used: the installed {} lacks {}",
                            kNames[static_cast<size_t>(library)], name);
}

}  // namespace gyre::cuda4dnn
