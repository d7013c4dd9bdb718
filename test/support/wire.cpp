#include "support/wire.hpp"

namespace gyre::test::wire {

std::string varint(std::int64_t value) {
    std::string encoded;
    auto bits = static_cast<std::uint64_t>(value);
    for (; bits > 127; bits >>= 7) encoded += static_cast<char>((bits & 127) | 128);
    return encoded + static_cast<char>(bits);
}

std::string integer(int number, std::int64_t value) { return varint(number << 3) + varint(value); }

std::string real(int number, float value) {
    return varint(number << 3 | 5) + std::string(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string bytes(int number, const std::string& content) {
    return varint(number << 3 | 2) + varint(std::ssize(content)) + content;
}

std::string tensorHeader(DataType type, const Shape& shape, const std::string& name) {
    std::string encoded;
    for (const std::int64_t size : shape) encoded += integer(1, size);
    return encoded + integer(2, static_cast<int>(type)) + bytes(8, name);
}

std::string rawData(const Tensor& tensor) {
    return tensor.empty() ? "" : std::string(static_cast<const char*>(tensor.data()), tensor.byteSize());
}

std::string tensor(const Tensor& value, const std::string& name) {
    return tensorHeader(value.type(), value.shape(), name) + bytes(9, rawData(value));
}

std::string valueInfo(const std::string& name, DataType type, const std::optional<Shape>& shape) {
    std::string tensorType = type == DataType::Undefined ? "" : integer(1, static_cast<int>(type));
    if (shape) {
        std::string axes;
        for (const std::int64_t size : *shape) axes += bytes(1, size < 0 ? "" : integer(1, size));
        tensorType += bytes(2, axes);
    }
    return bytes(1, name) + (tensorType.empty() ? "" : bytes(2, bytes(1, tensorType)));
}

std::string opset(const std::string& domain, std::int64_t version) { return bytes(1, domain) + integer(2, version); }

}  // namespace gyre::test::wire
