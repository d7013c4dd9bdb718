#include <gyre/tensor_file.hpp>

#include "importer/onnx.hpp"
#include "inference/files/npy.hpp"
#include "inference/files/whole_file.hpp"

namespace gyre {

Tensor readTensor(const std::string& path) {
    try {
        engine::ByteSource source(engine::ByteSource::File{path});
        const bool isProto = path.ends_with(".pb") || path.ends_with(".PB");
        return isProto ? engine::readTensorProto(source) : engine::readNpy(source);
    } catch (...) {
        engine::rethrowAt(path, engine::Fault::Input);
    }
}

void writeTensor(const std::string& path, const Tensor& tensor) {
    const std::string_view elements(static_cast<const char*>(tensor.data()), tensor.byteSize());
    engine::writeWholeFile(path, {engine::npyHeader(tensor), elements});
}

Tensor decodeNpy(std::string_view bytes) {
    engine::ByteSource source(bytes);
    return engine::readNpy(source);
}

std::string encodeNpy(const Tensor& tensor) {
    return engine::npyHeader(tensor).append(static_cast<const char*>(tensor.data()), tensor.byteSize());
}

}  // namespace gyre
