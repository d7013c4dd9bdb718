// Writes text with a recurrent model, a byte at a time. The stream carries the model's state from step to step.

#include "common/command_line.hpp"
#include "common/files.hpp"

#include <gyre/dnn.hpp>

#include <algorithm>
#include <climits>
#include <cmath>
#include <random>

namespace {

constexpr int kByteValues = 256;
/// A long text goes in as chunks, which bounds the memory and gives the same result.
constexpr std::size_t kChunkBytes = 1024;

/// Feeds `text` to the model. Row k of the result holds the logits of the byte that follows text[k].
cv::Mat1f predict(gyre::Stream& stream, std::string_view text) {
    const int steps = static_cast<int>(text.size());
    gyre::Tensor ids(gyre::DataType::Int64, {steps, 1});
    std::transform(text.begin(), text.end(), ids.data<std::int64_t>(), [](unsigned char byte) { return byte; });
    const gyre::Tensor logits = stream.step(ids);
    if (logits.total() != steps * kByteValues) {
        samples::fail("the model gives {}, and a text model gives [steps, 1, {}]", toString(logits), kByteValues);
    }
    const cv::Mat1f rows = gyre::toMat(logits.reshaped({steps, kByteValues}));
    if (!cv::checkRange(rows)) samples::fail("the model gives logits that are not finite");
    return rows;
}

cv::Mat1d softmax(const cv::Mat1f& logits, double temperature) {
    const double largest = *std::max_element(logits.begin(), logits.end());
    cv::Mat1d weights = logits;
    for (double& weight : weights) weight = weight == largest ? 1 : std::exp((weight - largest) / temperature);
    return weights / cv::sum(weights)[0];
}

char draw(const cv::Mat1d& probabilities, std::mt19937& random) {
    double rest = std::generate_canonical<double, 32>(random);
    int byte = 0;
    while (byte < kByteValues - 1 && (rest -= probabilities(byte)) >= 0) ++byte;
    return static_cast<char>(byte);
}

void generate(gyre::Stream& stream, const std::string& prompt, int length, float temperature, int seed) {
    std::mt19937 random(seed);
    cv::TickMeter clock;
    clock.start();
    std::string input = prompt.empty() ? "\n" : prompt;
    for (int count = 0; count < length; ++count) {
        const cv::Mat1f logits = predict(stream, input);
        input = draw(softmax(logits.row(logits.rows - 1), temperature), random);
        samples::print(count == 0 ? prompt + input : input);
    }
    clock.stop();
    samples::print("\n");
    fmt::print(stderr, "{} characters, {:.0f} a second\n", length, length / clock.getTimeSec());
}

/// Prints the mean cost of each character after the first.
void score(gyre::Stream& stream, const std::string& path) {
    const std::string text = samples::readText(path);
    const std::size_t characters = samples::countCharacters(text) - 1;
    if (characters == 0) samples::fail("{}: has one character, and a score needs two", path);
    double bits = 0;
    for (std::size_t start = 0; start + 1 < text.size(); start += kChunkBytes) {
        const cv::Mat1f logits = predict(stream, text.substr(start, std::min(kChunkBytes, text.size() - 1 - start)));
        for (int step = 0; step < logits.rows; ++step) {
            bits -= std::log2(softmax(logits.row(step), 1)(static_cast<unsigned char>(text[start + step + 1])));
        }
    }
    samples::print(fmt::format("{:.4f} bits a character\n", bits / static_cast<double>(characters)));
}

}  // namespace

int main(int argc, char** argv) {
    std::string model = "lstm";
    std::string prompt;
    std::string scored;
    int length = 600;
    int seed = 1;
    float temperature = 0.7F;

    samples::CommandLine commandLine("Writes text in the manner of Shakespeare, with a recurrent model.");
    commandLine.add("--model", model, "lstm, sru or an ONNX file");
    commandLine.add("--prompt", prompt, "The text to continue");
    commandLine.add("--length", length, 1, INT_MAX, "How many characters to write");
    commandLine.add("--seed", seed, 0, INT_MAX, "The same seed gives the same text");
    commandLine.add("--temperature", temperature, 0, 100, "Higher is bolder; 0 always takes the likeliest character");
    commandLine.add("--score", scored, "Write nothing, and print the bits a character of this text file");
    return commandLine.run(argc, argv, [&] {
        if (model == "lstm" || model == "sru") model = samples::bundledFile("text_" + model + ".onnx");
        gyre::Stream stream = commandLine.load(model).openStream();
        if (scored.empty()) {
            generate(stream, prompt, length, temperature, seed);
        } else {
            score(stream, scored);
        }
    });
}
