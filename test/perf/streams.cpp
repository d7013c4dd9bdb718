// What batching gains many streams, and whether a long stream's memory stays flat.
//     perf_streams [THREADS]

#include <gyre/dnn.hpp>

#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>

namespace {

using namespace gyre;
using namespace gyre::test;
using Clock = std::chrono::steady_clock;

double secondsSince(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// Two layers that expose no state, over [steps, batch, units].
Net stackedLstm(int64_t units, int threads) {
    ModelBuilder model;
    std::string value = model.input("x", DataType::Float32, Shape{-1, -1, units});
    const auto weights = [&] {
        return model.constant(randomTensor({1, 4 * units, units}, DataType::Float32, -0.05, 0.05));
    };
    for (int layer = 0; layer < 2; ++layer) {
        value = model.node("LSTM", {value, weights(), weights()}, {{"hidden_size", units}});
        value = model.node("Squeeze", {value, model.constant(ints({1}))});
    }
    model.output(value);
    Net net = model.load();
    net.setNumThreads(threads);
    return net;
}

double medianSeconds(const std::function<void()>& call) {
    constexpr double kSeconds = 1;
    constexpr size_t kFewestCalls = 9;
    std::vector<double> times;
    for (const auto begin = Clock::now(); times.size() < kFewestCalls || secondsSince(begin) < kSeconds;) {
        const auto start = Clock::now();
        call();
        times.push_back(secondsSince(start));
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
}

void compareBatching(int threads) {
    constexpr int64_t kUnits = 512;
    const Net net = stackedLstm(kUnits, threads);
    std::printf("\nTwo LSTM layers of 512 units, in steps a second\n%8s %12s %12s %6s\n", "streams", "one by one",
                "together", "ratio");
    for (const size_t count : {4, 16, 64}) {
        std::vector<Stream> streams(count);
        std::vector<Stream*> addresses;
        std::vector<Tensor> frames;
        for (Stream& stream : streams) {
            addresses.push_back(&(stream = net.openStream()));
            frames.push_back(randomTensor({1, 1, kUnits}));
        }
        const double alone = medianSeconds([&] {
            for (size_t k = 0; k < count; ++k) streams[k].step(frames[k]);
        });
        const double together = medianSeconds([&] { Stream::stepTogether(addresses, frames); });
        const auto steps = static_cast<double>(count);
        std::printf("%8zu %12.0f %12.0f %6.1f\n", count, steps / alone, steps / together, alone / together);
    }
}

long residentKilobytes() {
    long pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * (sysconf(_SC_PAGESIZE) / 1024);
}

void watchMemory(int threads) {
    constexpr int64_t kUnits = 16;
    constexpr int kStepsPerLine = 200'000;
    const Net net = stackedLstm(kUnits, threads);
    const Tensor frame = randomTensor({1, 1, kUnits});
    Stream stream = net.openStream();
    std::printf("Two LSTM layers of 16 units\n%8s %12s %12s\n", "steps", "resident kB", "us a step");
    while (stream.steps() < 1'000'000) {
        const auto start = Clock::now();
        for (int k = 0; k < kStepsPerLine; ++k) stream.step(frame);
        const double microseconds = secondsSince(start) * 1e6 / kStepsPerLine;
        std::printf("%8d %12ld %12.2f\n", static_cast<int>(stream.steps()), residentKilobytes(), microseconds);
    }
}

}  // namespace

int main(int argc, char** argv) {
    const int threads = argc > 1 ? std::stoi(argv[1]) : 1;
    watchMemory(threads);
    compareBatching(threads);
}
