#pragma once

#include <gyre/tensor.hpp>

#include <map>
#include <string>
#include <vector>

namespace gyre {

/// An input that each step takes from an output of the step before.
struct StatePair {
    std::string input;
    std::string output;
};

/// What each of a model's inputs is to a stream. The defaults suit most models.
struct StreamOptions {
    /// The inputs that change with every step; by default the first.
    std::vector<std::string> frames{};
    /// Inputs that stay the same, and the first values of those that `state` names, which are otherwise zeros. They
    /// are copied.
    std::map<std::string, Tensor> inputs{};
    /// By default the inputs that are not named above are paired, in order, with the outputs to which the first step
    /// gives the same type and shape.
    std::vector<StatePair> state{};
    /// The recurrent nodes that carry their own state. By default all do in a model without pairs, and otherwise none.
    std::vector<std::string> carriedLayers{};
};

}  // namespace gyre
