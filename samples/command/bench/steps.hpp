#pragma once

#include "bench/timing.hpp"
#include "inputs/input_reader.hpp"

namespace gyre::command {

/// Times the steps of one stream. It is fed the start of its files over and over, or else a random first input.
void timeSteps(const Net& net, InputReader& reader, const Options& options, BenchReport& report);

}  // namespace gyre::command
