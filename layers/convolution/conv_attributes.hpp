#pragma once

// The attributes and shape rules of Conv, ConvTranspose and ai.gyre's Conv2D, apart from any arithmetic.

#include "core/inputs.hpp"
#include "kernels/convolution/convolution.hpp"
#include "layers/common/packed_matrices.hpp"
#include "layers/common/window.hpp"

namespace gyre::engine {

enum class ConvOperator { Conv, ConvTranspose, Conv2D };
enum class DataFormat { NCHW, NHWC };
enum class WeightOrder { OIHW, HWIO, OHWI };

struct ConvAttributes {
    ConvAttributes(NodeReader& node, ConvOperator which);

    /// X or Y with its axes in the order [N, C, spatial...]: the same memory, by other strides.
    TensorSpec asChannelsFirst(const TensorSpec& image) const;
    /// The reverse.
    TensorSpec inDataFormat(const TensorSpec& channelsFirst) const;
    /// W likewise, in ONNX's order.
    TensorSpec asOnnxWeights(const TensorSpec& weights) const;

    /// Checks X against W, both as the model has them, and describes their convolution. Any size may be 0.
    kernels::ConvolutionShape describe(const TensorSpec& x, const TensorSpec& w) const;
    /// For Layer::describeAxes, where X and W are inputs 0 and 1.
    AxisMap describeAxes(const TensorSpec& x, const TensorSpec& w) const;
    /// Checks an optional input of one value for each filter.
    void expectOnePerFilter(const Inputs& in, size_t index, int64_t filters) const;

    /// Where the matrices that this method multiplies by lie in a dense W.
    MatrixLayout weightLayout(const kernels::ConvolutionShape& shape, kernels::ConvolutionMethod method) const;

    ConvOperator op;
    WindowAttributes window;
    int64_t group;
    DataFormat dataFormat = DataFormat::NCHW;
    WeightOrder weightOrder = WeightOrder::OIHW;
};

}  // namespace gyre::engine
