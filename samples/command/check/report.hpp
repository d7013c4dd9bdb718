#pragma once

#include "check/comparison.hpp"
#include "common.hpp"

#include <optional>

namespace gyre::command {

/// What gyre check has found.
struct CheckReport {
    /// The two sides, in words.
    std::string tested;
    std::string reference;
    Tolerance tolerance;
    std::vector<NamedTensor> madeUp;
    std::vector<Comparison> comparisons;
    /// The outputs for which --expect has no value.
    std::vector<std::string> unchecked;

    /// The first tensor that differs, the node that computes it, and in words what it was compared with.
    std::optional<Comparison> first;
    InnerTensor origin;
    std::string firstReference;
    /// The outputs differ from the expected ones, but not from those of a plain run on the CPU.
    bool plainRunAgrees = false;
};

void printText(const CheckReport& report);
void printAsJson(const CheckReport& report);

}  // namespace gyre::command
