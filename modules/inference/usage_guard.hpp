#pragma once

#include <atomic>
#include <string_view>
#include <thread>
#include <utility>

namespace gyre::engine {

/// Turns the use of an object by two threads at once into an error. It is a readers-writer lock that never waits: the
/// thread that comes second gets an Input fault, and the first is not disturbed.
class UsageGuard {
public:
    /// The right to use the object, until it is destroyed.
    class [[nodiscard]] Claim {
    public:
        Claim(Claim&& other) noexcept : guard_(std::exchange(other.guard_, nullptr)) {}
        Claim& operator=(Claim&&) = delete;
        ~Claim() {
            if (guard_ != nullptr) guard_->release();
        }

    private:
        friend class UsageGuard;
        explicit Claim(UsageGuard* guard) : guard_(guard) {}

        /// Null for a claim inside an exclusive claim of the same thread.
        UsageGuard* guard_;
    };

    /// `refusal` is the fault's message, and must outlive the guard.
    explicit UsageGuard(std::string_view refusal) : refusal_(refusal) {}

    /// For a call that changes the object. The thread that holds this claim may claim again.
    Claim exclusive();
    /// For a call that only reads, which any number of threads may make at once.
    Claim shared();

private:
    static constexpr int kExclusive = -1;

    void release() noexcept;

    std::string_view refusal_;
    /// The number of shared claims, or kExclusive.
    std::atomic<int> users_ = 0;
    /// The thread that holds the exclusive claim.
    std::atomic<std::thread::id> owner_{};
};

}  // namespace gyre::engine
