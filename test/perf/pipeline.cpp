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
#include <limits>
#include <memory>
#include <random>
#include <sstream>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kTrial = std::chrono::milliseconds(60);
constexpr int kTrials = 15;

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

/// `callers` threads that each repeat call(caller).
struct Measurement {
    void takeTrial() {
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
        const double each = std::chrono::duration<double, std::milli>(Clock::now() - start).count() / calls;
        milliseconds = std::min(milliseconds, each);
    }

    int callers;
    std::function<void(int)> call;
    /// Wall-clock time for each call, in the best trial.
    double milliseconds = std::numeric_limits<double>::infinity();
};

Measurement ofClones(Stage& stage, int count, int threadsEach) {
    const auto clones = std::make_shared<std::vector<Stage>>();
    for (int k = 0; k < count; ++k) {
        clones->push_back({stage.net.clone(), stage.input});
        clones->back().net.setNumThreads(threadsEach);
    }
    return {count, [clones](int caller) { (*clones)[static_cast<size_t>(caller)](); }};
}

}  // namespace

int main(int argc, char** argv) {
    if (argc < 4 || argc % 2 != 0) {
        std::fprintf(stderr, "usage: %s THREADS MODEL SHAPE [MODEL SHAPE ...]\n", argv[0]);
        return 2;
    }
    const int threads = std::stoi(argv[1]);
    std::vector<Stage> stages;
    std::vector<Measurement> alone;
    for (int k = 2; k < argc; k += 2) {
        stages.push_back({gyre::readNetFromONNX(argv[k]), randomInput(argv[k + 1])});
        stages.back().net.setNumThreads(threads);
        alone.push_back({1, [&stages, index = alone.size()](int) { stages[index](); }});
    }
    Measurement pipeline{1, [&](int) {
                             for (Stage& stage : stages) stage();
                         }};
    Measurement single = ofClones(stages[0], 1, 1);
    Measurement narrow = ofClones(stages[0], threads, 1);
    Measurement wide = ofClones(stages[0], threads, threads);
    // The measurements take turns, so that a machine whose speed drifts treats them alike.
    for (int trial = 0; trial < kTrials; ++trial) {
        for (Measurement& each : alone) each.takeTrial();
        for (Measurement* each : {&pipeline, &single, &narrow, &wide}) each->takeTrial();
    }

    double sum = 0;
    for (size_t k = 0; k < alone.size(); ++k) {
        std::printf("%8.3f ms  %s\n", alone[k].milliseconds, argv[2 + 2 * k]);
        sum += alone[k].milliseconds;
    }
    std::printf("%8.3f ms  the pipeline: %.2f times the sum\n", pipeline.milliseconds, pipeline.milliseconds / sum);
    std::printf("%d clones make %.2f times the calls of one thread with 1 thread each, and %.2f with %d each\n",
                threads, single.milliseconds / narrow.milliseconds, single.milliseconds / wide.milliseconds, threads);
}
