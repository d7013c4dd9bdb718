#pragma once

// Work for Device::makeNode on the lines of input 0. A line is the elements that differ only along some of the axes.

#include "core/tensor_view.hpp"

#include <bitset>
#include <optional>

namespace gyre::engine::work {

struct Lines {
    /// The input, perhaps with its axes split or joined.
    TensorSpec x;
    std::bitset<Shape::kMaxRank> axes;
};

/// One value for each line. Max and Min keep NaN.
struct Reduction {
    enum class Fold { Sum, AbsSum, SquareSum, Max, Min, Product };
    enum class Finish { None, Mean, Root, Log };
    enum class Answer { Value, FirstPosition, LastPosition };

    Lines lines;
    /// The output's, with the lines' axes as 1.
    Strides outputStrides;
    Fold fold = Fold::Sum;
    Finish finish = Finish::None;
    /// For Max and Min, the output may be the int64 position of the extreme instead, or of a NaN.
    Answer answer = Answer::Value;
};

/// The output is laid out like x.
struct Softmax {
    Lines lines;
    bool logarithm = false;
};

/// y = (x - mean) / sqrt(variance + epsilon) * gain * scale + bias, laid out like x.
struct Normalization {
    /// An input, seen in a shape that broadcasts to that of x.
    struct Parameter {
        size_t input;
        TensorSpec spec;
    };

    Lines lines;
    /// If not, the mean is taken as 0.
    bool centered = true;
    float epsilon = 0;
    float gain = 1;
    std::optional<Parameter> scale{};
    std::optional<Parameter> bias{};
};

}  // namespace gyre::engine::work
