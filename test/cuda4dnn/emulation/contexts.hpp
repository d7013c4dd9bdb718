#pragma once

// The driver's contexts, and the calls of its API that cuda4dnn makes.

#include <atomic>
#include <cstddef>
#include <string_view>

namespace gyre::emulation {

struct Context {
    int device = 0;
    /// The calls that needed it. On a GPU the first would have started it.
    std::atomic<size_t> uses = 0;
    /// By cuDevicePrimaryCtxRetain, less the releases.
    std::atomic<int> retained = 0;
};

Context& primaryContext(int device);

/// The top of the thread's stack of contexts, or null.
Context* currentContext();
void pushContext(Context& context);
void popContext();

/// For a call that needs a context. Like the runtime, it makes GPU 0's primary one current in a thread that has none.
Context& useContext();

/// Null for a function that has none.
void* findDriverStandIn(std::string_view name);

}  // namespace gyre::emulation
