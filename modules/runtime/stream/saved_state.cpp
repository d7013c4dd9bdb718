#include "runtime/stream/saved_state.hpp"

#include "core/fail.hpp"
#include "core/memory.hpp"
#include "runtime/stream/checksum.hpp"

#include <algorithm>
#include <cstring>

namespace gyre::engine {
namespace {

// Every format begins with the signature, the length and its number, and ends with the checksum.
constexpr std::string_view kSignature = "GYRESTRM";
constexpr uint32_t kNewestFormat = 2;
constexpr size_t kChecksumBytes = sizeof(uint64_t);

uint32_t formatOf(SavedTensor::Kind kind) { return kind <= SavedTensor::Kind::Carried ? 1 : 2; }

class Writer {
public:
    void bytes(const void* data, size_t count) {
        const auto* first = static_cast<const unsigned char*>(data);
        bytes_.insert(bytes_.end(), first, first + count);
    }
    template <typename T>
    void number(T value) {
        bytes(&value, sizeof value);
    }
    void text(std::string_view value) {
        number(static_cast<uint32_t>(value.size()));
        bytes(value.data(), value.size());
    }

    /// Fills in the length, and adds the checksum.
    std::vector<unsigned char> seal() && {
        const uint64_t length = bytes_.size() + kChecksumBytes;
        std::memcpy(bytes_.data() + kSignature.size(), &length, sizeof length);
        number(crc64({reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}));
        return std::move(bytes_);
    }

private:
    std::vector<unsigned char> bytes_;
};

[[noreturn]] void refuseContents(std::string_view fault) { failInput("the saved state is malformed: {}", fault); }

class Reader {
public:
    explicit Reader(std::string_view bytes) : rest_(bytes) {}

    size_t remaining() const { return rest_.size(); }
    std::string_view bytes(size_t count) {
        if (count > rest_.size()) refuseContents("its contents run past its end");
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(count);
        return taken;
    }
    template <typename T>
    T number() {
        T value{};
        std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
        return value;
    }
    std::string text() { return std::string(bytes(number<uint32_t>())); }

private:
    std::string_view rest_;
};

Tensor readTensor(Reader& reader) {
    const auto type = reader.number<DataType>();
    const auto rank = reader.number<uint8_t>();
    if (sizeOf(type) == 0 || rank > Shape::kMaxRank) refuseContents("a tensor has an unknown type or too many axes");
    Shape shape;
    while (shape.size() < rank) shape.push_back(reader.number<int64_t>());
    size_t byteCount = 0;
    try {
        byteCount = static_cast<size_t>(checkedTotal(shape)) * sizeOf(type);
    } catch (...) {
        refuseContents(caughtFault().message);
    }
    const std::string_view elements = reader.bytes(byteCount);
    if (type == DataType::Bool && std::ranges::any_of(elements, [](unsigned char byte) { return byte > 1; })) {
        refuseContents("a bool is neither 0 nor 1");
    }
    Tensor tensor = TensorStorage::uninitialized(type, shape);
    std::ranges::copy(elements, static_cast<char*>(tensor.data()));
    return tensor;
}

}  // namespace

std::vector<unsigned char> encodeState(const SavedState& state) {
    Writer writer;
    writer.bytes(kSignature.data(), kSignature.size());
    writer.number(uint64_t{0});
    uint32_t format = 1;
    for (const SavedTensor& entry : state.tensors) format = std::max(format, formatOf(entry.kind));
    writer.number(format);
    writer.number(static_cast<uint32_t>(state.tensors.size()));
    writer.number(state.fingerprint);
    writer.number(state.steps);
    for (const auto& [kind, name, detail, tensor] : state.tensors) {
        writer.number(kind);
        writer.text(name);
        writer.text(detail);
        writer.number(tensor.type());
        writer.number(static_cast<uint8_t>(tensor.shape().size()));
        for (const int64_t size : tensor.shape()) writer.number(size);
        writer.bytes(tensor.data(), tensor.byteSize());
    }
    return std::move(writer).seal();
}

void checkStateHeader(std::string_view header, size_t totalBytes) {
    if (!kSignature.starts_with(header.substr(0, kSignature.size()))) {
        failInput("this is not a saved state: it doesn't begin with '{}'", kSignature);
    }
    if (std::min(header.size(), totalBytes) < kStateHeaderBytes || totalBytes < kStateHeaderBytes + kChecksumBytes) {
        failInput("the saved state is cut short: it has only {} bytes", totalBytes);
    }
    const auto length = Reader(header.substr(kSignature.size())).number<uint64_t>();
    if (length == totalBytes) return;
    failInput("the saved state is {}: it has {} bytes, but should have {}",
              totalBytes < length ? "cut short" : "damaged", totalBytes, length);
}

SavedState decodeState(std::string_view bytes) {
    checkStateHeader(bytes, bytes.size());
    const std::string_view summed = bytes.substr(0, bytes.size() - kChecksumBytes);
    if (crc64(summed) != Reader(bytes.substr(summed.size())).number<uint64_t>()) {
        failInput("the saved state is damaged: its checksum doesn't match");
    }
    Reader reader(summed.substr(kStateHeaderBytes));
    const auto format = reader.number<uint32_t>();
    if (format < 1 || format > kNewestFormat) {
        failInput("the saved state has format {}, but this version of gyre reads only formats 1 to {}", format,
                  kNewestFormat);
    }
    const auto count = reader.number<uint32_t>();
    SavedState state{reader.number<uint64_t>(), reader.number<uint64_t>()};
    while (state.tensors.size() < count) {
        const auto kind = reader.number<SavedTensor::Kind>();
        if (kind > SavedTensor::Kind::Rows || formatOf(kind) > format) refuseContents("a tensor is of an unknown kind");
        state.tensors.push_back({kind, reader.text(), reader.text(), readTensor(reader)});
    }
    if (reader.remaining() != 0) refuseContents("bytes follow its last tensor");
    return state;
}

}  // namespace gyre::engine
