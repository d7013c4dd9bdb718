#include "importer/tensor_reader.hpp"

#include "core/memory.hpp"
#include "core/narrow_types.hpp"
#include "core/types.hpp"

#include <charconv>
#include <cstring>

namespace gyre::engine {
namespace {

using Proto = proto::TensorProto;

Shape readShape(const google::protobuf::RepeatedField<int64_t>& dims) {
    const Shape shape(dims.data(), dims.data() + dims.size());
    try {
        checkedTotal(shape);
    } catch (...) {
        failModel("{}", caughtFault().message);
    }
    return shape;
}

size_t byteSizeOf(DataType type, const Shape& shape) { return static_cast<size_t>(shape.total()) * sizeOf(type); }

Tensor readBytes(ByteSource& source, ByteRange range, DataType type, const Shape& shape) {
    if (range.size != byteSizeOf(type, shape)) {
        failModel("it holds {} bytes, but {}{} takes {}", range.size, type, shape, byteSizeOf(type, shape));
    }
    Tensor tensor = TensorStorage::uninitialized(type, shape);
    source.read(range, tensor.data());
    if (type == DataType::Bool) {
        auto* flags = static_cast<uint8_t*>(tensor.data());
        for (size_t k = 0; k < range.size; ++k) flags[k] = flags[k] != 0 ? 1 : 0;
    }
    return tensor;
}

/// From one of the typed lists, whose entries may be wider than the elements.
template <typename Entry>
Tensor readList(const google::protobuf::RepeatedField<Entry>& list, DataType type, const Shape& shape) {
    if (list.size() != shape.total()) {
        failModel("it holds {} values, but {}{} has {}", list.size(), type, shape, shape.total());
    }
    Tensor tensor = TensorStorage::uninitialized(type, shape);
    const size_t width = sizeOf(type);
    auto* target = static_cast<char*>(tensor.data());
    for (Entry entry : list) {
        if constexpr (std::is_integral_v<Entry>) {
            if (type == DataType::Bool) entry = entry != 0 ? 1 : 0;
            // Writers differ on the sign of narrow values, so either reading of the bits is taken.
            const Entry spill = width < sizeof(Entry) ? entry >> (8 * width - 1) : 0;
            if (std::cmp_less(spill, -1) || spill > 1) failModel("it holds {}, which is no {}", entry, type);
        }
        std::memcpy(target, &entry, width);
        target += width;
    }
    return tensor;
}

size_t parseSize(const proto::StringStringEntryProto& entry) {
    const std::string& text = entry.value();
    size_t size = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
    if (error != std::errc() || end != text.data() + text.size()) {
        failModel("its external data has the {} '{}', expected a number of bytes", entry.key(), text);
    }
    return size;
}

}  // namespace

Tensor TensorReader::read(const Proto& tensor) {
    if (const NarrowType* narrow = findNarrowType(tensor.data_type())) {
        return widen(*narrow, readCodes(tensor), readShape(tensor.dims()));
    }
    const DataType type = dataTypeFromOnnx(tensor.data_type());
    return readAs(tensor, type, readShape(tensor.dims()));
}

Tensor TensorReader::readCodes(const Proto& tensor) {
    const NarrowType& type = *findNarrowType(tensor.data_type());
    const Shape shape = readShape(tensor.dims());
    try {
        if (type.bits == 16) return readAs(tensor, DataType::UInt16, shape);
        return readAs(tensor, DataType::UInt8, {ceilDiv(shape.total() * type.bits, 8)});
    } catch (...) {
        rethrowAt(fmt::format("the codes of {}{}", type.name, shape), Fault::Model);
    }
}

Tensor TensorReader::readAs(const Proto& tensor, DataType type, const Shape& shape) {
    if (tensor.has_segment()) failUnsupported("a tensor stored in segments");
    if (tensor.data_location() == Proto::EXTERNAL) return readExternal(tensor, type, shape);

    if (const auto found = tables_.payloads.find(&tensor); found != tables_.payloads.end()) {
        const auto [field, range] = found->second;
        const DataType stored = field == Proto::kFloatDataFieldNumber ? DataType::Float32 : DataType::Float64;
        if (field != Proto::kRawDataFieldNumber && stored != type) failModel("it is {}, but holds {}", type, stored);
        return readBytes(source_, range, type, shape);
    }
    if (!tensor.raw_data().empty()) {
        ByteSource raw(tensor.raw_data());
        return readBytes(raw, {0, raw.size()}, type, shape);
    }
    switch (type) {
        case DataType::Float32: return readList(tensor.float_data(), type, shape);
        case DataType::Float64: return readList(tensor.double_data(), type, shape);
        case DataType::Int64: return readList(tensor.int64_data(), type, shape);
        case DataType::UInt32:
        case DataType::UInt64: return readList(tensor.uint64_data(), type, shape);
        default: return readList(tensor.int32_data(), type, shape);
    }
}

Tensor TensorReader::readExternal(const Proto& tensor, DataType type, const Shape& shape) {
    std::string location;
    ByteRange range{0, byteSizeOf(type, shape)};
    for (const proto::StringStringEntryProto& entry : tensor.external_data()) {
        if (entry.key() == "location") {
            location = entry.value();
        } else if (entry.key() == "offset") {
            range.offset = parseSize(entry);
        } else if (entry.key() == "length") {
            range.size = parseSize(entry);
        } else if (entry.key() != "checksum" && entry.key() != "basepath") {
            failUnsupported("external data with the unknown key '{}'", entry.key());
        }
    }
    try {
        ByteSource& file = externalFiles_.open(location);
        constexpr size_t kLongestPointer = 1024;
        const bool isShort = range.offset > file.size() || range.size > file.size() - range.offset;
        if (isShort || file.size() <= kLongestPointer) {
            const std::string_view kind = recognizeForeignFile(file);
            if (isShort ? !kind.empty() : kind.starts_with("a Git LFS")) failModel("it is {}", kind);
        }
        if (isShort) {
            failModel("the file is cut short: it has {} bytes, but {} are needed from offset {}", file.size(),
                      range.size, range.offset);
        }
        return readBytes(file, range, type, shape);
    } catch (...) {
        rethrowAt(fmt::format("external data '{}'", location), Fault::Model);
    }
}

Tensor TensorReader::read(const proto::SparseTensorProto& sparse) {
    const Shape shape = readShape(sparse.dims());
    const Tensor values = read(sparse.values());
    const int64_t count = values.total();
    if (count == 0) return {values.type(), shape};
    const Tensor indices = read(sparse.indices());
    const bool areFlat = indices.shape() == Shape{count};
    const Shape bounds = areFlat ? Shape{shape.total()} : shape;
    if (indices.type() != DataType::Int64 || (!areFlat && indices.shape() != Shape{count, std::ssize(shape)})) {
        failModel("its indices are {0}, expected int64[{1}] or int64[{1}, {2}]", toString(indices), count,
                  shape.size());
    }

    Tensor dense(values.type(), shape);
    const size_t width = sizeOf(values.type());
    const int64_t* index = indices.data<int64_t>();
    for (int64_t k = 0; k < count; ++k) {
        int64_t position = 0;
        for (const int64_t bound : bounds) {
            if (*index < 0 || *index >= bound)
                failModel("its index {} is out of range for the shape {}", *index, shape);
            position = position * bound + *index++;
        }
        std::memcpy(static_cast<char*>(dense.data()) + position * width,
                    static_cast<const char*>(values.data()) + k * width, width);
    }
    return dense;
}

}  // namespace gyre::engine
