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
    /// By default each input that is not named above is paired with the output that the graph, or else its name, shows
    /// to be its next value.
    std::vector<StatePair> state{};
    /// The recurrent nodes that carry their own state. By default, in a model without pairs, those that run through
    /// time.
    std::vector<std::string> carriedLayers{};
    /// For frames, by name: the axis of time, counted from the end if negative. It is needed only where several free
    /// axes could be time.
    std::map<std::string, int> timeAxes{};
    /// Says that nothing is meant to pass from one frame to the next but the pairs and the layers in `carriedLayers`.
    /// The stream then checks nothing, and may carry nothing at all.
    bool independentFrames = false;
};

}  // namespace gyre
