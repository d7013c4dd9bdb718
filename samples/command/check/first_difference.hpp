#pragma once

#include "check/comparison.hpp"
#include "check/runners.hpp"

#include <optional>

namespace gyre::command {

/// Runs both ways, and compares those of the named tensors that both give.
std::vector<Comparison> compareRuns(const Runner& tested, const Runner& reference,
                                    const std::vector<std::string>& names, Tolerance tolerance);

/// The first of `names`, which are in the graph's order and end with an output that differs, on which two ways of
/// running disagree. Tensors that either way refuses to give are passed over.
std::optional<Comparison> findFirstDifference(const Runner& tested, const Runner& reference,
                                              const std::vector<std::string>& names, Tolerance tolerance);

}  // namespace gyre::command
