#pragma once

// Work for Device::makeNode that computes or moves each element of output 0 on its own.

#include "core/element_step.hpp"
#include "core/inputs.hpp"

#include <optional>
#include <vector>

namespace gyre::engine::work {

/// One of the layer's inputs, or else a tensor that the layer has worked out.
struct Operand {
    bool isInput() const { return constant.type() == DataType::Undefined; }
    TensorSpec spec(const Inputs& in) const {
        return isInput() ? TensorSpec(in[input]) : TensorSpec(constant.type(), constant.shape());
    }

    size_t input = 0;
    Tensor constant{};
};

/// The running value starts as operand 0, and each step that takes an operand takes the next. Operands broadcast.
struct Elementwise {
    /// What a layer should keep to when it joins others.
    static constexpr size_t kMostOperands = 8;
    static constexpr size_t kMostSteps = 16;

    std::vector<Operand> operands;
    std::vector<ElementStep> steps;
};

/// Input 1 where input 0 holds, else input 2. All three broadcast.
struct Selection {};

/// Strided copies, which convert as Cast does. A part that already lies in its place is left there.
struct Copy {
    struct Part {
        Operand source;
        Shape shape;
        Strides sourceStrides;
        Strides targetStrides;
        int64_t targetOffset = 0;
    };

    /// All of input 0, to an output of its shape.
    static Copy whole(const TensorSpec& source, const TensorSpec& target) {
        return {{{{}, source.shape, source.strides, target.strides}}};
    }

    std::vector<Part> parts;
};

/// Along each axis, every position of the output takes one position of input 0 or a blend of neighbouring ones.
struct Resampling {
    /// In `firsts`, for a position that is filled instead.
    static constexpr int64_t kOutside = -1;
    /// A layer declines a longer axis, rather than build its table.
    static constexpr int64_t kLongestAxis = 1 << 24;

    struct Axis {
        /// One for each position of the output. Empty where the axis stays as it is.
        std::vector<int64_t> firsts{};
        /// [taps, positions], or empty for a single tap that is copied.
        std::vector<float> weights{};
    };

    std::vector<Axis> axes;
    /// One element of the input's type, if any position is outside.
    std::optional<Operand> fill{};
};

/// ONNX's Gather of dense data by dense indices, inputs 0 and 1.
struct Gather {
    size_t axis = 0;
    /// Takes the place of indices that are known. Each is in [0, the size of the axis).
    std::optional<std::vector<int64_t>> positions{};
};

}  // namespace gyre::engine::work
