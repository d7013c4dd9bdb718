#include <gyre/all_layers.hpp>

#include "dnn/adapters/layer_adapter.hpp"
#include "dnn/adapters/window_params.hpp"

#include <algorithm>

namespace gyre {

using engine::Attributes;
using engine::failModel;

namespace {

/// Either `key`, or the pair for height and width.
std::vector<size_t> readSizes(ParamReader& params, const std::string& key, const std::string& heightKey,
                              const std::string& widthKey) {
    std::vector<size_t> sizes = params.list<size_t>(key);
    const std::optional<size_t> height = params.find<size_t>(heightKey);
    const std::optional<size_t> width = params.find<size_t>(widthKey);
    if (height.has_value() != width.has_value()) failModel("{} and {} must be given together", heightKey, widthKey);
    return height ? std::vector{*height, *width} : sizes;
}

std::vector<int64_t> asIntegers(const std::vector<size_t>& sizes) { return {sizes.begin(), sizes.end()}; }

}  // namespace

WindowParams::WindowParams(ParamReader& params)
    : kernel(readSizes(params, "kernel_size", "kernel_h", "kernel_w")),
      strides(readSizes(params, "stride", "stride_h", "stride_w")),
      dilations(readSizes(params, "dilation", "dilation_h", "dilation_w")),
      padsBegin(readSizes(params, "pad", "pad_h", "pad_w")),
      padsEnd(padsBegin),
      padMode(params.find<std::string>("pad_mode").value_or("")) {
    const std::vector<std::optional<size_t>> sides{params.find<size_t>("pad_t"), params.find<size_t>("pad_l"),
                                                   params.find<size_t>("pad_b"), params.find<size_t>("pad_r")};
    if (std::ranges::count(sides, std::optional<size_t>()) < 4) {
        padsBegin = {sides[0].value_or(0), sides[1].value_or(0)};
        padsEnd = {sides[2].value_or(0), sides[3].value_or(0)};
    } else if (padsBegin.size() >= 4 && padsBegin.size() % 2 == 0) {
        // All the starts, and then all the ends.
        padsBegin.resize(padsBegin.size() / 2);
        padsEnd.erase(padsEnd.begin(), padsEnd.begin() + std::ssize(padsBegin));
    }
    if (!padMode.empty() && padMode != "SAME" && padMode != "VALID") {
        failModel("pad_mode is '{}', expected SAME or VALID", padMode);
    }
}

size_t WindowParams::impliedRank() const {
    return std::max({size_t{2}, kernel.size(), strides.size(), dilations.size(), padsBegin.size()});
}

void WindowParams::expand(size_t rank) {
    if (rank == 1 && padsBegin.size() == 2) {
        padsBegin.pop_back();
        padsEnd.erase(padsEnd.begin());
    }
    const auto expandList = [&](std::string_view name, std::vector<size_t>& list, size_t fallback) {
        if (list.size() <= 1) list = std::vector(rank, list.empty() ? fallback : list[0]);
        if (list.size() != rank) failModel("{} has {} values, expected one, or {}", name, list.size(), rank);
    };
    if (!kernel.empty()) expandList("kernel_size", kernel, 0);
    expandList("stride", strides, 1);
    expandList("dilation", dilations, 1);
    expandList("pad", padsBegin, 0);
    expandList("pad", padsEnd, 0);
}

Attributes WindowParams::attributes() const {
    Attributes attributes{{"strides", asIntegers(strides)}, {"dilations", asIntegers(dilations)}};
    if (!kernel.empty()) attributes.push_back({"kernel_shape", asIntegers(kernel)});
    if (!padMode.empty()) attributes.push_back({"auto_pad", padMode == "SAME" ? "SAME_UPPER" : padMode});
    std::vector<int64_t> pads = asIntegers(padsBegin);
    pads.insert(pads.end(), padsEnd.begin(), padsEnd.end());
    if (std::ranges::count(pads, 0) < std::ssize(pads)) attributes.push_back({"pads", pads});
    return attributes;
}

namespace {

class ConvolutionAdapter final : public AdapterOf<ConvolutionLayer> {
public:
    ConvolutionAdapter(const LayerParams& params, ParamReader& reader)
        : AdapterOf(params), outputsComeLast_(reader.find<std::string>("weight_format") == "HWIO") {
        WindowParams window(reader);
        window.expand(!blobs.empty() && blobs[0].dims > 2 ? blobs[0].dims - 2 : window.impliedRank());
        kernel_size = window.kernel;
        strides = window.strides;
        dilations = window.dilations;
        pads_begin = window.padsBegin;
        pads_end = window.padsEnd;
        padMode = window.padMode;
        numOutput = reader.find<int>("num_output").value_or(0);

        reader.pass<int64_t>("group", attributes_);
        reader.pass<std::string>("data_format", attributes_);
        reader.pass<std::string>("weight_format", attributes_);
        // As in OpenCV, there is a bias if there is a blob for it.
        reader.ignore("bias_term");
        reader.ignore("use_winograd");
    }

private:
    /// W, and the bias or kNoValue.
    std::vector<ValueId> readWeights(GraphBuilder& graph, const std::vector<ValueId>& inputs) const {
        if (blobs.empty() && inputs.size() > 1) {
            expectInputs(inputs, 3, "X, W and optionally the bias");
            return {inputs[1], graph.reshape(inputs.size() > 2 ? inputs[2] : kNoValue,
                                             [](const Shape& shape) { return Shape{shape.total()}; })};
        }
        const BlobList list(blobs, 1, 2, "W and optionally the bias");
        expectInputs(inputs, 1, "only X, since it has blobs");
        const Tensor& w = list.get(0, "W");
        const size_t rank = strides.size() + 2;
        if (w.shape().size() != rank) failModel("W is {}, expected {} axes", w.shape(), rank);
        const int64_t outputs = w.shape()[outputsComeLast_ ? rank - 1 : 0];
        if (numOutput != 0 && numOutput != outputs) failModel("num_output is {}, but W is {}", numOutput, w.shape());
        return {graph.blob(0, w),
                graph.blob(1, list.has(1) ? list.values(1, "the bias", outputs, "outputs") : Tensor())};
    }

    std::vector<ValueId> describe(GraphBuilder& graph, const std::vector<ValueId>& inputs) const override {
        const std::vector<ValueId> weights = readWeights(graph, inputs);
        WindowParams window;
        window.kernel = kernel_size;
        window.strides = strides;
        window.dilations = dilations;
        window.padsBegin = pads_begin;
        window.padsEnd = pads_end;
        window.padMode = padMode;
        Attributes attributes = window.attributes();
        attributes.insert(attributes.end(), attributes_.begin(), attributes_.end());
        const bool isPlanar = strides.size() == 2;
        return {graph.node({isPlanar ? "Conv2D" : "Conv",
                            {inputs[0], weights[0], weights[1]},
                            attributes,
                            isPlanar ? engine::kGyreDomain : ""})};
    }

    Attributes attributes_;
    bool outputsComeLast_;
};

}  // namespace

cv::Ptr<BaseConvolutionLayer> ConvolutionLayer::create(const LayerParams& params) {
    return createAdapter<ConvolutionAdapter>("Convolution", params);
}

}  // namespace gyre
