// Shows that recurrent layers scale with the steps, and that a busy core doesn't hold them up. Linux only.
//
//     perf_recurrent_scaling [steps | busy]
//
// "steps": ten times the steps may take at most eleven times as long, and no more scratch memory.
// "busy": with another process keeping one of two cores busy, two threads may take at most 1.3 times as long as one.
//
// A shared machine's speed drifts by far more than those margins. So the two sides take short turns of equal length,
// and the figure is the median of the turns' ratios. Within a turn it is the mean, which counts every stall.

#include <gyre/net.hpp>

#include "support/tensors.hpp"
#include "support/wire.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <stdexcept>

namespace gyre::test {
namespace {

constexpr double kStepsLimit = 11;
constexpr double kBusyLimit = 1.3;

struct Row {
    const char* name;
    const char* op;
    int64_t gates;
    int64_t batch;
    int64_t input;
    int64_t hidden;
    int64_t directions = 1;
};

constexpr Row kRows[] = {
    {"lstm-64", "LSTM", 4, 1, 64, 64},         {"lstm-256", "LSTM", 4, 1, 256, 256},
    {"bilstm-256", "LSTM", 4, 1, 512, 256, 2}, {"gru-128", "GRU", 3, 1, 40, 128},
    {"lstm-210-b5", "LSTM", 4, 5, 123, 210},   {"gru-333", "GRU", 3, 1, 77, 333},
};

/// Enough to fill the block of steps whose inputs are multiplied at once.
constexpr int64_t kSteps = 200;

/// The numbers are those of the fields in ONNX's schema.
Net netFor(const Row& row) {
    using wire::bytes, wire::integer;
    const auto weight = [&](const std::string& name, int64_t depth) {
        const double bound = 1 / std::sqrt(static_cast<double>(row.hidden));
        const Shape shape{row.directions, row.gates * row.hidden, depth};
        return bytes(5, wire::tensor(randomTensor(shape, DataType::Float32, -bound, bound), name));
    };
    std::string node = bytes(1, "X") + bytes(1, "W") + bytes(1, "R") + bytes(2, "Y") + bytes(4, row.op);
    if (row.directions == 2) node += bytes(5, bytes(1, "direction") + integer(20, 3) + bytes(4, "bidirectional"));
    if (row.gates == 3) node += bytes(5, bytes(1, "linear_before_reset") + integer(20, 2) + integer(3, 1));
    const std::string graph = bytes(1, node) + weight("W", row.input) + weight("R", row.hidden) +
                              bytes(11, wire::valueInfo("X", DataType::Float32, {})) +
                              bytes(12, wire::valueInfo("Y", DataType::Float32, {}));
    const std::string model = integer(1, 8) + bytes(7, graph) + bytes(8, wire::opset("", 17));
    return readNetFromONNX(model.data(), model.size());
}

class Side {
public:
    Side(const Net& model, const Row& row, int64_t steps, int threads)
        : net_(model.clone()), x_(randomTensor({steps, row.batch, row.input})) {
        net_.setNumThreads(threads);
        millisecondsEach(0);
    }

    /// Makes calls for this long, and at least one.
    double millisecondsEach(double milliseconds) {
        using Clock = std::chrono::steady_clock;
        const Clock::time_point start = Clock::now();
        for (int calls = 1;; ++calls) {
            net_.setInput(x_);
            net_.forward(outputs_);
            const double elapsed = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
            if (elapsed >= milliseconds) return elapsed / calls;
        }
    }

    size_t scratchBytes() const { return net_.arenaBytes(); }

private:
    Net net_;
    Tensor x_;
    std::vector<Tensor> outputs_;
};

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

/// Prints both sides' times, and returns the second's over the first's.
double compare(const Row& row, Side& first, Side& second, int turns, double turnMilliseconds) {
    std::vector<double> firsts;
    std::vector<double> seconds;
    std::vector<double> ratios;
    for (int turn = 0; turn < turns; ++turn) {
        seconds.push_back(second.millisecondsEach(turnMilliseconds));
        firsts.push_back(first.millisecondsEach(std::max(turnMilliseconds, seconds.back())));
        ratios.push_back(seconds.back() / firsts.back());
    }
    fmt::print("{:<14}{:>10.3f}{:>10.3f}{:>8.2f}", row.name, median(firsts), median(seconds), median(ratios));
    return median(ratios);
}

bool checkSteps() {
    fmt::print("{:<14}{:>10}{:>10}{:>8}{:>12}{:>12}\n", "steps", "1x ms", "10x ms", "ratio", "1x scratch",
               "10x scratch");
    bool passed = true;
    for (const Row& row : kRows) {
        const Net model = netFor(row);
        Side few(model, row, kSteps, 1);
        Side many(model, row, 10 * kSteps, 1);
        passed &= compare(row, few, many, 21, 20) <= kStepsLimit && many.scratchBytes() <= few.scratchBytes();
        fmt::print("{:>12}{:>12}\n", few.scratchBytes(), many.scratchBytes());
    }
    return passed;
}

/// Confines this thread, and those that it starts, to two cores, and keeps the second busy from another process.
class BusyCore {
public:
    BusyCore() {
        cpu_set_t allowed;
        if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) {
            throw std::runtime_error("the busy check needs two cores");
        }
        cpu_set_t both{};
        cpu_set_t second{};
        for (int core = 0; CPU_COUNT(&both) < 2; ++core) {
            if (!CPU_ISSET(core, &allowed)) continue;
            if (CPU_COUNT(&both) == 1) CPU_SET(core, &second);
            CPU_SET(core, &both);
        }
        sched_setaffinity(0, sizeof both, &both);
        const pid_t parent = getpid();
        rival_ = fork();
        if (rival_ < 0) throw std::runtime_error("the busy process can't be started");
        if (rival_ > 0) return;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sched_setaffinity(0, sizeof second, &second);
        for (volatile bool spins = getppid() == parent; spins;) {
        }
        _exit(0);
    }
    BusyCore(const BusyCore&) = delete;
    BusyCore& operator=(const BusyCore&) = delete;

    ~BusyCore() {
        kill(rival_, SIGKILL);
        waitpid(rival_, nullptr, 0);
    }

private:
    pid_t rival_;
};

bool checkBusyCore() {
    const BusyCore busy;
    fmt::print("{:<14}{:>10}{:>10}{:>8}\n", "busy", "1 thread", "2 threads", "ratio");
    bool passed = true;
    for (const Row& row : kRows) {
        const Net model = netFor(row);
        Side one(model, row, kSteps, 1);
        Side two(model, row, kSteps, 2);
        passed &= compare(row, one, two, 11, 150) <= kBusyLimit;
        fmt::print("\n");
    }
    return passed;
}

}  // namespace
}  // namespace gyre::test

int main(int argc, char** argv) {
    const std::string only = argc > 1 ? argv[1] : "";
    if (argc > 2 || (!only.empty() && only != "steps" && only != "busy")) {
        fmt::print(stderr, "usage: {} [steps | busy]\n", argv[0]);
        return 2;
    }
    try {
        const bool scales = only == "busy" || gyre::test::checkSteps();
        const bool copes = only == "steps" || gyre::test::checkBusyCore();
        return scales && copes ? 0 : 1;
    } catch (const std::exception& error) {
        fmt::print(stderr, "{}\n", error.what());
        return 1;
    }
}
