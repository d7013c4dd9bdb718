// Takes the place of the back end's loader of libraries.

#include "cuda4dnn/runtime/libraries.hpp"

#include "core/fail.hpp"
#include "cuda4dnn/emulation/contexts.hpp"
#include "cuda4dnn/emulation/stand_ins.hpp"

#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace gyre {
namespace {

[[noreturn]] void missingFunction() { engine::failUnsupported("the emulation lacks a function that was called"); }

bool haveShutDown = false;

}  // namespace

void emulation::expectLibrariesRunning() {
    if (!haveShutDown) return;
    std::fputs("cuBLAS or cuDNN was called after its exit handler\n", stderr);
    std::abort();
}

void* cuda4dnn::findSymbol(Library library, const char* name) {
    static std::once_flag loaded;
    std::call_once(loaded, [] { std::atexit([] { haveShutDown = true; }); });
    void* function = library == Library::Driver ? emulation::findDriverStandIn(name)
                     : library == Library::Blas ? emulation::findBlasStandIn(name)
                                                : emulation::findDnnStandIn(name);
    return function != nullptr ? function : reinterpret_cast<void*>(&missingFunction);
}

}  // namespace gyre
