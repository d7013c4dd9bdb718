#include "inference/files/npy.hpp"

#include "core/memory.hpp"

#include <charconv>
#include <cstring>
#include <optional>

namespace gyre::engine {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
/// NumPy itself reads no longer header from an untrusted file.
constexpr size_t kMaxHeaderBytes = 10'000;

struct TypeCode {
    DataType type;
    std::string_view code;
};

constexpr TypeCode kTypeCodes[] = {{DataType::Bool, "b1"},    {DataType::Int8, "i1"},    {DataType::Int16, "i2"},
                                   {DataType::Int32, "i4"},   {DataType::Int64, "i8"},   {DataType::UInt8, "u1"},
                                   {DataType::UInt16, "u2"},  {DataType::UInt32, "u4"},  {DataType::UInt64, "u8"},
                                   {DataType::Float16, "f2"}, {DataType::Float32, "f4"}, {DataType::Float64, "f8"}};

struct Header {
    DataType type = DataType::Undefined;
    bool isBigEndian = false;
    std::optional<bool> isColumnMajor;
    std::optional<Shape> shape;
};

/// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
public:
    explicit HeaderParser(std::string_view text) : rest_(text) {}

    Header parse() {
        Header header;
        expect("{");
        while (!accept("}")) {
            const std::string_view key = readString();
            expect(":");
            if (key == "descr") {
                readType(header);
            } else if (key == "fortran_order") {
                header.isColumnMajor = readFlag();
            } else if (key == "shape") {
                header.shape = readShape();
            } else {
                failInput("the .npy header has the unknown key '{}'", key);
            }
            accept(",");
        }
        if (header.type == DataType::Undefined || !header.isColumnMajor || !header.shape) {
            failInput("the .npy header is damaged: it lacks descr, fortran_order or shape");
        }
        return header;
    }

private:
    void readType(Header& header) {
        if (accept("[")) failUnsupported("its elements are records, expected numbers or booleans");
        const std::string_view description = readString();
        const bool hasOrder = description.find_first_of("<>|=") == 0;
        const auto* entry = std::ranges::find(kTypeCodes, description.substr(hasOrder ? 1 : 0), &TypeCode::code);
        if (entry == std::end(kTypeCodes)) {
            failUnsupported("its element type is '{}'{}, expected bool, an integer type, or float16, 32 or 64",
                            description, description == "|O" ? " (pickled Python objects)" : "");
        }
        header.type = entry->type;
        header.isBigEndian = description[0] == '>';
    }

    bool readFlag() {
        if (accept("True")) return true;
        expect("False");
        return false;
    }

    Shape readShape() {
        std::vector<int64_t> sizes;
        expect("(");
        while (!accept(")")) {
            const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), sizes.emplace_back());
            if (error != std::errc()) failExpecting("a size");
            rest_.remove_prefix(end - rest_.data());
            accept("L");  // Python 2's long integers
            accept(",");
        }
        return sizes;
    }

    std::string_view readString() {
        const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
        const size_t end = rest_.find(quote);
        if (quote == '\0' || end == std::string_view::npos) failExpecting("a string");
        const std::string_view text = rest_.substr(0, end);
        rest_.remove_prefix(end + 1);
        return text;
    }

    bool accept(std::string_view token) {
        rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
        if (!rest_.starts_with(token)) return false;
        rest_.remove_prefix(token.size());
        return true;
    }

    void expect(std::string_view token) {
        if (!accept(token)) failExpecting(token);
    }

    [[noreturn]] static void failExpecting(std::string_view what) {
        failInput("the .npy header is damaged: expected {}", what);
    }

    std::string_view rest_;
};

/// Where the header's text lies.
ByteRange locateHeader(ByteSource& source) {
    const std::string start(source.peek(0, kMagic.size() + 6));
    if (start.empty()) failInput("not a .npy file: it is empty");
    if (!start.starts_with(kMagic) && !kMagic.starts_with(start)) {
        const std::string_view kind = recognizeForeignFile(source);
        if (!kind.empty()) failInput("not a .npy file but {}", kind);
        failInput("not a .npy file (the name of an ONNX tensor must end in .pb)");
    }
    ByteRange range{kMagic.size() + 6, 0};
    if (start.size() == range.offset) {
        const auto version = static_cast<uint8_t>(start[kMagic.size()]);
        if (version < 1 || version > 3) failUnsupported("it is a .npy file of version {}, expected 1 to 3", version);
        const size_t lengthBytes = version == 1 ? 2 : 4;
        std::memcpy(&range.size, &start[kMagic.size() + 2], lengthBytes);
        range.offset = kMagic.size() + 2 + lengthBytes;
    }
    if (range.size > kMaxHeaderBytes) failInput("the .npy header is damaged: it claims {} bytes", range.size);
    if (range.end() > source.size()) failInput("the file is cut short: it ends in the .npy header");
    return range;
}

Tensor toRowMajor(const Tensor& columnMajor) {
    const Shape& shape = columnMajor.shape();
    Tensor result = TensorStorage::uninitialized(columnMajor.type(), shape);
    const size_t width = sizeOf(result.type());
    Shape strides = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] = totalOf(shape, 0, axis);
    Shape index = filledShape(shape.size(), 0);
    const auto* source = static_cast<const char*>(columnMajor.data());
    auto* target = static_cast<char*>(result.data());
    for (int64_t k = 0, count = shape.total(), position = 0; k < count; ++k) {
        std::memcpy(target + k * width, source + position * width, width);
        for (size_t axis = shape.size(); axis-- > 0; index[axis] = 0) {
            position += strides[axis];
            if (++index[axis] < shape[axis]) break;
            position -= strides[axis] * shape[axis];
        }
    }
    return result;
}

}  // namespace

Tensor readNpy(ByteSource& source) {
    const ByteRange text = locateHeader(source);
    const Header header = HeaderParser(source.peek(text.offset, text.size)).parse();
    const size_t width = sizeOf(header.type);
    const ByteRange data{text.end(), static_cast<size_t>(checkedTotal(*header.shape)) * width};
    if (data.end() != source.size()) {
        failInput("the file is {}: it has {} bytes of data, but {}{} takes {}",
                  data.end() > source.size() ? "cut short" : "too long", source.size() - data.offset, header.type,
                  *header.shape, data.size);
    }

    Tensor tensor = TensorStorage::uninitialized(header.type, *header.shape);
    auto* bytes = static_cast<uint8_t*>(tensor.data());
    source.read(data, bytes);
    if (header.isBigEndian) {
        for (size_t k = 0; k < data.size; k += width) std::reverse(bytes + k, bytes + k + width);
    }
    if (header.type == DataType::Bool) {
        for (size_t k = 0; k < data.size; ++k) bytes[k] = bytes[k] != 0 ? 1 : 0;
    }
    return *header.isColumnMajor ? toRowMajor(tensor) : tensor;
}

std::string npyHeader(const Tensor& tensor) {
    const auto* entry = std::ranges::find(kTypeCodes, tensor.type(), &TypeCode::type);
    if (entry == std::end(kTypeCodes)) failInput("the tensor has no type: it was never given a value");
    const std::string sizes = toString(tensor.shape());
    std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   sizeOf(tensor.type()) == 1 ? '|' : '<', entry->code,
                                   sizes.substr(1, sizes.size() - 2), tensor.shape().size() == 1 ? "," : "");
    // Spaces and a line break pad it, so that the elements are aligned.
    const size_t lead = kMagic.size() + 4;
    text.resize(roundUp(lead + text.size() + 1, kAlignment) - lead, ' ');
    text.back() = '\n';
    const char versionAndLength[] = {1, 0, static_cast<char>(text.size() & 255), static_cast<char>(text.size() >> 8)};
    return std::string(kMagic).append(versionAndLength, sizeof versionAndLength) + text;
}

}  // namespace gyre::engine
