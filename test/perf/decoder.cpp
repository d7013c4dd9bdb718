// Greedy decoding through a Stream. decoder_race.py reads the output: the milliseconds, and then the tokens.
//     perf_decoder MODEL THREADS COUNT PROMPT_TOKEN...
// The model's inputs are input_ids, attention_mask, position_ids and its caches, as Hugging Face's exporters name them.

#include <gyre/dnn.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

namespace {

using namespace gyre;
using Tokens = std::vector<int64_t>;

Tensor row(const Tokens& values) { return {Shape{1, std::ssize(values)}, values}; }

/// The prompt, and `count` tokens after it.
Tokens generate(Stream& stream, Tokens tokens, int64_t count) {
    std::vector<Tensor> outputs;
    stream.reset();
    for (int64_t fed = 0; count > 0; --count) {
        Tokens positions(tokens.size() - fed);
        std::iota(positions.begin(), positions.end(), fed);
        stream.step({row({tokens.begin() + fed, tokens.end()}), row(Tokens(tokens.size(), 1)), row(positions)},
                    outputs);
        fed = std::ssize(tokens);
        const float* end = outputs[0].data<float>() + outputs[0].total();
        const float* logits = end - outputs[0].shape()[2];
        tokens.push_back(std::max_element(logits, end) - logits);
    }
    return tokens;
}

}  // namespace

int main(int count, char** arguments) try {
    if (count < 5) {
        std::fputs("usage: perf_decoder MODEL THREADS COUNT PROMPT_TOKEN...\n", stderr);
        return 2;
    }
    Net net = readNetFromONNX(arguments[1]);
    net.setNumThreads(std::stoi(arguments[2]));
    Stream stream = net.openStream({.frames = {"input_ids", "attention_mask", "position_ids"}});
    Tokens prompt;
    for (int k = 4; k < count; ++k) prompt.push_back(std::stoll(arguments[k]));

    generate(stream, prompt, 3);  // packs the weights
    const auto start = std::chrono::steady_clock::now();
    const Tokens tokens = generate(stream, prompt, std::stoll(arguments[3]));
    std::printf("%.3f", std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    for (const int64_t token : tokens) std::printf(" %lld", static_cast<long long>(token));
    std::puts("");
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
