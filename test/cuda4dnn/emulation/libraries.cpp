// Takes the place of the back end's loader of libraries.

#include "cuda4dnn/runtime/libraries.hpp"

#include "core/fail.hpp"
#include "cuda4dnn/emulation/stand_ins.hpp"

namespace gyre::cuda4dnn {
namespace {

[[noreturn]] void missingFunction() { engine::failUnsupported("the emulation lacks a function that was called"); }

}  // namespace

void* findSymbol(Library library, const char* name) {
    void* function = library == Library::Blas ? emulation::findBlasStandIn(name) : emulation::findDnnStandIn(name);
    return function != nullptr ? function : reinterpret_cast<void*>(&missingFunction);
}

}  // namespace gyre::cuda4dnn
