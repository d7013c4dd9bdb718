#include <gyre/stream.hpp>

#include "fuzz/targets.hpp"
#include "runtime/stream/checksum.hpp"
#include "runtime/stream/saved_state.hpp"
#include "support/files.hpp"

#include <cstring>
#include <stdexcept>

namespace gyre::fuzz {
namespace {

using Bytes = std::vector<unsigned char>;

/// With the right length and checksum, which a search would never find.
Bytes sealed(std::string_view text) {
    Bytes bytes(text.begin(), text.end());
    const uint64_t length = bytes.size();
    if (length < engine::kStateHeaderBytes + sizeof length) return bytes;
    std::memcpy(&bytes[engine::kStateHeaderBytes - sizeof length], &length, sizeof length);
    const uint64_t checksum = engine::crc64({reinterpret_cast<const char*>(bytes.data()), length - sizeof checksum});
    std::memcpy(&bytes[length - sizeof checksum], &checksum, sizeof checksum);
    return bytes;
}

/// A refusal must change nothing, and whatever is restored must survive being saved and restored again.
void restoreAndStep(const Bytes& bytes) {
    // This model has both a pair and a layer that carries its own state.
    static const Net net = readNetFromONNX(test::sourcePath("test/streams/format_1/model.onnx"));
    const Tensor frame(DataType::Float32, {1, 1, 1});
    Stream stream = net.openStream({.carriedLayers = {"cell"}});
    stream.step(frame);
    Bytes expected = stream.save();
    try {
        stream.restore(bytes);
        expected = stream.save();
        stream.fork().step(frame);
    } catch (const InputError&) {
        // A refusal is a right answer.
    }
    if (stream.save() != expected) throw std::logic_error("a refusal changed the stream");
    stream.restore(expected);
    if (stream.save() != expected) throw std::logic_error("the state changed in its saved form");
}

}  // namespace

void state(std::string_view bytes) {
    restoreAndStep({bytes.begin(), bytes.end()});
    restoreAndStep(sealed(bytes));
}

}  // namespace gyre::fuzz
