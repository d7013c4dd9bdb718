#pragma once

// Calls into the engine that may take long. They let other Python threads run, and Ctrl-C stops them.

#include "core/function_ref.hpp"

namespace gyre::python {

/// Call it once, with the GIL, before the functions below.
void rememberMainThread();

/// Runs `work`, which must not touch any Python object, without the GIL.
void runWithoutGil(engine::FunctionRef<void()> work);

/// As runWithoutGil. On the main thread, SIGINT cancels `work` and then runs Python's handler, whose exception is
/// thrown. If the handler raises none, `work` is called again, so it must change nothing when it throws.
void runInterruptibly(engine::FunctionRef<void()> work);

}  // namespace gyre::python
