#pragma once

#include "runtime/compiler.hpp"

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace gyre::engine {

/// What a model's main graph would do for some inputs, before any optimisation.
struct Survey {
    /// By ValueId. Those of subgraphs are absent.
    std::vector<TensorSpec> values;
    /// By the names of nodes.
    std::unordered_map<std::string, int64_t> flops;
    int64_t totalFlops = 0;
};

/// It only plans, unless shapes depend on data. Then it runs, on those of `known` that fit and otherwise on zeros.
Survey surveyModel(const Compiler& compiler, const Settings& settings, std::span<const TensorSpec> inputs,
                   std::span<const Tensor> known, ThreadPool& pool);

}  // namespace gyre::engine
