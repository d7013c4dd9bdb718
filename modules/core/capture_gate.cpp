#include "core/capture_gate.hpp"

#include <atomic>
#include <mutex>
#include <shared_mutex>

namespace gyre::engine {
namespace {

std::atomic<bool> isAllowed = true;
thread_local bool isCapturing = false;

/// Captures share it. It is never destroyed, since a Net in static storage takes it at exit.
std::shared_mutex& gate() {
    static auto& mutex = *new std::shared_mutex;
    return mutex;
}

struct CapturingScope {
    CapturingScope() { isCapturing = true; }
    CapturingScope(const CapturingScope&) = delete;
    CapturingScope& operator=(const CapturingScope&) = delete;
    ~CapturingScope() { isCapturing = false; }
};

}  // namespace

bool capturesAreAllowed() { return isAllowed; }

void allowCaptures(bool allowed) {
    betweenCaptures([&] { isAllowed = allowed; });
}

void whileCapturing(FunctionRef<void()> capture) {
    const std::shared_lock lock(gate());
    if (!isAllowed) return;
    const CapturingScope scope;
    capture();
}

void betweenCaptures(FunctionRef<void()> action) {
    // A thread can't wait for its own capture. At worst the action spoils some captures, which are tried again.
    if (isCapturing) return action();
    const std::scoped_lock lock(gate());
    action();
}

}  // namespace gyre::engine
