#include <gyre/net.hpp>

#include "dnn/net_impl.hpp"
#include "importer/onnx.hpp"
#include "layers/builtin_operators.hpp"

namespace gyre {

using namespace engine;

namespace {

Net makeNet(ImportedModel imported, std::string_view source) {
    if (!imported.unsupported.empty()) {
        std::string message = fmt::format("{} needs what gyre doesn't support:", source);
        for (const std::string& line : imported.unsupported) message += "\n  " + line;
        fail(Fault::Unsupported, message);
    }
    Net net;
    NetAccess::impl(net) = NetAccess::Impl(std::make_shared<Compiler>(std::move(imported.model), builtinOperators()));
    return net;
}

}  // namespace

Net readNetFromONNX(const std::string& onnxFile) {
    return makeNet(importOnnxFile(onnxFile, builtinOperators()), onnxFile);
}

Net readNetFromONNX(const char* buffer, std::size_t sizeBuffer) {
    if (buffer == nullptr && sizeBuffer > 0) failInput("the model's buffer is null");
    return makeNet(importOnnxBytes({buffer, sizeBuffer}, builtinOperators()), "the model");
}

Net readNetFromONNX(const std::vector<unsigned char>& buffer) {
    return readNetFromONNX(reinterpret_cast<const char*>(buffer.data()), buffer.size());
}

}  // namespace gyre
