#include <gyre/tensor_io.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"
#include "support/wire.hpp"

#include <filesystem>

namespace gyre::test {
namespace {

using enum DataType;

constexpr DataType kTypes[] = {Float16, Float32, Float64, Int8,   Int16,  Int32,
                               Int64,   UInt8,   UInt16,  UInt32, UInt64, Bool};

std::string npyFile(const std::string& header, const std::string& data, char version = 1) {
    std::string length(version == 1 ? 2 : 4, '\0');
    length[0] = static_cast<char>(header.size());
    return std::string("\x93NUMPY") + version + '\0' + length + header + data;
}

std::string headerOf(const std::string& type, const std::string& shape, const std::string& order = "False") {
    return "{'descr': '" + type + "', 'fortran_order': " + order + ", 'shape': " + shape + ", }\n";
}

Tensor readBytes(const std::string& bytes, const std::string& name = "t.npy") {
    const ScratchFolder folder;
    writeFile(folder / name, bytes);
    return readTensor(folder / name);
}

}  // namespace

TEST_CASE("A tensor of any type and rank survives a .npy file", "[tensor_io]") {
    const ScratchFolder folder;
    for (const DataType type : kTypes) {
        for (const Shape& shape : {Shape{}, Shape{5}, Shape{2, 0}, Shape{3, 70, 50}}) {
            const Tensor tensor = randomTensor(shape, type, -100, 100);
            writeTensor(folder / "t.npy", tensor);
            CHECK_THAT(readTensor(folder / "t.npy"), IsEqualTo(tensor));
        }
    }
}

TEST_CASE("A written .npy file has NumPy's header and alignment", "[tensor_io]") {
    const ScratchFolder folder;
    writeTensor(folder / "t.npy", ints({1, 2}));
    std::string header = "{'descr': '<i8', 'fortran_order': False, 'shape': (2,), }";
    header.resize(117, ' ');
    CHECK(readFile(folder / "t.npy") == npyFile(header + "\n", wire::rawData(ints({1, 2}))));
}

TEST_CASE(".npy files of any version, order and endianness are read", "[tensor_io]") {
    const Tensor expected = counting({2, 3, 2}, Int16);
    for (const char version : {1, 2, 3}) {
        CHECK_THAT(readBytes(npyFile(headerOf("<i2", "(2, 3, 2)"), wire::rawData(expected), version)),
                   IsEqualTo(expected));
    }
    CHECK_THAT(
        readBytes(npyFile("{\"shape\":(2L,3L,2L),\"fortran_order\":False,\"descr\":\"=i2\"}", wire::rawData(expected))),
        IsEqualTo(expected));

    std::string bigEndianColumns;
    for (const char value : {0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11}) bigEndianColumns += {'\0', value};
    CHECK_THAT(readBytes(npyFile(headerOf(">i2", "(2, 3, 2)", "True"), bigEndianColumns)), IsEqualTo(expected));
    CHECK_THAT(readBytes(npyFile(headerOf("|b1", "()", "True"), "\x05")), IsEqualTo(scalar(true)));
}

TEST_CASE("A wrong tensor file is refused with its path and its fault", "[tensor_io]") {
    const std::string whole = npyFile(headerOf("<f4", "(2,)"), std::string(8, '\0'));
    for (size_t size = 1; size < whole.size(); ++size) {
        CHECK_REFUSED(readBytes(whole.substr(0, size)), InputError, "t.npy", "cut short");
    }
    CHECK_REFUSED(readTensor("absent.npy"), InputError, "absent.npy", "No such file");
    CHECK_REFUSED(readBytes(""), InputError, "empty");
    CHECK_REFUSED(readBytes(whole + "x"), InputError, "too long");
    CHECK_REFUSED(readBytes("PK\x03\x04...."), InputError, ".npz");
    CHECK_REFUSED(readBytes("\x89PNG\r\n"), InputError, "PNG image");
    CHECK_REFUSED(readBytes(npyFile(headerOf("<f4", "(2,)"), "", 4)), UnsupportedError, "version 4");
    CHECK_REFUSED(readBytes(npyFile(headerOf("|O", "(2,)"), "")), UnsupportedError, "Python objects");
    CHECK_REFUSED(readBytes(npyFile(headerOf("<c8", "(2,)"), "")), UnsupportedError, "'<c8'");
    CHECK_REFUSED(readBytes(npyFile("{'descr': [('a', '<f4')]}", "")), UnsupportedError, "records");
    CHECK_REFUSED(readBytes(npyFile(headerOf("<f4", "(-2,)"), "")), InputError, "negative");
    CHECK_REFUSED(readBytes(npyFile(headerOf("<f4", "(1000000, 1000000)"), "")), InputError, "cut short");
    CHECK_REFUSED(readBytes(npyFile(headerOf("<f4", "(99999999999999999999,)"), "")), InputError, "damaged");
    CHECK_REFUSED(readBytes(npyFile(headerOf("<f4", "(1,1,1,1,1,1,1,1,1,1,1,1,1)"), "")), UnsupportedError, "rank 13");
    CHECK_REFUSED(readBytes(npyFile("{'descr': '<f4'}", "")), InputError, "lacks");
}

TEST_CASE("A .pb file is read as an ONNX tensor", "[tensor_io]") {
    const Tensor tensor = randomTensor({2, 3});
    const std::string bytes = wire::tensor(tensor, "x");
    CHECK_THAT(readBytes(bytes, "t.pb"), IsEqualTo(tensor));
    CHECK_REFUSED(readBytes(bytes.substr(0, bytes.size() - 1), "t.pb"), InputError, "t.pb", "cut short");
    CHECK_REFUSED(readBytes(bytes, "t.bin"), InputError, "must end in .pb");
    CHECK_REFUSED(readBytes(npyFile(headerOf("<f4", "(0,)"), ""), "t.pb"), InputError, "NumPy array");
}

TEST_CASE("A failed write leaves nothing behind", "[tensor_io]") {
    const ScratchFolder folder;
    CHECK_REFUSED(writeTensor(folder / "absent/t.npy", ints({1})), ResourceError, "absent/t.npy", "No such file");
    CHECK_REFUSED(writeTensor(folder / ".", ints({1})), ResourceError, "directory");
    CHECK_REFUSED(writeTensor(folder / "t.npy", Tensor()), InputError, "no type");
    CHECK(std::filesystem::is_empty(folder / "."));
}

TEST_CASE("A continuous Mat is shared and kept alive, and any other is copied", "[tensor_io][mat]") {
    cv::Mat mat = cv::Mat_<float>({2, 3}, {0, 1, 2, 3, 4, 5});
    const Tensor shared = toTensor(mat);
    CHECK(shared.data() == mat.data);
    CHECK_THAT(toTensor(mat.colRange(1, 3)), IsEqualTo(floats({2, 2}, {1, 2, 4, 5})));
    CHECK_THAT(toTensor(mat.reshape(3)), IsEqualTo(counting({2, 1, 3})));
    mat.release();
    CHECK_THAT(shared, IsEqualTo(counting({2, 3})));
    CHECK(toTensor(cv::Mat()).type() == Undefined);
    CHECK(toTensor(cv::Mat(0, 4, CV_32F)).shape() == Shape{0, 4});
}

TEST_CASE("A Mat keeps a tensor's elements alive for as long as any part of it lives", "[tensor_io][mat]") {
    auto elements = std::make_shared<std::vector<float>>(6, 7.f);
    const std::weak_ptr<void> watcher = elements;
    cv::Mat mat = toMat(Tensor::wrap(Float32, {2, 3}, elements->data(), elements));
    CHECK(mat.ptr<float>() == elements->data());
    elements.reset();
    cv::Mat row = mat.row(1);
    mat.release();
    CHECK(!watcher.expired());
    CHECK(cv::sum(row)[0] == 21);
    row.create(5, 5, CV_8U);
    CHECK(watcher.expired());
}

TEST_CASE("Every type and rank reaches a Mat with its values", "[tensor_io][mat]") {
    for (const DataType type : kTypes) {
        const Tensor tensor = randomTensor({2, 3, 4}, type, -100, 100);
        CHECK_THAT(toTensor(toMat(tensor)).convertedTo(type), IsEqualTo(tensor));
    }
    CHECK(toMat(Tensor()).empty());
    CHECK(toTensor(toMat(Tensor(Float32, {2, 0, 3}))).shape() == Shape{2, 0, 3});
    const Tensor huge = ints({int64_t{1} << 31});
#if CV_VERSION_MAJOR >= 5
    CHECK_THAT(toTensor(toMat(huge)), IsEqualTo(huge));
    CHECK_THAT(toTensor(toMat(scalar(2.f))), IsEqualTo(scalar(2.f)));
#else
    CHECK_REFUSED(toMat(huge), UnsupportedError, "2147483648", "gyre::Tensor");
    CHECK(toMat(scalar(2.f)).size() == cv::Size(1, 1));
    CHECK(toMat(ints({1, 2, 3})).size() == cv::Size(1, 3));
    CHECK(toMat(scalar(true)).type() == CV_8U);
#endif
}

}  // namespace gyre::test
