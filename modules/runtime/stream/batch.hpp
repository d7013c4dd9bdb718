#pragma once

#include "runtime/stream/stepper.hpp"

namespace gyre::engine {

/// Does what run() would for each of these, which have begun a step. Those that are alike share one run where the
/// model treats the samples of a batch apart, and the rest share the threads.
void runTogether(std::span<Stepper* const> steppers);

}  // namespace gyre::engine
