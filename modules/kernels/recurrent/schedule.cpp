#include "kernels/recurrent/schedule.hpp"

#include <unistd.h>

#include <algorithm>

namespace gyre::kernels::recurrent {
namespace {

using engine::ceilDiv;

// A rough model of one core, measured on Skylake-SP. It only has to rank schedules.
constexpr double kMultipliesPerNanosecond = 45;
constexpr double kCachedBytesPerNanosecond = 70;
constexpr double kUncachedBytesPerNanosecond = 14;
constexpr double kNanosecondsPerActivation = 0.5;
/// One ThreadPool::run, with fetching the other threads' share of h.
constexpr double kBarrierNanoseconds = 1200;

constexpr int64_t kLevel1Bytes = 32 << 10;

/// More samples than this gain nothing from sharing a read of the weights, and push their sums out of the cache.
constexpr int64_t kLargestGroup = 96;

double level2Bytes() {
    long bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    static const long reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
    bytes = reported;
#endif
    return bytes > 0 ? static_cast<double>(bytes) : 512 << 10;
}

/// One direction's sizes, and the time that its parts take.
class Costs {
public:
    Costs(const Problem& problem, bool halfWeights)
        : elementBytes(static_cast<double>(sizeOf(problem.type))),
          weightBytes(halfWeights && problem.type == DataType::Float32 ? 2 : elementBytes),
          columns(static_cast<double>(problem.gates * blocksOf(problem.units) * kBlockUnits)),
          inputWeights(columns * static_cast<double>(problem.inputSize)),
          recurrentWeights(problem.hasRecurrentProduct() ? columns * static_cast<double>(problem.units) : 0) {}

    /// Each slice stays in its thread's cache as far as it fits.
    double product(double weights, int64_t rows, int64_t slices) const {
        const double bytes = weights * weightBytes / static_cast<double>(slices);
        const double cached = std::min(bytes, level2Bytes() * 0.75);
        const double reading = cached / kCachedBytesPerNanosecond + (bytes - cached) / kUncachedBytesPerNanosecond;
        const double multiplies = weights * static_cast<double>(rows) / static_cast<double>(slices);
        return std::max(reading, multiplies / kMultipliesPerNanosecond);
    }

    double step(int64_t rows, int64_t slices) const {
        const double activations = columns * static_cast<double>(rows) / static_cast<double>(slices);
        return product(recurrentWeights, rows, slices) + activations * kNanosecondsPerActivation;
    }

    const double elementBytes;
    const double weightBytes;
    const double columns;
    const double inputWeights;
    const double recurrentWeights;
};

/// The number of slices, at most `limit`, for which `nanoseconds(slices)` and the barriers are least.
template <typename Estimate>
std::pair<int64_t, double> bestSlices(int64_t limit, double barriers, const Estimate& nanoseconds) {
    std::pair<int64_t, double> best{1, nanoseconds(1)};
    for (int64_t slices = 2; slices <= limit; ++slices) {
        // A barrier grows slowly with the threads that meet at it.
        const double time =
            nanoseconds(slices) + barriers * kBarrierNanoseconds * (0.8 + 0.1 * static_cast<double>(slices));
        if (time < best.second) best = {slices, time};
    }
    return best;
}

/// Where W and R fit in the cache together, few enough rows that their sums fit as well. Otherwise each turn from R to
/// W and back reads both again, so turns should be rare.
int64_t chooseInputRows(const Problem& problem, const Costs& costs, int64_t groupSize) {
    constexpr int64_t kFewestRows = 48;
    constexpr int64_t kMostRows = 192;
    const double spareBytes = level2Bytes() * 0.75 - (costs.inputWeights + costs.recurrentWeights) * costs.weightBytes;
    const bool allFits = spareBytes > kFewestRows * costs.columns * costs.elementBytes;
    const double inputsThatFit = level2Bytes() * 0.4 / (static_cast<double>(problem.inputSize) * costs.elementBytes);
    const int64_t rows =
        allFits ? kFewestRows : std::clamp(static_cast<int64_t>(inputsThatFit), kFewestRows, kMostRows);
    return groupSize * std::max<int64_t>(1, std::min(problem.steps, rows / groupSize));
}

/// Looking ahead halves the bytes that a step reads, but leaves nothing useful in the cache for the next.
int64_t chooseStageBlocks(const Problem& problem, const Costs& costs, int64_t groupSize, int64_t slices) {
    constexpr int64_t kStages = 16;
    constexpr int64_t kMostSamples = 16;
    const double bytes = costs.recurrentWeights * costs.weightBytes / static_cast<double>(slices);
    if (problem.takesTwoPasses() || problem.steps < 3 || groupSize > kMostSamples || bytes < 1.75 * level2Bytes()) {
        return 0;
    }
    // Each slice of a stage should fill the widest tile.
    const int64_t smallest = slices * (problem.gates == 4 ? 1 : 4);
    return engine::roundUp(ceilDiv(blocksOf(problem.units), kStages), smallest);
}

}  // namespace

Schedule chooseSchedule(const Problem& problem, int threads, bool halfWeights) {
    if (problem.batch == 0) return {};
    const Costs costs(problem, halfWeights);
    const auto steps = static_cast<double>(problem.steps);
    const int64_t mostSlices = std::min<int64_t>(threads, blocksOf(problem.units));

    // Returns the schedule for so many groups, and the time of one scan.
    const auto scanOf = [&](int64_t groups, bool inParallel) {
        const int64_t groupSize = ceilDiv(problem.batch, groups);
        const int64_t inputRows = chooseInputRows(problem, costs, groupSize);
        const int64_t limit = inParallel ? 1 : mostSlices;
        const double turnsPerStep = static_cast<double>(groupSize) / static_cast<double>(inputRows);
        const double barriers = !problem.hasRecurrentProduct() ? turnsPerStep : problem.takesTwoPasses() ? 2 : 1;
        const auto [stepSlices, stepTime] =
            bestSlices(limit, barriers, [&](int64_t slices) { return costs.step(groupSize, slices); });
        const auto [inputSlices, inputTime] = bestSlices(limit, stepSlices > 1 ? 1 : 4, [&](int64_t slices) {
            return costs.product(costs.inputWeights, inputRows, slices);
        });
        const int64_t stageBlocks = chooseStageBlocks(problem, costs, groupSize, stepSlices);
        return std::pair{Schedule{groups, inParallel, stepSlices, inputSlices, inputRows, stageBlocks},
                         steps * (stepTime + inputTime * turnsPerStep)};
    };

    const int64_t fewestGroups = ceilDiv(problem.batch, kLargestGroup);
    const auto [sliced, slicedScan] = scanOf(fewestGroups, false);
    if (threads == 1) return sliced;

    const int64_t apart = problem.sumsDirections ? 1 : problem.directions;
    const int64_t groups = std::min(problem.batch, ceilDiv(engine::roundUp(fewestGroups * apart, threads), apart));
    const auto [parallel, parallelScan] = scanOf(groups, true);
    const int64_t scansInTurn = ceilDiv(groups * apart, threads) * (problem.directions / apart);
    const double parallelTime = static_cast<double>(scansInTurn) * parallelScan + 3 * kBarrierNanoseconds;
    return parallelTime < static_cast<double>(fewestGroups * problem.directions) * slicedScan ? parallel : sliced;
}

bool gainsFromHalfPrecision(const GateLayout& layout) {
    return layout.depth > 1 && layout.total() / layout.directions * int64_t{sizeof(float)} > kLevel1Bytes;
}

}  // namespace gyre::kernels::recurrent
