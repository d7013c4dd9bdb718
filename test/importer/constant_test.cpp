// Every way in which a file stores a tensor.

#include <gyre/net.hpp>

#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"
#include "support/wire.hpp"

namespace gyre::test {
namespace {

using enum DataType;

enum TensorField { FloatData = 4, Int32Data = 5, Int64Data = 7, RawData = 9, DoubleData = 10, UInt64Data = 11 };

Tensor loadGraphField(int number, const std::string& message) {
    ModelBuilder model;
    model.appendToGraph(wire::bytes(number, message));
    model.output("w");
    return model.run({})[0];
}

Tensor loadStored(DataType type, const Shape& shape, const std::string& fields) {
    return loadGraphField(5, wire::tensorHeader(type, shape, "w") + fields);
}

std::string packed(int field, const Ints& values) {
    std::string content;
    for (const int64_t value : values) content += wire::varint(value);
    return wire::bytes(field, content);
}

std::string sparseTensor(const Tensor& values, const Tensor& indices, const Shape& shape) {
    std::string message = wire::bytes(1, wire::tensor(values, "w")) + wire::bytes(2, wire::tensor(indices));
    for (const int64_t size : shape) message += wire::integer(3, size);
    return message;
}

Tensor loadSparse(const Tensor& values, const Tensor& indices) {
    return loadGraphField(15, sparseTensor(values, indices, {2, 3}));
}

Tensor loadConstant(const Attributes& attributes) {
    ModelBuilder model;
    model.output(model.node("Constant", {}, attributes));
    return model.run({})[0];
}

}  // namespace

TEST_CASE("Raw data of every type and rank is read", "[importer]") {
    const DataType type =
        GENERATE(Float16, Float32, Float64, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Bool);
    for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{2, 3}}) {
        const Tensor value = randomTensor(shape, type, -100, 100);
        CHECK_THAT(loadStored(type, shape, wire::bytes(RawData, wire::rawData(value))), IsEqualTo(value));
    }
}

TEST_CASE("Typed lists are read, packed, unpacked or in pieces", "[importer]") {
    const Tensor three = floats({3}, {1.5, -2, 3});
    const std::string bytes = wire::rawData(three);
    CHECK_THAT(loadStored(Float32, {3}, wire::bytes(FloatData, bytes)), IsEqualTo(three));
    CHECK_THAT(loadStored(Float32, {3}, wire::real(FloatData, 1.5) + wire::bytes(FloatData, bytes.substr(4))),
               IsEqualTo(three));
    CHECK_THAT(loadStored(Float32, {}, wire::real(FloatData, 7)), IsEqualTo(scalar(7.f)));
    CHECK_THAT(loadStored(Float32, {3}, wire::bytes(RawData, "") + wire::bytes(FloatData, bytes)), IsEqualTo(three));
    const Tensor doubles = three.convertedTo(Float64);
    CHECK_THAT(loadStored(Float64, {3}, wire::bytes(DoubleData, wire::rawData(doubles))), IsEqualTo(doubles));

    for (const DataType type : {Int8, Int16, Int32}) {
        CHECK_THAT(loadStored(type, {2}, packed(Int32Data, {-128, 127})),
                   IsEqualTo(ints({-128, 127}).convertedTo(type)));
    }
    for (const DataType type : {UInt8, UInt16, Bool}) {
        CHECK_THAT(loadStored(type, {2}, packed(Int32Data, {0, 255})), IsEqualTo(ints({0, 255}).convertedTo(type)));
    }
    CHECK_THAT(loadStored(Float16, {3}, packed(Int32Data, {0x3e00, 0xc000, 0x4200})),
               IsEqualTo(three.convertedTo(Float16)));
    CHECK_THAT(loadStored(Int64, {2}, packed(Int64Data, {INT64_MIN, INT64_MAX})),
               IsEqualTo(ints({INT64_MIN, INT64_MAX})));
    CHECK_THAT(loadStored(UInt32, {}, packed(UInt64Data, {UINT32_MAX})), IsEqualTo(scalar(UINT32_MAX)));
    CHECK_THAT(loadStored(UInt64, {}, packed(UInt64Data, {-1})), IsEqualTo(scalar(UINT64_MAX)));
}

TEST_CASE("Any byte but 0 is true", "[importer]") {
    CHECK_THAT(loadStored(Bool, {3}, wire::bytes(RawData, std::string("\0\2\xff", 3))),
               IsEqualTo(ints({0, 1, 1}).convertedTo(Bool)));
}

TEST_CASE("A tensor that contradicts its header is refused before it is allocated", "[importer]") {
    const std::string eightBytes = wire::bytes(RawData, std::string(8, '\0'));
    CHECK_REFUSED(loadStored(Float32, {3}, eightBytes), ModelError, "initializer 'w'", "8 bytes", "takes 12");
    CHECK_REFUSED(loadStored(Float32, {1}, eightBytes), ModelError, "8 bytes", "takes 4");
    CHECK_REFUSED(loadStored(Float32, {int64_t{1} << 40}, eightBytes), ModelError, "8 bytes");
    CHECK_REFUSED(loadStored(Float32, {-1, -2}, eightBytes), ModelError, "negative");
    CHECK_REFUSED(loadStored(Float32, {4, (int64_t{1} << 62) + 3}, eightBytes), ModelError, "too large");
    CHECK_REFUSED(loadStored(Int64, {3}, packed(Int64Data, {1, 2})), ModelError, "2 values", "has 3");
    CHECK_REFUSED(loadStored(Int32, {2}, wire::bytes(FloatData, std::string(8, '\0'))), ModelError, "holds float32");
    CHECK_REFUSED(loadStored(UInt8, {1}, packed(Int32Data, {256})), ModelError, "256", "uint8");
    CHECK_REFUSED(loadStored(Undefined, {2}, eightBytes), ModelError, "undefined");
    CHECK_REFUSED(loadStored(DataType{14}, {1}, eightBytes), UnsupportedError, "complex64", "'w'");
    CHECK_REFUSED(loadStored(DataType{22}, {3, 6}, eightBytes), ModelError, "'w'", "int4[3, 6]", "8 bytes", "takes 9");
}

TEST_CASE("Sparse initializers become dense", "[importer]") {
    const Tensor values = floats({2}, {5, 7});
    const Tensor dense = floats({2, 3}, {0, 5, 0, 0, 0, 7});
    CHECK_THAT(loadSparse(values, ints({1, 5})), IsEqualTo(dense));
    CHECK_THAT(loadSparse(values, ints({0, 1, 1, 2}).reshaped({2, 2})), IsEqualTo(dense));
    CHECK_THAT(loadSparse(floats({0}, {}), ints({})), IsEqualTo(Tensor(Float32, {2, 3})));
    CHECK_REFUSED(loadSparse(values, ints({1, 6})), ModelError, "index 6", "out of range");
    CHECK_REFUSED(loadSparse(values, ints({0, 3, 1, 0}).reshaped({2, 2})), ModelError, "index 3");
    CHECK_REFUSED(loadSparse(values, ints({1, 2, 3})), ModelError, "indices are int64[3]");
}

TEST_CASE("Every form of Constant is read", "[importer]") {
    CHECK_THAT(loadConstant({{"value", counting({2, 2}, Int16)}}), IsEqualTo(counting({2, 2}, Int16)));
    CHECK_THAT(loadConstant({{"value_float", 2.5}}), IsEqualTo(scalar(2.5f)));
    CHECK_THAT(loadConstant({{"value_int", -3}}), IsEqualTo(scalar(int64_t{-3})));
    CHECK_THAT(loadConstant({{"value_floats", Floats{1, 2}}}), IsEqualTo(floats({2}, {1, 2})));
    CHECK_THAT(loadConstant({{"value_ints", Ints{}}}), IsEqualTo(ints({})));

    const std::string sparse = wire::bytes(1, "sparse_value") + wire::integer(20, 11) +
                               wire::bytes(22, sparseTensor(ints({4}), ints({1}), {3}));
    CHECK_THAT(loadGraphField(1, wire::bytes(2, "w") + wire::bytes(4, "Constant") + wire::bytes(5, sparse)),
               IsEqualTo(ints({0, 4, 0})));

    CHECK_REFUSED(loadConstant({{"value_string", "text"}}), UnsupportedError, "Constant", "string");
    CHECK_REFUSED(loadConstant({{"valeur", 1}}), UnsupportedError, "'valeur'");
    CHECK_REFUSED(loadConstant({{"value_int", 1.5}}), ModelError, "is a float, expected an integer");
    CHECK_REFUSED(loadConstant({}), ModelError, "0 attributes");
    CHECK_REFUSED(loadConstant({{"value_int", 1}, {"value_float", 1.0}}), ModelError, "2 attributes");
}

}  // namespace gyre::test
