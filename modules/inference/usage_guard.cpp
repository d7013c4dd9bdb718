#include "inference/usage_guard.hpp"

#include "core/fail.hpp"

namespace gyre::engine {

// A thread finds its own id in owner_ only if it wrote it, so owner_ needs no ordering.

UsageGuard::Claim UsageGuard::exclusive() {
    const std::thread::id self = std::this_thread::get_id();
    if (owner_.load(std::memory_order_relaxed) == self) return Claim(nullptr);
    int users = 0;
    if (!users_.compare_exchange_strong(users, kExclusive, std::memory_order_acquire)) failInput("{}", refusal_);
    owner_.store(self, std::memory_order_relaxed);
    return Claim(this);
}

UsageGuard::Claim UsageGuard::shared() {
    if (owner_.load(std::memory_order_relaxed) == std::this_thread::get_id()) return Claim(nullptr);
    int users = users_.load(std::memory_order_relaxed);
    do {
        if (users == kExclusive) failInput("{}", refusal_);
    } while (!users_.compare_exchange_weak(users, users + 1, std::memory_order_acquire));
    return Claim(this);
}

void UsageGuard::release() noexcept {
    if (users_.load(std::memory_order_relaxed) != kExclusive) {
        users_.fetch_sub(1, std::memory_order_release);
        return;
    }
    owner_.store({}, std::memory_order_relaxed);
    users_.store(0, std::memory_order_release);
}

}  // namespace gyre::engine
