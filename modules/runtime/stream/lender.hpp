#pragma once

#include "core/function_ref.hpp"

#include <list>
#include <mutex>

namespace gyre::engine {

/// Keeps objects that a step needs only while it runs, so that a thousand streams on two threads have two of them.
/// Thread-safe.
template <typename T>
class Lender {
public:
    /// Calls `use` with an object that nobody else is using, which is new if there was none.
    void lend(FunctionRef<void(T&)> use) {
        Loan loan(*this);
        use(loan.held.front());
    }

private:
    /// Moving a node between lists neither allocates nor throws.
    struct Loan {
        explicit Loan(Lender& owner) : lender(owner) {
            const std::scoped_lock lock(lender.mutex_);
            if (lender.idle_.empty()) lender.idle_.emplace_front();
            held.splice(held.begin(), lender.idle_, lender.idle_.begin());
        }
        Loan(const Loan&) = delete;
        Loan& operator=(const Loan&) = delete;
        ~Loan() {
            const std::scoped_lock lock(lender.mutex_);
            lender.idle_.splice(lender.idle_.begin(), held);
        }

        Lender& lender;
        std::list<T> held;
    };

    std::mutex mutex_;
    std::list<T> idle_;
};

}  // namespace gyre::engine
