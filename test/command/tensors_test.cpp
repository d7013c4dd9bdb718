// Inputs and outputs other than pictures, video and sound.

#include "command/command_folder.hpp"

#include <nlohmann/json.hpp>

namespace gyre::test {
namespace {

std::uint32_t crc32(const std::string& bytes) {
    std::uint32_t crc = ~0U;
    for (const unsigned char byte : bytes) {
        crc ^= byte;
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0xEDB88320 : 0);
    }
    return ~crc;
}

/// A zip archive of small files, each of them one literal block of Deflate.
std::string zip(const std::map<std::string, std::string>& files) {
    std::string entries;
    std::string directory;
    for (const auto& [name, bytes] : files) {
        const std::string packed = "\x01" + littleEndian(bytes.size(), 2) + littleEndian(~bytes.size(), 2) + bytes;
        const std::string header = littleEndian(20, 4) + littleEndian(8, 6) + littleEndian(crc32(bytes), 4) +
                                   littleEndian(packed.size(), 4) + littleEndian(bytes.size(), 4) +
                                   littleEndian(name.size(), 4);
        directory += "PK\x01\x02" + littleEndian(20, 2) + header + std::string(10, '\0') +
                     littleEndian(entries.size(), 4) + name;
        entries += "PK\x03\x04" + header + name + packed;
    }
    return entries + directory + "PK\x05\x06" + littleEndian(0, 4) + littleEndian(files.size(), 2) +
           littleEndian(files.size(), 2) + littleEndian(directory.size(), 4) + littleEndian(entries.size(), 6);
}

/// With add.onnx, whose outputs are a + b and its int64 input n.
class AddFolder : public CommandFolder {
public:
    AddFolder() {
        ModelBuilder model;
        model.input("a", DataType::Float32, Shape{-1, -1});
        model.input("b", DataType::Float32, Shape{2});
        model.input("n", DataType::Int64, Shape{});
        model.namedNode("", "Add", {"a", "b"}, {"net/sum:é"});
        model.output("net/sum:é");
        model.output("n");
        writeFile(*this / "add.onnx", model.bytes());
        writeTensor(*this / "a.npy", a);
        writeFile(*this / "both.npz", zip({{"a.npy", encodeNpy(a)}, {"b.npy", encodeNpy(floats({2}, {10, 20}))}}));
    }

    const Tensor a = floats({1, 2}, {1, 2});
};

}  // namespace

TEST_CASE("An input may come from an archive, a pipe or the command line, and may lack its name", "[command]") {
    const AddFolder folder;
    writeFile(folder / "one.npz", zip({{"arr_0.npy", encodeNpy(folder.a)}}));
    writeTensor(folder / "7", folder.a);
    const std::pair<std::string, std::string> kWays[] = {
        {"--input both.npz", ""},
        {"--input a=both.npz --input b=both.npz", ""},
        {"--input one.npz --input b=10,20", ""},
        {"--input a.npy --input 'b=10, 2e1'", ""},
        {"--input a=1,2 --input 10,20", ""},
        {"--input a=7 --input b=10,20", ""},
        {"--input - --input b=10,20", "cat a.npy |"},
        {"--input a=/dev/stdin --input b=10,20", "cat a.npy |"},
        {"--input -", "cat both.npz |"},
    };
    for (const auto& [inputs, before] : kWays) {
        CAPTURE(inputs);
        CHECK_THAT(folder.output("run add.onnx --input n=3 " + inputs, 0, before), IsEqualTo(floats({1, 2}, {11, 22})));
    }
    const std::string filled = "run add.onnx --input a=0.5 --shape a=2x2 --input b=-1 --input n=9007199254740993";
    CHECK_THAT(folder.output(filled), IsEqualTo(floats({2, 2}, {-0.5, -0.5, -0.5, -0.5})));
    CHECK(mentions(folder.print(filled), "\n  9007199254740993\n"));
}

TEST_CASE("An input that can't be read or placed is refused with the cause", "[command]") {
    const AddFolder folder;
    const std::string archive = readFile(folder / "both.npz");
    std::string damaged = archive;
    damaged[damaged.find("PK\x03\x04", 1) - 1] ^= 1;
    writeFile(folder / "damaged.npz", damaged);
    writeFile(folder / "cut.npz", archive.substr(0, archive.size() - 30));
    writeFile(folder / "model.pt", zip({{"data.pkl", "pickle"}}));
    writeFile(folder / "extra.npz", zip({{"a.npy", encodeNpy(folder.a)}, {"c.npy", "text"}}));
    const std::tuple<std::string, int, std::string> kRefusals[] = {
        {"--input a.npy", 1, "NAME=FILE; the inputs without a value: 'a', 'b', 'n'"},
        {"--input both.npz --input a=a.npy", 1, "'a' is given twice"},
        {"--input n=both.npz", 1, "both.npz: has no array 'n'; its arrays: 'a', 'b'"},
        {"--input extra.npz", 1, "the array 'c' is none of the model's inputs"},
        {"--input damaged.npz", 1, "damaged.npz: the array 'a' is damaged"},
        {"--input cut.npz", 1, "cut.npz: the archive is damaged or cut short"},
        {"--input model.pt", 1, "holds no .npy file"},
        {"--input a=.", 1, "a folder"},
        {"--input a=/dev/zero", 1, "a device"},
        {"--input n=0.5", 1, "'n' is int64, which can't hold 0.5"},
        {"--input b=1e39", 1, "'b' is float32, which can't hold 1e39"},
        {"--input b=1,2,3", 1, "3 numbers don't fill"},
        {"--input a=a.npy --shape a=2x2", 1, "a.npy gives it [1, 2]"},
        {"--shape b=3", 1, "but it is float32[2]"},
        {"--shape c=3", 1, "no input 'c'"},
        {"--input a=0 --shape a=1000000x1000000x", 2, "1x576"},
        {"--input both.npz --input n=1 --rgb", 1, "no input is one"},
        {"--input both.npz --input n=1 --rate 8000", 1, "no input is a sound"},
    };
    for (const auto& [inputs, status, phrase] : kRefusals)
        folder.checkRefuses("run add.onnx " + inputs, status, phrase);
    folder.checkRefuses("run add.onnx --input a=-", 1, "the standard input: it is empty", "true |");
    folder.checkRefuses("run add.onnx --input a=-", 1, "the standard input: the file is cut", "head -c 130 a.npy |");
}

TEST_CASE("--output writes an archive by name, whole or not at all", "[command]") {
    const AddFolder folder;
    const std::string run = "run add.onnx --input both.npz --input n=3 ";
    CHECK(folder.print(run + "--output out.npz").empty());
    const std::string archive = readFile(folder / "out.npz");
    CHECK(mentions(archive, "net/sum:é.npy" + encodeNpy(floats({1, 2}, {11, 22}))));
    CHECK(mentions(archive, "n.npy" + encodeNpy(scalar(int64_t{3}))));
    CHECK(mentions(folder.print("check add.onnx --input both.npz --input n=3 --expect out.npz"), "agrees   net/sum:é"));

    folder.checkRefuses("run add.onnx --input a=1 --shape a=4096x2 --input b=1 --input n=3 --output out.npz", 1,
                        "out.npz: cannot write the file: File too large", "ulimit -f 4 &&");
    CHECK(readFile(folder / "out.npz") == archive);
    CHECK(!mentions(runCommand("ls -A '" + folder / "'").out, ".gyre"));
    folder.checkRefuses(run + "--output both.npz", 1, "is also an input");
    folder.checkRefuses(run + "--output absent/out.npz", 1, "absent/out.npz: cannot write");
    folder.checkRefuses(run + "--output out.npy", 2, ".npz");
    folder.checkRefuses(run + "--output out.npz --output-dir out", 2, "excludes");
}

TEST_CASE("Without a place to write them, outputs are summarised", "[command]") {
    const CommandFolder folder;
    folder.writeEcho({-1});
    CHECK(folder.print("run echo.onnx --input 1,nan,-2,inf,4") ==
          "y: float32[5], min -2, max 4, mean 1, 1 NaN, 1 infinite\n  1 nan -2 inf 4\n");
    writeTensor(folder / "long.npy", counting({40001}));
    CHECK(folder.print("run echo.onnx --input long.npy") == "y: float32[40001], min 0, max 40000, mean 20000\n");
    writeTensor(folder / "none.npy", counting({0}));
    CHECK(folder.print("run echo.onnx --input none.npy") == "y: float32[0]\n");

    folder.writeSums();
    writeTensor(folder / "x.npy", counting({1, 1, 100}));
    CHECK(folder.print("stream sums.onnx --sequence x.npy --chunk 7") == folder.print("run sums.onnx --input x.npy"));
    writeTensor(folder / "x.npy", counting({100, 1, 1, 1}));
    CHECK(folder.print("stream sums.onnx --frames x.npy") == "y: float32[100, 1, 1, 1], min 0, max 294, mean 145.54\n");
}

TEST_CASE("--top ranks each row, and labels stay text in JSON", "[command]") {
    const CommandFolder folder;
    folder.writeEcho({-1, 4, 1});
    writeTensor(folder / "x.npy", floats({2, 4, 1}, {1, 3, NAN, 3, 8, 5, 6, 7}));
    writeFile(folder / "labels.txt", "007\ntrue\n\"c\"\n1e3\n");
    const std::string rows = folder.print("run echo.onnx --input x.npy --top 2");
    CHECK(
        rows.ends_with("\n  [0]           3      1\n  [0]           3      3\n"
                       "  [1]           8      0\n  [1]           7      3\n"));
    const auto json =
        nlohmann::json::parse(folder.print("run echo.onnx --input x.npy --top 9 --labels labels.txt --json"));
    const auto& top = json["outputs"][0]["top"];
    CHECK(top[0][3].dump() == R"({"class":2,"label":"\"c\"","score":null})");
    CHECK(top[1][0].dump() == R"({"class":0,"label":"007","score":8.0})");

    writeTensor(folder / "x.npy", floats({2, 1, 4, 1}, {1, 3, 0, 2, 8, 5, 6, 7}));
    CHECK(folder.print("stream echo.onnx --independent --frames x.npy --top 1 --labels labels.txt")
              .ends_with("\n  [0, 0]           3      1  true\n  [1, 0]           8      0  007\n"));
}

TEST_CASE("A file of labels gives the same result however it was saved", "[command]") {
    const CommandFolder folder;
    folder.writeEcho({3});
    const auto utf16 = [](bool isBigEndian) {
        std::string bytes;
        for (const char16_t unit : std::u16string(u"\uFEFFcat\r\ncafé au lait\r\n猫\r\n")) {
            const std::string pair = littleEndian(unit, 2);
            bytes += isBigEndian ? std::string(pair.rbegin(), pair.rend()) : pair;
        }
        return bytes;
    };
    const std::string run = "run echo.onnx --input 3,2,1 --top 3 --labels labels.txt";
    for (const std::string& saved : std::vector<std::string>{
             "cat\ncafé au lait\n猫\n", "cat\ncafé au lait\n猫", "cat\r\ncafé au lait\r\n猫\r\n\r\n",
             "cat\rcafé au lait\r猫\r", "\uFEFFcat\ncafé au lait\n猫\n\n", "cat \n café au lait\t\n猫\n \n",
             utf16(false), utf16(true)}) {
        writeFile(folder / "labels.txt", saved);
        CHECK(folder.print(run).ends_with("0  cat\n           2      1  café au lait\n           1      2  猫\n"));
    }
    const std::pair<std::string, std::string> kRefusals[] = {
        {"cat\ndog\n", "has 2 labels, one on each line, and no output has that many classes: 'y' has 3"},
        {"cat\ncaf\xE9\ndog\n", "line 2 is not UTF-8"},
        {"\n \n", "has no labels"}};
    for (const auto& [saved, phrase] : kRefusals) {
        writeFile(folder / "labels.txt", saved);
        folder.checkRefuses(run + " --output-dir out", 1, phrase);
        CHECK(!std::filesystem::exists(folder / "out"));
    }
}

}  // namespace gyre::test
