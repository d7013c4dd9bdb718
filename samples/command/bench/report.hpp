#pragma once

#include "bench/timing.hpp"

namespace gyre::command {

void printText(const BenchReport& report, const BenchOptions& options);
void printAsJson(const BenchReport& report, const BenchOptions& options);

}  // namespace gyre::command
