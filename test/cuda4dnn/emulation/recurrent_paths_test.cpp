// On emulated GPUs the choice of a path is known, so these tests can insist on reaching each.

#include "cuda4dnn/comparison.hpp"
#include "cuda4dnn/emulation/emulation.hpp"
#include "cuda4dnn/emulation/stand_ins.hpp"
#include "cuda4dnn/recurrent/schedule.hpp"
#include "cuda4dnn/recurrent_runs.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <utility>

namespace gyre::test {
namespace {

namespace recurrent = cuda4dnn::recurrent;
using emulation::DnnRnnConduct;
using emulation::Order;

/// The emulated GPUs: sm_90 with 16 multiprocessors, and sm_75 with 6.
constexpr int kWithClusters = 0;
constexpr int kWithoutClusters = 1;

bool mentions(const std::string& text, const std::string& phrase) { return text.find(phrase) != std::string::npos; }

/// Random options, among those that the persistent kernel has.
RecurrentNode nodeOfKind(const std::string& kind, const RecurrentSizes& sizes) {
    RecurrentNode node = randomNode(kind == "linear GRU" ? "GRU" : kind, sizes);
    node.linearBeforeReset = kind == "linear GRU";
    if (node.peepholes.shape().size() > 2) node.peepholes = {};
    return node;
}

class WithLibrary {
public:
    explicit WithLibrary(DnnRnnConduct conduct) : previous_(std::exchange(emulation::dnnRnnConduct(), conduct)) {}
    WithLibrary(const WithLibrary&) = delete;
    WithLibrary& operator=(const WithLibrary&) = delete;
    ~WithLibrary() { emulation::dnnRnnConduct() = previous_; }

private:
    DnnRnnConduct previous_;
};

TEST_CASE("Each path of each cell is right in any order of threads", "[cuda][recurrent]") {
    struct Path {
        const char* kernel;
        int gpu;
        RecurrentSizes gated;
        RecurrentSizes plain;
    };
    const Path paths[] = {
        {"one block for", kWithoutClusters, {4, 27, 3, 61}, {4, 23, 3, 61}},
        {"a cluster of", kWithClusters, {6, 5, 3, 131}, {6, 3, 3, 261}},
        {"a grid of", kWithoutClusters, {6, 3, 3, 109}, {6, 2, 3, 259}},
        {"stepwise", kWithoutClusters, {3, 2, 3, 259}, {3, 2, 3, 515}},
    };
    for (const Order order : {Order::Ascending, Order::Descending, Order::Shuffled}) {
        const emulation::UseMachine use({.order = order});
        for (const Path& path : paths) {
            for (const std::string kind : {"ai.gyre::LSTM", "GRU", "linear GRU", "RNN"}) {
                const Target target =
                    order == Order::Descending && randomFlag() ? DNN_TARGET_CUDA_FP16 : DNN_TARGET_CUDA;
                const std::string kernel =
                    checkOnGpu(nodeOfKind(kind, kind == "RNN" ? path.plain : path.gated),
                               {path.gpu, target, randomFlag(), order == Order::Shuffled ? 3 : 1});
                CAPTURE(kind, kernel, path.kernel);
                CHECK(mentions(kernel, path.kernel));
            }
        }
    }
}

TEST_CASE("Teams that can't all be resident take turns", "[cuda][recurrent]") {
    RecurrentNode node = withTensors({.op = "LSTM", .direction = "bidirectional"}, {12, 1, 3, 150});
    CHECK(mentions(checkOnGpu(node, {.gpu = kWithoutClusters}), "in turns"));
}

TEST_CASE("Every schedule fits its GPU and covers its layer", "[cuda][recurrent]") {
    using recurrent::Cell;
    using recurrent::Exchange;
    using recurrent::Team;
    for (int trial = 0; trial < 2000; ++trial) {
        const auto count = static_cast<int>(randomInt(1, 150));
        recurrent::Capacity capacity{count, randomChoice({64, 128}), randomFlag()};
        for (int size = 0; size < 3 && trial % 2 == 0; ++size) capacity.clusters[size] = count / (2 << size);
        const Cell::Kind kind = randomChoice({Cell::Kind::Lstm, Cell::Kind::Gru, Cell::Kind::Rnn});
        const recurrent::Work work{.cell = {.kind = kind, .linearBeforeReset = randomFlag()},
                                   .steps = randomInt(0, 300),
                                   .batch = randomInt(1, 1 << randomInt(0, 17)),
                                   .units = randomInt(1, 1 << randomInt(0, 12)),
                                   .directions = randomInt(1, 2),
                                   .recurrent = {.gates = kind == Cell::Kind::Rnn   ? 1
                                                          : kind == Cell::Kind::Gru ? 3
                                                                                    : 4}};
        const recurrent::Schedule schedule = recurrent::chooseSchedule(work, capacity, randomFlag());
        if (!schedule.team) continue;
        const Team& team = *schedule.team;
        CAPTURE(work.batch, work.units, toString(schedule));
        CHECK((team.threads() % 32 == 0 && team.threads() <= Team::kMostThreads && team.samples <= team.lanes));
        CHECK(team.slots() * sizeof(float) <= Team::kMostSharedBytes);
        CHECK((team.width() >= work.units && int64_t{team.blocks} * team.unitsPerBlock >= work.units));
        CHECK(schedule.teams / work.directions * team.samples >= work.batch);
        CHECK((team.exchange != Exchange::Cluster || (trial % 2 == 0 && team.blocks <= count)));
        if (team.exchange != Exchange::Grid) continue;
        CHECK((capacity.launchesCooperatively && schedule.teamsPerLaunch * team.blocks <= count));
        CHECK(int64_t{team.blocks - 1} * team.unitsPerBlock < work.units);
    }
}

TEST_CASE("On a large GPU an LSTM takes the fewest blocks that hold R, until its batch is large", "[cuda][recurrent]") {
    const auto pathFor = [](int64_t batch, int64_t units) {
        const recurrent::Work work{.steps = 50, .batch = batch, .units = units, .recurrent = {.gates = 4}};
        return toString(recurrent::chooseSchedule(work, {132, 128, true, {66, 32, 16}}, false));
    };
    CHECK(pathFor(1, 64) == "persistent, one block");
    CHECK(pathFor(1, 256) == "persistent, a cluster of 8");
    CHECK(pathFor(1, 1024) == "persistent, a grid of 128");
    CHECK(pathFor(32, 512) == "persistent, a grid of 32 for 8 samples");
    CHECK(pathFor(512, 512) == "stepwise");
    CHECK(pathFor(1, 1025) == "stepwise");
}

// Verdicts last as long as the process, so each case has an input size of its own.

TEST_CASE("cuDNN runs a recurrent layer where it is quicker", "[cuda][recurrent]") {
    const WithLibrary library(DnnRnnConduct::IsQuick);
    const RecurrentNode nodes[] = {
        {.op = "LSTM", .direction = "bidirectional"},
        {.op = "GRU", .linearBeforeReset = true},
        {.op = "RNN"},
        {.op = "RNN", .activations = {{"Relu"}}},
    };
    for (const RecurrentNode& options : nodes) {
        RecurrentNode node = withTensors(options, {2, 2, 31, options.op == "RNN" ? 516 : 260});
        if (!node.activations.empty()) node.bias = node.initialH = {};
        CHECK(checkOnGpu(node, {.gpu = kWithoutClusters, .runs = 3}) == "cuDNN");
    }
}

TEST_CASE("cuDNN is passed over where it is slower, wrong or failing, or lacks an option", "[cuda][recurrent]") {
    RecurrentSizes sizes{2, 1, 32, 260};
    const RecurrentNode plain{.op = "GRU", .linearBeforeReset = true};
    for (const DnnRnnConduct conduct : {DnnRnnConduct::IsSlow, DnnRnnConduct::IsQuickAndWrong,
                                        DnnRnnConduct::IsQuickAndLosesNaN, DnnRnnConduct::FailsWhenCalled}) {
        const WithLibrary library(conduct);
        ++sizes.input;
        CHECK(checkOnGpu(withTensors(plain, sizes), {.gpu = kWithoutClusters}) == "stepwise");
    }

    ++sizes.input;
    const WithLibrary library(DnnRnnConduct::IsQuick);
    RecurrentNode node = withTensors(plain, sizes);
    CHECK(checkOnGpu(node, {.gpu = kWithoutClusters, .weightsAreInputs = true}) == "stepwise");
    node.lengths = ints({2});
    CHECK(checkOnGpu(node, {.gpu = kWithoutClusters}) == "stepwise");
    // A trial could never tell that this limit is missing.
    node.lengths = {};
    node.clip = 100;
    CHECK(checkOnGpu(node, {.gpu = kWithoutClusters}) == "stepwise");
}

TEST_CASE("cuDNN can be asked for, and then runs a recurrent layer however slow it is", "[cuda][recurrent]") {
    const WithLibrary library(DnnRnnConduct::IsSlow);
    const RecurrentNode node = withTensors({.op = "GRU", .linearBeforeReset = true}, {2, 1, 41, 260});
    CHECK(checkOnGpu(node, {.gpu = kWithoutClusters}) == "stepwise");
    const WithoutTuning preferringLibrary("cudnn");
    CHECK(checkOnGpu(node, {.gpu = kWithoutClusters, .runs = 3}) == "cuDNN");
}

TEST_CASE("A recurrent layer's contest with cuDNN is held again if its timing was spoilt", "[cuda][recurrent]") {
    const WithLibrary library(DnnRnnConduct::IsQuick);
    const RecurrentNode node = withTensors({.op = "GRU", .linearBeforeReset = true}, {2, 1, 42, 260});
    {
        const emulation::UseMachine spoiling({.onCapture = [] { cudaDeviceSynchronize(); }});
        CHECK(checkOnGpu(node, {.gpu = kWithoutClusters}) == "stepwise");
    }
    CHECK(checkOnGpu(node, {.gpu = kWithoutClusters}) == "cuDNN");
}

TEST_CASE("cuDNN is checked again for each plan, and what it fails to run goes to gyre's kernels",
          "[cuda][recurrent]") {
    const RecurrentNode node = withTensors({.op = "GRU", .linearBeforeReset = true}, {2, 1, 40, 260});
    const RecurrentModel model(node);
    Net net = loadOnGpu(model.builder, kWithoutClusters);
    {
        const WithLibrary library(DnnRnnConduct::IsQuick);
        run(net, model.feeds(node));
        CHECK(recurrentKernelOf(net) == "cuDNN");
    }
    {
        const WithLibrary library(DnnRnnConduct::FailsWhenCalled);
        const RecurrentNode other = redrawn(node, false);
        CHECK_THAT(run(net, model.feeds(other))[0], IsCloseTo(reference::recurrent(other)[0], 2e-5));
        CHECK(recurrentKernelOf(net) == "cuDNN or stepwise");
    }
    const WithLibrary library(DnnRnnConduct::IsQuickAndWrong);
    CHECK(checkOnGpu(node, {.gpu = kWithoutClusters}) == "stepwise");
}

}  // namespace
}  // namespace gyre::test
