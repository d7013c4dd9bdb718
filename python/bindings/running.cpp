#include "running.hpp"

#include "core/cancellation.hpp"
#include "errors.hpp"
#include "module.hpp"

#include <pthread.h>
#include <unistd.h>

#include <csignal>

namespace gyre::python {
namespace {

/// Python runs its signal handlers on this thread alone, so only this thread uses the two variables below.
unsigned long mainThread = 0;
struct sigaction programsAction = {};
/// Never destroyed, because a signal may arrive while the process exits.
const engine::RunLimits& interruption = *new engine::RunLimits{.token = CancelToken()};

void cancelAndPassOn(int number) {
    sigaction(number, &programsAction, nullptr);
    interruption.token->cancel();
    raise(number);
}

/// Makes SIGINT cancel this thread's runs, for the life of the object. Python's own handler only sets a flag, which
/// the engine can't read without the GIL. Ours isn't left in place, since programs and notebooks keep replacing it.
class InterruptScope {
public:
    InterruptScope() {
        interruption.token->reset();
        scope_.watch(interruption);
        struct sigaction ours = {};
        ours.sa_handler = cancelAndPassOn;
        sigaction(SIGINT, &ours, &programsAction);
    }
    InterruptScope(const InterruptScope&) = delete;
    InterruptScope& operator=(const InterruptScope&) = delete;
    ~InterruptScope() { sigaction(SIGINT, &programsAction, nullptr); }

private:
    engine::CancelScope scope_;
};

/// Before Python 3.14, a daemon thread that asks for the GIL while Python exits is ended by pthread_exit, whose
/// unwinding would abort the process in a C++ frame. Such a thread waits for the exit here, as later versions do.
void reacquireGil(PyThreadState* state) {
    try {
        PyEval_RestoreThread(state);
    } catch (...) {
        for (;;) pause();
    }
}

}  // namespace

void rememberMainThread() {
    mainThread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
    pthread_atfork(nullptr, nullptr, [] { mainThread = PyThread_get_thread_ident(); });
    sigaction(SIGINT, nullptr, &programsAction);
}

void runWithoutGil(engine::FunctionRef<void()> work) {
    std::exception_ptr thrown;
    PyThreadState* const state = PyEval_SaveThread();
    try {
        work();
    } catch (...) {
        thrown = std::current_exception();
    }
    reacquireGil(state);
    if (thrown) std::rethrow_exception(thrown);
}

void runInterruptibly(engine::FunctionRef<void()> work) {
    if (PyThread_get_thread_ident() != mainThread) return runWithoutGil(work);
    for (;;) {
        try {
            return runWithoutGil([&] {
                const InterruptScope scope;
                work();
            });
        } catch (const Error& error) {
            if (error.fault != engine::Fault::Cancelled || !interruption.token->isCancelled()) throw;
        }
        if (PyErr_CheckSignals() < 0) throw nb::python_error();
    }
}

}  // namespace gyre::python
