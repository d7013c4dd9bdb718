#pragma once

// The five layer classes. Each works alone, through forward, or in a Net, through addLayer with the type "LSTM", "GRU",
// "RNN", "SRU" or "Convolution". They compute in the type of their blobs. Alone, forward fills outputs that have the
// right shape and type and allocates the others, and needs no internals. An unknown parameter is refused.
//
// T is steps, N samples, I input features, H hidden units and D directions. Blobs list the forward direction first.
// A sequence X is [T, N, ...], with trailing axes that multiply to I. A missing or empty state is zeros.

#include <gyre/export.hpp>
#include <gyre/layer.hpp>

#include <cstddef>
#include <string>
#include <vector>

namespace gyre {

// The four recurrent classes also take the parameter keep_tape. With it, forward records what backward needs, so that a
// backward at the same inputs and blobs doesn't run the layer again. It has no effect inside a Net.

/// Blobs: Wh [D*4H, H], Wx [D*4H, I] and D*4H biases, with the gates in the order i f o g; h0 and c0 [D*N, H]; and with
/// use_peephole three matrices [D*H, H], for i, f and o.
/// Inputs: X, or X, h0 and c0 [D, N, H]. Outputs: h [T, N, D*H], and with produce_cell_output c likewise.
/// Parameters: bidirectional, reverse, layout (1: N before T), use_timestamp_dim, produce_cell_output, forget_bias,
/// use_cell_clip, cell_clip, use_peephole, activations (three, or three for each direction), hidden_size, and is_onnx
/// (three more blobs lead the list, and the second output is the final c [D, N, H]).
class GYRE_API LSTMLayer : public Layer {
public:
    static cv::Ptr<LSTMLayer> create(const LayerParams& params);

    /// Copies the weights, and drops h0 and c0.
    virtual void setWeights(const cv::Mat& Wh, const cv::Mat& Wx, const cv::Mat& b) = 0;
    /// Splits the outputs' last axis into sizes that multiply to H. Two directions double the last size.
    virtual void setOutShape(const MatShape& outTailShape = MatShape()) = 0;
    /// With false, X is a single step and has no T axis. Neither this nor setProduceCellOutput may be called once the
    /// layer is finalized.
    virtual void setUseTimstampsDim(bool use = true) = 0;
    virtual void setProduceCellOutput(bool produce = false) = 0;

    /// The input "x", and the outputs "h" and "c", in upper or lower case.
    int inputNameToIndex(std::string inputName) override;
    int outputNameToIndex(const std::string& outputName) override;
};

/// ONNX's GRU with linear_before_reset.
/// Blobs: Wh [D*3H, H] and Wx [D*3H, I], with the gates in the order z r n; D*6H biases, as in ONNX; h0 [D*N, H].
/// Input: X. Output: h [T, N, D*H]. Parameters: bidirectional, hidden_size.
class GYRE_API GRULayer : public Layer {
public:
    static cv::Ptr<GRULayer> create(const LayerParams& params);
};

/// h = tanh(Wxh x + Whh h + bh), and o = tanh(Who h + bo).
/// Blobs: Wxh [H, I], H biases, Whh [H, H], Who [O, H], O biases.
/// Inputs: X, and optionally h0 [N, H]. Outputs: o [T, N, O], and on request h [T, N, H].
class GYRE_API RNNLayer : public Layer {
public:
    static cv::Ptr<RNNLayer> create(const LayerParams& params);

    /// Copies the weights.
    virtual void setWeights(const cv::Mat& Wxh, const cv::Mat& bh, const cv::Mat& Whh, const cv::Mat& Who,
                            const cv::Mat& bo) = 0;
    virtual void setProduceHiddenOutput(bool produce = false) = 0;
};

/// The SRU of the ai.gyre domain, with k = 3 or 4 products for each unit.
/// Blobs: W [I, D*H*k], or [k*D*H, I] with weight_layout "blocks"; 2*D*H biases; c0 [D*N, H]; and 2*D*H values V.
/// Inputs: X, and optionally c0 [D, N, H], input_mask [N, I] and cell_mask [D, N, H].
/// Outputs: h [T, N, D*H], and with produce_cell_output c likewise.
/// Parameters: bidirectional, reverse, layout (1: N before T), produce_cell_output, activations (one), highway_scale,
/// weight_layout.
class GYRE_API SRULayer : public Layer {
public:
    static cv::Ptr<SRULayer> create(const LayerParams& params);

    /// Copies the weights, and drops c0.
    virtual void setWeights(const cv::Mat& W, const cv::Mat& b, const cv::Mat& V = cv::Mat()) = 0;
    /// Can't be called once the layer is finalized.
    virtual void setProduceCellOutput(bool produce = false) = 0;

    /// The input "x", and the outputs "h" and "c", in upper or lower case.
    int inputNameToIndex(std::string inputName) override;
    int outputNameToIndex(const std::string& outputName) override;
};

/// The members hold the parameters, one for each spatial axis. Changes after the layer's first use have no effect.
class GYRE_API BaseConvolutionLayer : public Layer {
public:
    std::vector<std::size_t> kernel_size, strides, dilations, pads_begin, pads_end;
    std::string padMode;
    int numOutput = 0;
};

/// Convolution over one to three axes.
/// Blobs: W [O, C / group, kernel...], and optionally O biases. Without blobs they are inputs 1 and 2.
/// Parameters: kernel_size, stride, dilation and pad, each one value or a list, or by axis as in kernel_h and kernel_w;
/// pad_t, pad_l, pad_b and pad_r; pad_mode ("SAME" or "VALID"); group; num_output; and for two axes data_format ("NCHW"
/// or "NHWC") and weight_format ("OIHW", "HWIO" or "OHWI").
class GYRE_API ConvolutionLayer : public BaseConvolutionLayer {
public:
    static cv::Ptr<BaseConvolutionLayer> create(const LayerParams& params);
};

}  // namespace gyre
