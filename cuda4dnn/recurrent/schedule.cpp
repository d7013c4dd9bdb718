#include "cuda4dnn/recurrent/schedule.hpp"

#include "core/sizes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace gyre::cuda4dnn::recurrent {
namespace {

using engine::ceilDiv;

constexpr int kWarpLanes = 32;
constexpr int kSchedulers = 4;
/// A grid's limit along y.
constexpr int kMostTeamsPerLaunch = 65535;

// Times in cycles. They are estimates, not measurements of these kernels. The first four are set so that an LSTM's step
// takes what a trial kernel of this design took on an H200: 0.38 µs with 64 units, and 1.0 µs with 256.
constexpr double kCellCycles = 380;
constexpr double kShuffleCycles = 25;
constexpr double kBlockExchangeCycles = 40;
constexpr double kClusterExchangeCycles = 950;
/// A write to the L2 cache and the polling that finds it; and each mailbox that a block must read.
constexpr double kGridExchangeCycles = 1800;
constexpr double kCyclesPerMailbox = 0.3;
/// From one kernel of a graph to the next, if both are short.
constexpr double kLaunchCycles = 4500;
/// What a multiprocessor gets from the L2 cache while all are reading.
constexpr double kBytesPerCycle = 24;
/// cuBLAS's share of the peak in the thin products of a step, and how much higher that peak is with float16.
constexpr double kBlasEfficiency = 0.5;
constexpr double kTensorCoreGain = 6;

double stepwiseCycles(const Work& work, const Capacity& capacity, bool half) {
    const auto weights = static_cast<double>(work.directions * work.recurrent.gates * work.units * work.units);
    const double rate = capacity.floatLanes * kBlasEfficiency * (half ? kTensorCoreGain : 1);
    const double product = weights * std::max(static_cast<double>(work.batch) / rate, (half ? 2 : 4) / kBytesPerCycle);
    const double launches = takesTwoPasses(work.cell) ? 4 : 2;
    return kLaunchCycles +
           static_cast<double>(work.steps) * (launches * kLaunchCycles + product / capacity.multiprocessors);
}

/// Keeps the quickest of the teams that it is shown.
class Chooser {
public:
    Chooser(const Work& work, const Capacity& capacity, double cyclesToBeat)
        : work_(work), capacity_(capacity), bestCycles_(cyclesToBeat) {}

    const Schedule& best() const { return best_; }

    void tryDepth(int depth) {
        const auto lanes = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(ceilDiv(work_.units, depth))));
        if (lanes > kWarpLanes) return;
        const auto spreadOver = [&](int blocks, Exchange exchange) {
            const int64_t units = engine::roundUp(ceilDiv(work_.units, blocks), kWarpLanes / lanes);
            return Team{exchange, blocks, static_cast<int>(units), lanes, depth};
        };
        trySamples(spreadOver(1, Exchange::Block), capacity_.multiprocessors);
        for (int size = 0; size < 3; ++size) {
            trySamples(spreadOver(2 << size, Exchange::Cluster), capacity_.clusters[size]);
        }
        // The fewest blocks that hold R. One a multiprocessor is sure to be resident.
        const int units = Team::kMostThreads / lanes;
        const auto blocks = static_cast<int>(ceilDiv(work_.units, units));
        if (blocks > 1 && capacity_.launchesCooperatively) {
            trySamples({Exchange::Grid, blocks, units, lanes, depth}, capacity_.multiprocessors / blocks);
        }
    }

private:
    void trySamples(Team team, int resident) {
        if (resident == 0 || team.threads() > Team::kMostThreads) return;
        for (; team.samples <= std::min<int64_t>(team.lanes, work_.batch); ++team.samples) {
            if (static_cast<size_t>(team.slots()) * sizeof(float) > Team::kMostSharedBytes) return;
            const auto teams = static_cast<int>(work_.directions * ceilDiv(work_.batch, team.samples));
            const int perLaunch = team.exchange == Exchange::Grid ? resident : kMostTeamsPerLaunch;
            const double cycles = static_cast<double>(ceilDiv(teams, perLaunch)) * kLaunchCycles +
                                  turns(team, teams, resident) * teamCycles(team);
            if (cycles >= bestCycles_) continue;
            bestCycles_ = cycles;
            best_ = {team, teams, perLaunch};
        }
    }

    /// Blocks with few warps share a multiprocessor at little cost.
    static double turns(const Team& team, int teams, int resident) {
        const int sharing = team.exchange == Exchange::Block ? Team::kMostThreads / team.threads() : 1;
        return static_cast<double>(ceilDiv(teams, int64_t{resident} * sharing));
    }

    double teamCycles(const Team& team) const {
        const auto gates = static_cast<double>(work_.recurrent.gates);
        const double passes = takesTwoPasses(work_.cell) ? 2 : 1;
        const double shuffles = std::countr_zero(static_cast<unsigned>(team.lanes));
        const double loads = passes * team.depth / kWide;
        const int warps = team.threads() / kWarpLanes;

        // A sample's product waits for the schedulers, or for shared memory, which serves 128 bytes a cycle.
        const double multiplies = gates * team.depth * kSchedulers * kWarpLanes / capacity_.floatLanes;
        const double issue =
            static_cast<double>(ceilDiv(warps, kSchedulers)) * (multiplies + loads + 2 * gates * shuffles);
        const double shared = warps * (loads * std::max(1, team.lanes / 8) + gates * shuffles);
        const double sample = std::max(issue, shared) + passes * shuffles * kShuffleCycles;

        const double exchange = team.exchange == Exchange::Block ? kBlockExchangeCycles
                                : team.exchange == Exchange::Cluster
                                    ? kClusterExchangeCycles
                                    : kGridExchangeCycles + kCyclesPerMailbox * team.samples * team.width();
        const double loading = gates * team.depth * team.threads() * sizeof(float) / kBytesPerCycle;
        return loading + static_cast<double>(work_.steps) * (team.samples * sample + kCellCycles + passes * exchange);
    }

    const Work& work_;
    const Capacity& capacity_;
    double bestCycles_;
    Schedule best_;
};

/// An error here means only that this way of launching is not to be had.
bool succeeded(cudaError_t status) {
    if (status != cudaSuccess) cudaGetLastError();
    return status == cudaSuccess;
}

int residentClusters(const void* kernel, unsigned blocks) {
    cudaLaunchAttribute cluster{};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {blocks, 1, 1};
    const cudaLaunchConfig_t config{blocks, Team::kMostThreads, Team::kMostSharedBytes, nullptr, &cluster, 1};
    int clusters = 0;
    return succeeded(cudaOccupancyMaxActiveClusters(&clusters, kernel, &config)) ? clusters : 0;
}

}  // namespace

Capacity Capacity::of(const cudaDeviceProp& properties, const Cell& cell) {
    // Where the largest block fits, all do.
    const void* kernel = PersistentKernel::function(cell, PersistentKernel::deepDepth(cell.kind));
    int blocks = 0;
    cudaFuncAttributes attributes{};
    if (!succeeded(cudaFuncGetAttributes(&attributes, kernel)) ||
        !succeeded(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, Team::kMostThreads,
                                                                 Team::kMostSharedBytes)) ||
        blocks == 0) {
        return {};
    }
    // The runtime doesn't give the number of lanes, which doubled with compute capability 8.6.
    Capacity capacity{.multiprocessors = properties.multiProcessorCount,
                      .floatLanes = properties.major * 10 + properties.minor < 86 ? 64 : 128,
                      .launchesCooperatively = properties.cooperativeLaunch != 0};
    // A build for older GPUs alone runs on newer ones, but has no code for clusters.
    if (properties.clusterLaunch == 0 || attributes.ptxVersion < 90) return capacity;
    for (unsigned size = 0; size < 3; ++size) capacity.clusters[size] = residentClusters(kernel, 2U << size);
    return capacity;
}

Schedule chooseSchedule(const Work& work, const Capacity& capacity, bool half) {
    if (work.cell.hasPeepholeMatrices || capacity.multiprocessors == 0) return {};
    Chooser chooser(work, capacity, stepwiseCycles(work, capacity, half));
    chooser.tryDepth(PersistentKernel::shallowDepth(work.cell.kind));
    chooser.tryDepth(PersistentKernel::deepDepth(work.cell.kind));
    return chooser.best();
}

std::string toString(const Schedule& schedule) {
    if (!schedule.team) return "stepwise";
    const Team& team = *schedule.team;
    std::string name = "persistent, one block";
    if (team.exchange != Exchange::Block) {
        name = fmt::format("persistent, a {} of {}", team.exchange == Exchange::Grid ? "grid" : "cluster", team.blocks);
    }
    if (team.samples > 1) name += fmt::format(" for {} samples", team.samples);
    if (schedule.teams > schedule.teamsPerLaunch) name += ", in turns";
    return name;
}

}  // namespace gyre::cuda4dnn::recurrent
