#include "cuda4dnn/runtime/libraries.hpp"

#include "core/fail.hpp"

#include <cublas_v2.h>
#include <cudnn_version.h>
#include <dlfcn.h>

namespace gyre::cuda4dnn {
namespace {

/// Never closed: NVIDIA's libraries leave handlers to be run at exit.
void* openLibrary(std::string_view stem, int majorVersion) {
    const std::string file = fmt::format("lib{}.so.{}", stem, majorVersion);
    if (void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
    const std::string reason = dlerror();
    if (void* library = dlopen((GYRE_CUDA_LIBRARY_DIR "/" + file).c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
    engine::failUnsupported("the CUDA back end can't be used: it needs {} ({})", file, reason);
}

void* handleOf(Library library) {
    if (library == Library::Blas) {
        static void* const blas = openLibrary("cublas", CUBLAS_VER_MAJOR);
        return blas;
    }
    static void* const dnn = openLibrary("cudnn", CUDNN_MAJOR);
    return dnn;
}

}  // namespace

void* findSymbol(Library library, const char* name) {
    if (void* symbol = dlsym(handleOf(library), name)) return symbol;
    engine::failUnsupported("the CUDA back end can't be used: the installed {} lacks {}",
                            library == Library::Blas ? "cuBLAS" : "cuDNN", name);
}

}  // namespace gyre::cuda4dnn
