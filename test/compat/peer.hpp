#pragma once

// Lets one piece of code run against gyre and against cv::dnn, which is the peer.

#include <gyre/dnn.hpp>

#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <opencv2/dnn.hpp>
#include <opencv2/dnn/all_layers.hpp>

#include <string>
#include <vector>

/// Whether cv::dnn has Image2BlobParams, with all its members.
#define GYRE_PEER_HAS_BLOB_PARAMS (CV_VERSION_MAJOR * 100 + CV_VERSION_MINOR >= 410)

namespace gyre::test {

using Mats = std::vector<cv::Mat>;

inline cv::Mat randomMat(const Shape& shape, DataType type = DataType::Float32) {
    return toMat(randomTensor(shape, type, -0.5, 0.5));
}

inline cv::Mat randomPicture(int rows, int columns, int type) {
    cv::Mat picture(rows, columns, type);
    cv::RNG(static_cast<uint64_t>(randomInt(1, 1000))).fill(picture, cv::RNG::UNIFORM, 0, 256);
    return picture;
}

inline Net loadInGyre(const std::string& bytes) { return readNetFromONNX(bytes.data(), bytes.size()); }

/// Only OpenCV 5's classic engine has numbered layers.
inline cv::dnn::Net loadInOpenCV(const std::string& bytes) {
#if CV_VERSION_MAJOR >= 5
    return cv::dnn::readNetFromONNX(bytes.data(), bytes.size(), cv::dnn::ENGINE_CLASSIC);
#else
    return cv::dnn::readNetFromONNX(bytes.data(), bytes.size());
#endif
}

/// The same values, as a region of a larger Mat.
inline cv::Mat withGaps(const cv::Mat& mat) {
    std::vector<int> sizes(mat.size.p, mat.size.p + mat.dims);
    std::vector<cv::Range> region;
    for (int& size : sizes) {
        region.emplace_back(1, size + 1);
        size += 3;
    }
    cv::Mat inner = cv::Mat(sizes, mat.type(), cv::Scalar::all(77))(region);
    mat.copyTo(inner);
    return inner;
}

template <typename Params>
Params translate(const LayerParams& params) {
    Params copy;
    using Value = std::decay_t<decltype(copy.begin()->second)>;
    for (const auto& [key, value] : params) {
        std::vector<double> numbers;
        std::vector<std::string> texts;
        for (int k = 0; k < value.size(); ++k) {
            value.isString() ? texts.push_back(value.getStringValue(k)) : numbers.push_back(value.getRealValue(k));
        }
        if (value.isString()) {
            copy.set(key, Value::arrayString(texts.begin(), value.size()));
        } else if (value.isInt()) {
            copy.set(key, Value::arrayInt(numbers.begin(), value.size()));
        } else {
            copy.set(key, Value::arrayReal(numbers.begin(), value.size()));
        }
    }
    for (const cv::Mat& blob : params.blobs) copy.blobs.push_back(blob.clone());
    return copy;
}

/// All the outputs of a Net of one layer.
template <typename AnyNet, typename Params>
Mats runInNet(const std::string& type, Params params, const Mats& inputs) {
    AnyNet net;
    const int id = net.addLayer("layer", type, params);
    std::vector<std::string> names;
    for (size_t k = 0; k < inputs.size(); ++k) names.push_back("input" + std::to_string(k));
    net.setInputsNames(names);
    for (int k = 0; k < static_cast<int>(inputs.size()); ++k) {
        net.connect(0, k, id, k);
        net.setInput(inputs[k], names[k]);
    }
    Mats outputs;
    net.forward(outputs, "layer");
    return outputs;
}

inline Mats runInGyre(const std::string& type, const LayerParams& params, const Mats& inputs) {
    return runInNet<Net>(type, params, inputs);
}

inline Mats runInOpenCV(const std::string& type, const LayerParams& params, const Mats& inputs) {
    return runInNet<cv::dnn::Net>(type, translate<cv::dnn::LayerParams>(params), inputs);
}

/// Outside a Net, with the caller allocating what the layer asks for.
template <typename AnyLayer>
Mats runAlone(AnyLayer& layer, const Mats& inputs) {
    std::vector<MatShape> inputShapes, outputShapes, internalShapes;
    for (const cv::Mat& input : inputs) inputShapes.push_back(shape(input));
    layer.getMemoryShapes(inputShapes, 0, outputShapes, internalShapes);
    Mats outputs, internals;
    for (const MatShape& sizes : outputShapes) outputs.emplace_back(sizes, inputs[0].type());
    for (const MatShape& sizes : internalShapes) internals.emplace_back(sizes, inputs[0].type());
    const Mats allocated = outputs;
    layer.finalize(cv::InputArrayOfArrays(inputs), cv::OutputArrayOfArrays(outputs));
    layer.forward(inputs, outputs, internals);
    return allocated;
}

inline void checkSame(const Mats& actual, const Mats& expected, double tolerance = 1e-5) {
    REQUIRE(actual.size() == expected.size());
    for (size_t k = 0; k < actual.size(); ++k) {
        CAPTURE(k);
        CHECK_THAT(toTensor(actual[k]), IsCloseTo(toTensor(expected[k]), tolerance));
    }
}

inline DictValue integers(const std::vector<int>& values) {
    return DictValue::arrayInt(values.begin(), static_cast<int>(values.size()));
}

inline DictValue strings(const std::vector<std::string>& values) {
    return DictValue::arrayString(values.begin(), static_cast<int>(values.size()));
}

/// As in paramsOf({{"axis", DictValue(1)}}, {weights}).
inline LayerParams paramsOf(const std::vector<std::pair<std::string, DictValue>>& values, const Mats& blobs = {}) {
    LayerParams params;
    for (const auto& [key, value] : values) params.set(key, value);
    params.blobs = blobs;
    return params;
}

}  // namespace gyre::test
