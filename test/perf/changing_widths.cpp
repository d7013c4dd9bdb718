// What planning costs a text recogniser whose every line has another width.
//     perf_changing_widths MODEL [THREADS]
// The model takes [1, 3, 32, width]. Each line is timed when its width is new to the cache of plans, and again at once.

#include <gyre/net.hpp>

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <random>

namespace {

double millisecondsFor(gyre::Net& net, const gyre::Tensor& line, std::vector<gyre::Tensor>& outputs) {
    const auto start = std::chrono::steady_clock::now();
    net.setInput(line);
    net.forward(outputs);
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double peakMegabytes() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc < 2) {
        std::fprintf(stderr, "usage: %s MODEL [THREADS]\n", argv[0]);
        return 2;
    }
    gyre::Net net = gyre::readNetFromONNX(argv[1]);
    net.setNumThreads(argc > 2 ? std::stoi(argv[2]) : 1);
    std::mt19937 random(1);
    std::vector<int64_t> widths(600);
    std::iota(widths.begin(), widths.end(), 48);
    std::vector<gyre::Tensor> outputs;
    millisecondsFor(net, gyre::Tensor(gyre::DataType::Float32, {1, 3, 32, 32}), outputs);

    std::printf("%12s %12s %8s %10s\n", "changing ms", "steady ms", "ratio", "peak MB");
    for (int round = 0; round < 5; ++round) {
        std::shuffle(widths.begin(), widths.end(), random);
        double changing = 0;
        double steady = 0;
        for (size_t k = 0; k < 200; ++k) {
            gyre::Tensor line(gyre::DataType::Float32, {1, 3, 32, widths[k]});
            std::generate_n(line.data<float>(), line.total(),
                            [&] { return std::generate_canonical<float, 24>(random); });
            changing += millisecondsFor(net, line, outputs);
            millisecondsFor(net, line, outputs);
            steady += millisecondsFor(net, line, outputs);
        }
        std::printf("%12.1f %12.1f %8.3f %10.1f\n", changing, steady, changing / steady, peakMegabytes());
    }
}
