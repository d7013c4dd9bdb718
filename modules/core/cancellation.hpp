#pragma once

// Stopping a run. The API opens a CancelScope around each run, and long loops in the engine poll the thread's scope.

#include <gyre/cancel_token.hpp>

#include <optional>
#include <vector>

namespace gyre::engine {

/// What may stop the runs of one network or stream.
struct RunLimits {
    /// A negative or NaN limit is an Input fault.
    void setTimeLimit(std::chrono::duration<double> limit);

    /// For each run. 0 is no limit.
    double seconds = 0;
    std::optional<CancelToken> token{};
};

/// The limits of the run on this thread, for the life of the object. Scopes nest, and an inner scope obeys the outer.
class CancelScope {
public:
    /// A task on a worker thread passes the scope of the thread that started the task.
    explicit CancelScope(const CancelScope* outer = current());
    CancelScope(const CancelScope&) = delete;
    CancelScope& operator=(const CancelScope&) = delete;
    ~CancelScope();

    /// Adds limits, which must outlive the scope. The time limit counts from now.
    void watch(const RunLimits& limits);

    /// This thread's innermost scope that has any limit, or null.
    static const CancelScope* current();

    /// Throws a Cancelled fault if the run must stop. `scope` may be null, and may belong to another thread.
    static void check(const CancelScope* scope) {
        if (scope != nullptr) scope->throwIfStopped();
    }

private:
    void throwIfStopped() const;

    const CancelScope* outer_;
    const CancelScope* replaced_;
    /// The shortest time limit or 0, and the time at which it ends.
    double seconds_ = 0;
    double deadline_ = 0;
    /// Only streams that step together can have several tokens, so other runs allocate nothing.
    const CancelToken::State* token_ = nullptr;
    std::vector<const CancelToken::State*> furtherTokens_;
};

}  // namespace gyre::engine
