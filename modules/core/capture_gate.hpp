#pragma once

// Decides when a device's queue may be captured, for the whole process.
//
// A call that waits for a whole GPU fails while any thread is capturing on that GPU, whatever the capture's mode, and
// spoils the capture. So gyre's own such calls take turns with its captures, and the program can forbid captures.

#include "core/function_ref.hpp"

namespace gyre::engine {

bool capturesAreAllowed();
/// Waits for the captures that are under way.
void allowCaptures(bool allowed);

/// Calls `capture`, unless captures are forbidden. Several threads may capture at once.
void whileCapturing(FunctionRef<void()> capture);
/// Calls `action` while no other thread is capturing, or in such an action. It must not call this again.
void betweenCaptures(FunctionRef<void()> action);

}  // namespace gyre::engine
