#include "core/cancellation.hpp"

#include "core/fail.hpp"

#include <algorithm>
#include <atomic>
#include <limits>

namespace gyre {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

thread_local const engine::CancelScope* currentScope = nullptr;

/// In seconds, as a double, so that no delay can overflow.
double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

double checkedSeconds(std::chrono::duration<double> time) {
    if (!(time.count() >= 0)) engine::failInput("the time limit is {} s, expected 0 or more", time.count());
    return time.count();
}

[[noreturn]] void failTimedOut(double seconds) {
    engine::fail(engine::Fault::Cancelled, fmt::format("the run was stopped at its time limit of {} s", seconds));
}

}  // namespace

struct CancelToken::State {
    bool isPastDeadline() const {
        const double end = deadline;
        return end != kNever && now() >= end;
    }

    void throwIfCancelled() const {
        if (isCancelled) engine::fail(engine::Fault::Cancelled, "the run was cancelled");
        if (isPastDeadline()) failTimedOut(delay);
    }

    std::atomic<bool> isCancelled = false;
    std::atomic<double> deadline = kNever;
    /// For the message.
    std::atomic<double> delay = 0;
};

CancelToken::CancelToken() : state_(std::make_shared<State>()) {}

void CancelToken::cancel() const noexcept { state_->isCancelled = true; }
bool CancelToken::isCancelled() const noexcept { return state_->isCancelled || state_->isPastDeadline(); }

void CancelToken::cancelAfter(std::chrono::duration<double> delay) const {
    state_->delay = checkedSeconds(delay);
    state_->deadline = now() + delay.count();
}

void CancelToken::reset() const noexcept {
    state_->deadline = kNever;
    state_->isCancelled = false;
}

namespace engine {

void RunLimits::setTimeLimit(std::chrono::duration<double> limit) { seconds = checkedSeconds(limit); }

CancelScope::CancelScope(const CancelScope* outer) : outer_(outer), replaced_(currentScope) { currentScope = outer; }
CancelScope::~CancelScope() { currentScope = replaced_; }
const CancelScope* CancelScope::current() { return currentScope; }

void CancelScope::watch(const RunLimits& limits) {
    if (limits.seconds > 0 && (seconds_ == 0 || limits.seconds < seconds_)) {
        seconds_ = limits.seconds;
        deadline_ = now() + seconds_;
    }
    if (limits.token) {
        const CancelToken::State* const state = limits.token->state_.get();
        if (token_ == nullptr) token_ = state;
        if (state != token_ && std::ranges::count(furtherTokens_, state) == 0) furtherTokens_.push_back(state);
    }
    if (seconds_ > 0 || token_ != nullptr) currentScope = this;
}

void CancelScope::throwIfStopped() const {
    if (token_ != nullptr) token_->throwIfCancelled();
    for (const CancelToken::State* token : furtherTokens_) token->throwIfCancelled();
    if (seconds_ > 0 && now() >= deadline_) failTimedOut(seconds_);
    check(outer_);
}

}  // namespace engine
}  // namespace gyre
