#pragma once

// Work for Device::makeNode: matrix products, and the operators that slide a window.

#include "core/activation.hpp"
#include "core/tensor_view.hpp"

#include <optional>
#include <vector>

namespace gyre::engine::work {

/// y = activation(sum * scale[column] + bias[column] + residual) * lateScale[column] + lateBias[column]
struct Epilogue {
    /// One value for each column: an input that arrives at run time, known numbers, or nothing.
    struct Columnwise {
        bool present() const { return input || !numbers.empty(); }

        std::optional<size_t> input{};
        std::vector<float> numbers{};
    };

    Columnwise scale{};
    /// That of a single row may lie in the output's place.
    Columnwise bias{};
    /// An input that is laid out like the output, and may lie in its place.
    std::optional<size_t> residual{};
    Activation activation{};
    Columnwise lateScale{};
    Columnwise lateBias{};
};

/// Y = epilogue(alpha * A @ B), or alpha * A @ B + beta * C, of inputs 0, 1 and 2. Y is dense [batch..., rows,
/// columns].
struct Product {
    /// The strides of a matrix.
    struct Steps {
        int64_t row = 0;
        int64_t column = 0;
    };

    int64_t rows = 1;
    int64_t depth = 1;
    int64_t columns = 1;
    Steps a{};
    Steps b{};
    std::optional<Steps> c{};
    Shape batch{};
    Strides aBatchStrides{};
    Strides bBatchStrides{};
    float alpha = 1;
    float beta = 1;
    Epilogue epilogue{};
};

/// Along one spatial axis, tap t of output o reads input o * stride + t * dilation - padBefore. In a transposed
/// convolution input and output change places.
struct Slide {
    int64_t kernel = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t padBefore = 0;
    int64_t padAfter = 0;
};

/// Of inputs 0 and 1. The three tensors are seen with their axes in ONNX's order, and y is compact and channels-last.
struct Convolution {
    TensorSpec x;
    TensorSpec w;
    TensorSpec y;
    std::vector<Slide> window{};
    int64_t groups = 1;
    bool transposed = false;
    /// Its columns are the filters.
    Epilogue epilogue{};
};

/// Input and output are compact and channels-last. A maximum keeps NaN.
struct Pooling {
    enum class Kind { Max, Average, AverageWithPadding };

    Kind kind = Kind::Max;
    std::vector<Slide> window{};
};

}  // namespace gyre::engine::work
