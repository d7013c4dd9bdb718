#include "samples/run_sample.hpp"

namespace gyre::test {
namespace {

const std::string kVerse = "My lord, the king is come to speak with you,\nAnd all his men do wait upon the gate.\n";

double scoreOf(const std::string& text, const std::string& model = "lstm") {
    const ScratchFolder folder;
    writeFile(folder / "text", text);
    return std::stod(outputOf("generate", {"--model", model, "--score", folder / "text"}));
}

TEST_CASE("gyre-generate continues the prompt with text that the other model finds likely", "[samples]") {
    const std::string model = GENERATE("lstm", "sru");
    const std::string text = outputOf("generate", {"--model", model, "--prompt", "ROMEO:", "--length", "400"});
    CAPTURE(model, text);
    CHECK(text.starts_with("ROMEO:"));
    CHECK(text.size() == 6 + 400 + 1);
    CHECK(scoreOf(text, model == "lstm" ? "sru" : "lstm") < 2.3);
}

TEST_CASE("The seed decides the text, unless the temperature is 0", "[samples]") {
    const auto text = [](const char* seed, const char* temperature) {
        return outputOf("generate", {"--length", "60", "--seed", seed, "--temperature", temperature});
    };
    CHECK(text("7", "1") == text("7", "1"));
    CHECK(text("7", "1") != text("8", "1"));
    CHECK(text("7", "0") == text("8", "0"));
}

TEST_CASE("A text scores the same with CRLF, a byte-order mark or UTF-16, and far worse backwards", "[samples]") {
    std::string windows = "\xEF\xBB\xBF";
    std::string wide = "\xFF\xFE";
    std::string bigEndian = "\xFE\xFF";
    for (const char character : kVerse) {
        windows += character == '\n' ? std::string("\r\n") : std::string(1, character);
        wide += {character, '\0'};
        bigEndian += {'\0', character};
    }
    const double plain = scoreOf(kVerse);
    CHECK(plain < 2.5);
    CHECK(scoreOf(windows) == plain);
    CHECK(scoreOf(wide) == plain);
    CHECK(scoreOf(bigEndian) == plain);
    CHECK(scoreOf({kVerse.rbegin(), kVerse.rend()}) > 5);
}

TEST_CASE("A text that can't be scored is named, with the cause", "[samples]") {
    const ScratchFolder folder;
    const std::string path = folder / "text";
    checkFails("generate", {"--score", path}, path + ": No such file");
    checkFails("generate", {"--score", folder / "."}, ": Is a directory");
    const std::vector<std::pair<std::string, std::string>> cases{
        {"", "the file is empty"},
        {"\xEF\xBB\xBF", "the file is empty"},
        {"a", "has one character"},
        {"one\ncaf\xE9\n", "line 2 is not UTF-8"},
        {{'\xFF', '\xFE', '\n', '\0', 'a'}, "line 2 is not UTF-16"},
        {{'a', '\0', 'b', '\0'}, "has zero bytes"}};
    for (const auto& [bytes, cause] : cases) {
        writeFile(path, bytes);
        checkFails("generate", {"--score", path}, path + ": " + cause);
    }
}

TEST_CASE("Wrong usage exits with 2", "[samples]") {
    const Arguments arguments = GENERATE(Arguments{"--length", "-1"}, Arguments{"--temperature", "nan"},
                                         Arguments{"--backend", "abacus"}, Arguments{"--unknown"});
    const CommandResult result = runCommand(sampleLine("generate", arguments));
    CAPTURE(arguments, result.err);
    CHECK(result.status == 2);
    CHECK(result.err.find(arguments[0]) != std::string::npos);
}

TEST_CASE("The text models score on the held-out tenth what they did in training", "[samples][shared]") {
    const auto path = sharedPath("media/tiny_shakespeare.txt");
    if (!path) return;
    const std::string text = readFile(*path);
    const std::string heldOut = text.substr(text.size() - text.size() / 10);
    CHECK(scoreOf(heldOut, "lstm") == Approx(2.2871).margin(1e-3));
    CHECK(scoreOf(heldOut, "sru") == Approx(2.1273).margin(1e-3));
}

}  // namespace
}  // namespace gyre::test
