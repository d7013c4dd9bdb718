#pragma once

#include <cstddef>

namespace gyre::emulation {

/// A function with a stack of its own, for x86-64. swapcontext would make a system call at each switch.
class Fiber {
public:
    /// `entry` never returns.
    explicit Fiber(void (*entry)());
    Fiber(const Fiber&) = delete;
    Fiber& operator=(const Fiber&) = delete;
    ~Fiber();

    /// Runs the fiber until it suspends itself.
    void resume();
    void suspend();

private:
    static void start();

    void (*entry_)();
    char* stack_;
    void* own_ = nullptr;
    void* caller_ = nullptr;
    /// For AddressSanitizer.
    const void* callerStack_ = nullptr;
    size_t callerStackBytes_ = 0;
};

}  // namespace gyre::emulation
