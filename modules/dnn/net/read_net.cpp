#include <gyre/net.hpp>
#include <gyre/tensor_io.hpp>

#include "dnn/layers/user_layer.hpp"
#include "dnn/net/net_impl.hpp"
#include "inference/loading.hpp"

namespace gyre {

using namespace engine;

namespace {

Net makeNet(ImportedModel imported) {
    Net net;
    NetAccess::impl(net).load(std::move(imported));
    return net;
}

void requireOnnx(const std::string& framework, bool hasConfig) {
    if (!framework.empty() && cv::toLowerCase(framework) != "onnx") {
        failUnsupported("the framework is '{}', but gyre reads only ONNX: convert the model", framework);
    }
    if (hasConfig) failUnsupported("a configuration is given, but gyre reads only ONNX, which has none");
}

void refuseOtherFormat(const std::string& path) {
    constexpr std::string_view kEndings[] = {".caffemodel", ".prototxt", ".pb",      ".pbtxt", ".tflite",
                                             ".t7",         ".net",      ".weights", ".cfg",   ".xml"};
    for (const std::string_view ending : kEndings) {
        if (!path.ends_with(ending)) continue;
        failUnsupported("{}: gyre reads only ONNX, not {} files: convert the model", path, ending);
    }
}

}  // namespace

ModelInfo inspectONNX(const std::string& path) { return inspectModelFile(path, &userOperators()); }

Net readNetFromONNX(const std::string& onnxFile, EngineType /*engineType*/) {
    return makeNet(readModelFile(onnxFile, &userOperators()));
}

Net readNetFromONNX(const char* onnxFile, EngineType /*engineType*/) {
    if (onnxFile == nullptr) failInput("the model's path is null");
    return readNetFromONNX(std::string(onnxFile));
}

Net readNetFromONNX(const char* buffer, std::size_t sizeBuffer, EngineType /*engineType*/) {
    if (buffer == nullptr && sizeBuffer > 0) failInput("the model's buffer is null");
    return makeNet(readModelBytes({buffer, sizeBuffer}, &userOperators()));
}

Net readNetFromONNX(const std::vector<unsigned char>& buffer, EngineType /*engineType*/) {
    return readNetFromONNX(reinterpret_cast<const char*>(buffer.data()), buffer.size());
}

cv::Mat readTensorFromONNX(const std::string& path) {
    try {
        ByteSource source(ByteSource::File{path});
        return toMat(readTensorProto(source));
    } catch (...) {
        rethrowAt(path, Fault::Input);
    }
}

Net readNet(const std::string& model, const std::string& config, const std::string& framework,
            EngineType /*engineType*/) {
    // cv::dnn takes the two paths in either order.
    const std::string& path = model.empty() ? config : model;
    if (framework.empty()) refuseOtherFormat(path);
    requireOnnx(framework, !model.empty() && !config.empty());
    return readNetFromONNX(path);
}

Net readNet(const std::string& framework, const std::vector<unsigned char>& bufferModel,
            const std::vector<unsigned char>& bufferConfig, EngineType /*engineType*/) {
    requireOnnx(framework, !bufferConfig.empty());
    return readNetFromONNX(bufferModel);
}

}  // namespace gyre
