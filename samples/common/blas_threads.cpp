// gyre uses no BLAS, but many builds of OpenCV's core link one. OpenBLAS starts a thread for each core as it loads, and
// each thread retries for ever if a limit on memory refuses its buffer. The environment can't be changed that early,
// but OpenBLAS counts only the cores that the process may use. So gyre's programs stay on one core while their shared
// libraries start up.

#include <sched.h>

#if defined(__linux__) && defined(__GLIBC__)

namespace {

cpu_set_t allowedCores;
bool isConfined = false;

void confineToOneCore() {
    const int core = sched_getcpu();
    if (core < 0 || sched_getaffinity(0, sizeof allowedCores, &allowedCores) != 0) return;
    cpu_set_t one{};
    CPU_SET(core, &one);
    isConfined = sched_setaffinity(0, sizeof one, &one) == 0;
}

/// The loader calls a program's .preinit_array before it starts any shared library.
[[gnu::section(".preinit_array"), gnu::used]] void (*const kBeforeLibraries)() = confineToOneCore;

/// This runs after the shared libraries have started, and before the program's own static objects are made.
[[gnu::constructor(101)]] void releaseCores() {
    if (isConfined) sched_setaffinity(0, sizeof allowedCores, &allowedCores);
}

}  // namespace

#endif
