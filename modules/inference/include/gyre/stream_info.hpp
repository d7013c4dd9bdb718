#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gyre {

/// What a stream has decided about its model, or why it can't stream it: see Stream::describe.
struct StreamInfo {
    enum class Role { Frame, Constant, State };

    struct Input {
        std::string name;
        Role role = Role::Frame;
        /// For a frame: the axis along which chunks follow each other, or -1 where it has none or that is unknown.
        int timeAxis = -1;
        /// For state: the output that renews it, and the evidence for that pair. Both are empty if none was found.
        std::string output{};
        std::string evidence{};
    };

    struct Output {
        std::string name;
        bool isState = false;
        /// The axis along which the steps' results join, or -1. Without one, each step gives the result so far.
        int timeAxis = -1;
        /// How often that axis runs through time. It is more than 1 where the model has merged time into the batch.
        std::int64_t runs = 1;
        /// Its positions for each position of the first frame.
        double rate = 0;
        /// The most of its positions that wait for later frames or for the flush. It is 0 for a causal model.
        std::int64_t delay = 0;
    };

    /// In the model's order.
    std::vector<Input> inputs;
    std::vector<Output> outputs;
    /// The recurrent nodes that carry their own state, and the nodes for which the stream keeps past positions.
    std::vector<std::string> carriedLayers;
    std::vector<std::string> bufferedLayers;
    /// The dynamically quantised nodes that take their range from each chunk, and not from the whole sequence.
    std::vector<std::string> quantizingLayers;
    /// Whether gyre has shown that the joined results equal those for the whole sequence: with quantizingLayers, only
    /// to the error of quantisation. It takes a model with paired state or independent frames at its word.
    bool equalsWhole = false;
    /// With equalsWhole: whether chunks may have any length, or only the one for which the model was exported.
    bool takesAnyLength = false;
    /// The message of the error that a step would throw, or "".
    std::string obstacle;
};

}  // namespace gyre
