// Files as users have them: other formats, cut downloads and external data.

#include <gyre/net.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"
#include "support/wire.hpp"

#include <sys/stat.h>
#include <unistd.h>

namespace gyre::test {
namespace {

using namespace std::string_literals;

const std::string kLfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d4d\nsize 102400\n";

Tensor weight() { return counting({2, 3}); }

/// A model whose only output is a weight with these entries of external data.
std::string externalModel(const std::map<std::string, std::string>& entries) {
    std::string tensor = wire::tensorHeader(DataType::Float32, {2, 3}, "w") + wire::integer(14, 1);
    for (const auto& [key, value] : entries) tensor += wire::bytes(13, wire::bytes(1, key) + wire::bytes(2, value));
    ModelBuilder model;
    model.appendToGraph(wire::bytes(5, tensor));
    model.output("w");
    return model.bytes();
}

Tensor loadAndRun(const std::string& path) {
    Net net = readNetFromONNX(path);
    return run(net, {})[0];
}

}  // namespace

TEST_CASE("A file that is no model is named for what it is, with its path", "[importer]") {
    const auto [bytes, phrase] = GENERATE(table<std::string, std::string>({
        {"", "empty"},
        {kLfsPointer, "git lfs pull"},
        {"\n\n<!DOCTYPE html>\n<html><body>Sign in</body></html>\n", "HTML page"},
        {"\xef\xbb\xbf<HTML>", "HTML page"},
        {"PK\x03\x04\0\0archive/data.pkl"s, "PyTorch checkpoint"},
        {"\x80\x02\x8a\nl", "pickle"},
        {"\x89HDF\r\n\x1a\n\0\0"s, "Keras"},
        {"\x1c\0\0\0TFL3\x14\0"s, "TensorFlow Lite"},
        {"\x50\0\0\0\0\0\0\0{\"weight\":"s, "safetensors"},
        {"{\"error\": \"not found\"}", "JSON"},
        {"Entry not found", "not a valid ONNX model"},
    }));
    const ScratchFolder folder;
    const std::string path = folder / "net.onnx";
    writeFile(path, bytes);
    const std::string expected = phrase;
    CHECK_REFUSED(readNetFromONNX(path), ModelError, path, expected);
}

TEST_CASE("A path that is no regular file is refused without waiting", "[importer]") {
    const ScratchFolder folder;
    CHECK_REFUSED(readNetFromONNX(folder / "absent.onnx"), ModelError, "absent.onnx", "No such file");
    CHECK_REFUSED(readNetFromONNX(folder / "."), ModelError, "is a folder");
    REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
    CHECK_REFUSED(readNetFromONNX(folder / "pipe"), ModelError, "not a regular file");
}

TEST_CASE("A download that is cut at any byte says so", "[importer]") {
    ModelBuilder model;
    model.output(model.node("Add", {model.input("x"), model.constant(weight())}));
    const std::string whole =
        wire::integer(1, 8) + wire::bytes(7, model.graphBytes()) + wire::bytes(8, wire::opset("", 17));
    CHECK_NOTHROW(readNetFromONNX(whole.data(), whole.size()));
    for (size_t size = 1; size < whole.size(); ++size) {
        CAPTURE(size);
        CHECK_REFUSED(readNetFromONNX(whole.data(), size), ModelError, "cut short");
    }
}

TEST_CASE("A loaded model needs its file no longer", "[importer]") {
    // The sizes straddle the window through which the file is read.
    const int64_t count = GENERATE(1, 4090, 4096, 700'000);
    const Tensor first = randomTensor({count});
    const Tensor second = randomTensor({count});
    ModelBuilder model;
    model.output(model.constant(first));
    model.output(model.node("Constant", {}, {{"value", second}}));
    const ScratchFolder folder;
    writeFile(folder / "net.onnx", model.bytes());
    Net net = readNetFromONNX(folder / "net.onnx");
    writeFile(folder / "net.onnx", "gone");
    const std::vector<Tensor> outputs = run(net, {});
    CHECK_THAT(outputs[0], IsEqualTo(first));
    CHECK_THAT(outputs[1], IsEqualTo(second));
}

TEST_CASE("External data is read from beside the model", "[importer][external]") {
    const ScratchFolder folder;
    const std::string path = folder / "net/model.onnx";
    writeFile(folder / "net/data/w.bin", "header" + wire::rawData(weight()) + "more");

    SECTION("at an offset, with or without a length") {
        writeFile(path, externalModel({{"location", "data/w.bin"}, {"offset", "6"}, {"length", "24"}}));
        CHECK_THAT(loadAndRun(path), IsEqualTo(weight()));
        writeFile(path, externalModel({{"location", "./data/w.bin"}, {"offset", "6"}, {"checksum", "00"}}));
        CHECK_THAT(loadAndRun(path), IsEqualTo(weight()));
    }
    SECTION("through a link that stays inside") {
        REQUIRE(symlink("data/w.bin", (folder / "net/link.bin").c_str()) == 0);
        writeFile(path, externalModel({{"location", "link.bin"}, {"offset", "6"}}));
        CHECK_THAT(loadAndRun(path), IsEqualTo(weight()));
    }
    SECTION("in a download cache, where both files are links into one folder") {
        writeFile(folder / "blobs/1", externalModel({{"location", "w.bin"}}));
        writeFile(folder / "blobs/2", wire::rawData(weight()));
        REQUIRE(symlink("../blobs/1", path.c_str()) == 0);
        REQUIRE(symlink("../blobs/2", (folder / "net/w.bin").c_str()) == 0);
        CHECK_THAT(loadAndRun(path), IsEqualTo(weight()));
    }
}

TEST_CASE("External data that is missing, short or outside the model's folder is refused", "[importer][external]") {
    const ScratchFolder folder;
    const auto load = [&](const std::map<std::string, std::string>& entries) {
        writeFile(folder / "net/model.onnx", externalModel(entries));
        return readNetFromONNX(folder / "net/model.onnx");
    };
    writeFile(folder / "net-private/w.bin", wire::rawData(weight()));
    writeFile(folder / "net/w.bin", wire::rawData(weight()));
    writeFile(folder / "net/pointer.bin", kLfsPointer);
    REQUIRE(symlink("../net-private/w.bin", (folder / "net/file-link").c_str()) == 0);
    REQUIRE(symlink("../net-private", (folder / "net/folder-link").c_str()) == 0);

    CHECK_REFUSED(load({{"location", "../net-private/w.bin"}}), ModelError, "inside the model's folder");
    CHECK_REFUSED(load({{"location", folder / "net-private/w.bin"}}), ModelError, "inside the model's folder");
    CHECK_REFUSED(load({{"location", "file-link"}}), ModelError, "outside the model's folder");
    CHECK_REFUSED(load({{"location", "folder-link/w.bin"}}), ModelError, "outside the model's folder");
    CHECK_REFUSED(load({{"location", "w.bin\0x"s}}), ModelError, "external data");
    CHECK_REFUSED(load({}), ModelError, "not the name of a file");
    CHECK_REFUSED(load({{"location", "absent.bin"}}), ModelError, "initializer 'w'", "absent.bin", "No such file");
    CHECK_REFUSED(load({{"location", "pointer.bin"}}), ModelError, "Git LFS");
    CHECK_REFUSED(load({{"location", "w.bin"}, {"offset", "4"}}), ModelError, "cut short", "24 bytes");
    CHECK_REFUSED(load({{"location", "w.bin"}, {"offset", "18446744073709551615"}}), ModelError, "cut short");
    CHECK_REFUSED(load({{"location", "w.bin"}, {"offset", "-4"}}), ModelError, "offset '-4'");
    CHECK_REFUSED(load({{"location", "w.bin"}, {"length", "20"}}), ModelError, "20 bytes", "takes 24");
    CHECK_REFUSED(load({{"location", "w.bin"}, {"codec", "zstd"}}), UnsupportedError, "'codec'");

    const std::string bytes = externalModel({{"location", "w.bin"}});
    CHECK_REFUSED(readNetFromONNX(bytes.data(), bytes.size()), ModelError, "loaded from a file");
}

}  // namespace gyre::test
