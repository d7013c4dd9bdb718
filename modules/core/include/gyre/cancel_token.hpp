#pragma once

#include <gyre/export.hpp>

#include <chrono>
#include <memory>

namespace gyre {

namespace engine {
class CancelScope;
}

/// Stops the runs of the Nets and streams that were given it: see Net::setCancelToken. Copies share one state, and any
/// thread may call any method at any time.
class GYRE_API CancelToken {
public:
    CancelToken();
    /// A move is a copy, so a token is never empty.
    CancelToken(const CancelToken&) = default;
    CancelToken& operator=(const CancelToken&) = default;

    /// Stops the runs under way, and every later run until reset(). A signal handler may call it.
    void cancel() const noexcept;
    /// Cancels once `delay` has passed, which puts one deadline on several runs. It replaces an earlier deadline.
    void cancelAfter(std::chrono::duration<double> delay) const;
    bool isCancelled() const noexcept;
    /// Withdraws the cancellation and the deadline.
    void reset() const noexcept;

private:
    friend class engine::CancelScope;
    struct State;

    std::shared_ptr<State> state_;
};

}  // namespace gyre
