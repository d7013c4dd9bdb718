// What Nets cost each other through the threads that they share.
//     perf_pipeline THREADS MODEL SHAPE [MODEL SHAPE ...]
// Each model has one float32 input, and a SHAPE is written as 1x3x224x224. A pipeline of the models should take the sum
// of their times alone. THREADS clones of the first model, running at once, should multiply the calls of one thread.

#include <gyre/net.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <functional>
#include <random>
#include <sstream>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kTrial = std::chrono::milliseconds(200);
constexpr int kTrials = 5;

struct Stage {
    void operator()() {
        net.setInput(input);
        net.forward(outputs);
    }

    gyre::Net net;
    gyre::Tensor input;
    std::vector<gyre::Tensor> outputs{};
};

gyre::Tensor randomInput(const std::string& text) {
    gyre::Shape shape;
    std::istringstream sizes(text);
    for (std::string size; std::getline(sizes, size, 'x');) shape.push_back(std::stoll(size));
    gyre::Tensor tensor(gyre::DataType::Float32, shape);
    std::mt19937 random(1);
    std::generate_n(tensor.data<float>(), tensor.total(), [&] { return std::generate_canonical<float, 24>(random); });
    return tensor;
}

/// The wall-clock time for each call, while `callers` threads repeat call(caller). It is the median of some trials.
double millisecondsEach(int callers, const std::function<void(int)>& call) {
    std::vector<double> times;
    for (int trial = 0; trial < kTrials; ++trial) {
        std::atomic<int> calls = 0;
        const Clock::time_point start = Clock::now();
        std::vector<std::jthread> threads;
        threads.reserve(static_cast<size_t>(callers));
        for (int caller = 0; caller < callers; ++caller) {
            threads.emplace_back([&, caller] {
                for (; Clock::now() < start + kTrial; ++calls) call(caller);
            });
        }
        threads.clear();
        times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count() / calls);
    }
    std::ranges::sort(times);
    return times[kTrials / 2];
}

double millisecondsOfClones(Stage& stage, int count, int threadsEach) {
    std::vector<Stage> clones;
    for (int k = 0; k < count; ++k) {
        clones.push_back({stage.net.clone(), stage.input});
        clones.back().net.setNumThreads(threadsEach);
        clones.back()();
    }
    return millisecondsEach(count, [&](int caller) { clones[static_cast<size_t>(caller)](); });
}

}  // namespace

int main(int argc, char** argv) {
    if (argc < 4 || argc % 2 != 0) {
        std::fprintf(stderr, "usage: %s THREADS MODEL SHAPE [MODEL SHAPE ...]\n", argv[0]);
        return 2;
    }
    const int threads = std::stoi(argv[1]);
    std::vector<Stage> stages;
    double sum = 0;
    for (int k = 2; k < argc; k += 2) {
        Stage& stage = stages.emplace_back(Stage{gyre::readNetFromONNX(argv[k]), randomInput(argv[k + 1])});
        stage.net.setNumThreads(threads);
        stage();
        const double alone = millisecondsEach(1, [&](int) { stage(); });
        std::printf("%8.3f ms  %s\n", alone, argv[k]);
        sum += alone;
    }
    const double pipeline = millisecondsEach(1, [&](int) {
        for (Stage& stage : stages) stage();
    });
    std::printf("%8.3f ms  the pipeline: %.2f times the sum\n", pipeline, pipeline / sum);

    const double single = millisecondsOfClones(stages[0], 1, 1);
    for (const int threadsEach : {1, threads}) {
        std::printf("%d clones of %d threads each: %.2f times the calls of one thread\n", threads, threadsEach,
                    single / millisecondsOfClones(stages[0], threads, threadsEach));
    }
}
