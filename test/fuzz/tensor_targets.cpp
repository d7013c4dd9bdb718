#include <gyre/error.hpp>

#include "fuzz/targets.hpp"
#include "importer/onnx.hpp"
#include "inference/files/npy.hpp"
#include "support/wire.hpp"

#include <stdexcept>

namespace gyre::fuzz {
namespace {

std::string asNpy(const Tensor& tensor) { return engine::npyHeader(tensor) + test::wire::rawData(tensor); }

/// Whatever is read must survive being written and read again.
void readAndCheck(std::string_view bytes, Tensor (*read)(engine::ByteSource&)) {
    std::string written;
    try {
        engine::ByteSource source(bytes);
        written = asNpy(read(source));
    } catch (const Error&) {
        return;
    }
    engine::ByteSource source(written);
    if (asNpy(engine::readNpy(source)) != written) throw std::logic_error("the tensor changed in a .npy file");
}

}  // namespace

void npy(std::string_view bytes) { readAndCheck(bytes, engine::readNpy); }

void pb(std::string_view bytes) { readAndCheck(bytes, engine::readTensorProto); }

}  // namespace gyre::fuzz
