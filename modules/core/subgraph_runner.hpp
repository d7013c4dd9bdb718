#pragma once

#include "core/tensor_view.hpp"

#include <optional>
#include <span>
#include <vector>

namespace gyre::engine {

/// Runs a node's subgraph through the scheduler, with plans of its own. Values of the outer scope are bound already.
class SubgraphRunner {
public:
    virtual ~SubgraphRunner() = default;

    /// Takes dense inputs. The results stay valid for as long as a copy of them is held.
    virtual std::span<const Tensor> run(std::span<const TensorView> inputs) = 0;

    /// What run would give for such inputs, without running. An output is absent if that depends on values and the
    /// model doesn't declare it.
    virtual std::vector<TensorSpec> outputSpecs(std::span<const TensorSpec> inputs) = 0;

    /// The rank that the model declares for an input, or 0.
    virtual size_t declaredRank(size_t input) const = 0;
};

}  // namespace gyre::engine
