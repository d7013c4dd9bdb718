// The time that a model takes on a sequence in chunks, beside its time on the whole. stream_race.py reads the output.
//     perf_chunks MODEL LENGTH THREADS CHUNK...
// The model's input is float32. Its other free axes get the size 1.

#include <gyre/dnn.hpp>

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>
#include <random>

namespace {

using namespace gyre;
using Clock = std::chrono::steady_clock;

double millisecondsOf(const std::function<void()>& call) {
    const Clock::time_point start = Clock::now();
    call();
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// The calls take turns, so that a busy machine slows them alike.
std::vector<double> shortestTimes(const std::vector<std::function<void()>>& calls) {
    constexpr double kMilliseconds = 500;
    constexpr int kFewestRounds = 4;
    std::vector<double> best(calls.size(), HUGE_VAL);
    double spent = 0;
    for (int round = 0; round < kFewestRounds || spent < kMilliseconds; ++round) {
        for (size_t k = 0; k < calls.size(); ++k) {
            const double time = millisecondsOf(calls[k]);
            best[k] = std::min(best[k], time);
            spent += time;
        }
    }
    return best;
}

Tensor randomChunk(const Net& net, int axis, int64_t length) {
    Shape shape = net.inputs()[0].shape.value_or(Shape());
    std::ranges::replace(shape, -1, 1);
    shape[axis] = length;
    Tensor chunk(DataType::Float32, shape);
    std::mt19937 random(1);
    std::generate_n(chunk.data<float>(), chunk.total(), [&] { return std::normal_distribution<float>()(random); });
    return chunk;
}

void feed(Stream& stream, const Tensor& chunk, int64_t steps) {
    for (int64_t step = 0; step < steps; ++step) stream.step(chunk);
}

double residentMegabytes() {
    long pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return static_cast<double>(pages * sysconf(_SC_PAGESIZE)) / (1 << 20);
}

/// Call it before anything else, whose freed memory could hide a growth.
void compareLengths(Stream& stream, const Tensor& chunk, int64_t steps) {
    feed(stream, chunk, steps);
    const double shorter = shortestTimes({[&] { feed(stream, chunk, steps); }})[0];
    const double before = residentMegabytes();
    const double longer = shortestTimes({[&] { feed(stream, chunk, 10 * steps); }})[0];
    std::printf("ten_times %.2f megabytes %.1f %.1f\n", longer / shorter, before, residentMegabytes());
    stream.reset();
}

void measure(const std::vector<std::string>& words) {
    Net net = readNetFromONNX(words[0]);
    const int64_t length = std::stoll(words[1]);
    net.setNumThreads(std::stoi(words[2]));
    Stream stream = net.openStream();
    const StreamInfo info = stream.describe();
    if (!info.obstacle.empty()) throw std::runtime_error(info.obstacle);
    const int axis = info.inputs[0].timeAxis;
    compareLengths(stream, randomChunk(net, axis, std::stoll(words.back())), length / std::stoll(words.back()));

    const Tensor whole = randomChunk(net, axis, length);
    std::vector<Tensor> outputs;
    std::vector<std::function<void()>> calls = {[&] {
        net.setInput(whole);
        net.forward(outputs);
    }};
    for (size_t k = 3; k < words.size(); ++k) {
        const int64_t size = std::stoll(words[k]);
        calls.emplace_back([stream = std::make_shared<Stream>(net.openStream()), chunk = randomChunk(net, axis, size),
                            steps = length / size] { feed(*stream, chunk, steps); });
    }
    const std::vector<double> times = shortestTimes(calls);
    std::printf("whole %.4f\n", times[0]);
    for (size_t k = 1; k < times.size(); ++k) std::printf("%s %.4f\n", words[2 + k].c_str(), times[k]);
}

}  // namespace

int main(int argc, char** argv) {
    if (argc < 5) {
        std::fputs("usage: perf_chunks MODEL LENGTH THREADS CHUNK...\n", stderr);
        return 2;
    }
    try {
        measure({argv + 1, argv + argc});
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
