#include "kernels/recurrent/schedule.hpp"

#include "kernels/strips/digits.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>

namespace gyre::kernels::recurrent {
namespace {

using engine::ceilDiv;

// A rough model of one core, measured on Skylake-SP. It only has to rank schedules.
constexpr double kMultipliesPerNanosecond = 45;
/// From the level 2 cache. There, widening float16 takes the time that its size saves.
constexpr double kCachedFloatsPerNanosecond = 17;
constexpr double kCachedIntegersPerNanosecond = 60;
constexpr double kUncachedBytesPerNanosecond = 14;
constexpr double kNanosecondsPerActivation = 0.5;
/// One ThreadPool::run, with fetching the other threads' share of h.
constexpr double kBarrierNanoseconds = 1200;

/// What a stage of looking ahead costs, alone and among threads, in waiting and in weights no longer found in the
/// cache.
constexpr double kStageNanoseconds = 250;
constexpr double kSharedStageNanoseconds = 3000;
/// The share of the shorter of reading and multiplying that fails to hide behind the longer.
constexpr double kUnhiddenShare = 0.25;
/// Scans that are apart anyway, such as two directions, run this much better side by side than the model thinks: each
/// can look ahead, and neither waits for the other's slow moments.
constexpr double kWholeScanAdvantage = 1.35;

/// The part of the level 2 cache that weights can count on, beside the sums and with pages that lie anywhere.
constexpr double kUsableCache = 0.75;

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

/// Of a multiplication, where one in float32 costs 1.
double relativeCost(const Problem& problem, Storage storage) {
    if (!isInteger(storage)) return 1;
    return Digits({.storage = storage}, problem.ranges == Ranges::None ? kUnrangedBits : 8, {0, problem.units}).cost();
}

/// One direction's sizes, and the time that its parts take.
class Costs {
public:
    Costs(const Problem& problem, Storage storage)
        : elementBytes(static_cast<double>(sizeOf(problem.type))),
          weightBytes(static_cast<double>(bitsOf(storage)) / 8),
          cachedWeightsPerNanosecond(isInteger(storage) ? kCachedIntegersPerNanosecond : kCachedFloatsPerNanosecond),
          multipliesPerNanosecond(kMultipliesPerNanosecond / relativeCost(problem, storage)),
          columns(static_cast<double>(problem.gates * blocksOf(problem.units) * kBlockUnits)),
          inputWeights(columns * static_cast<double>(problem.inputSize)),
          recurrentWeights(problem.hasRecurrentProduct() ? columns * static_cast<double>(problem.units) : 0) {}

    /// Each slice stays in its thread's cache as far as it fits.
    double reading(double weights, int64_t slices) const {
        const double own = weights / static_cast<double>(slices);
        const double cached = std::min(own, level2Bytes() * kUsableCache / weightBytes);
        return cached / cachedWeightsPerNanosecond + (own - cached) * weightBytes / kUncachedBytesPerNanosecond;
    }

    double multiplying(double weights, int64_t rows, int64_t slices) const {
        return weights * static_cast<double>(rows) / static_cast<double>(slices) / multipliesPerNanosecond;
    }

    double product(double weights, int64_t rows, int64_t slices) const {
        const auto [shorter, longer] = std::minmax({reading(weights, slices), multiplying(weights, rows, slices)});
        return longer + kUnhiddenShare * shorter;
    }

    double step(int64_t rows, int64_t slices) const {
        const double activations = columns * static_cast<double>(rows) / static_cast<double>(slices);
        return product(recurrentWeights, rows, slices) + activations * kNanosecondsPerActivation;
    }

    const double elementBytes;
    const double weightBytes;
    const double cachedWeightsPerNanosecond;
    const double multipliesPerNanosecond;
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
    const double spareBytes =
        level2Bytes() * kUsableCache - (costs.inputWeights + costs.recurrentWeights) * costs.weightBytes;
    const bool allFits = spareBytes > kFewestRows * costs.columns * costs.elementBytes;
    // The rows of X pass again for each tile of W, so they may take half of the cache.
    const double inputsThatFit =
        level2Bytes() * kUsableCache / 2 / (static_cast<double>(problem.inputSize) * costs.elementBytes);
    const int64_t rows =
        allFits ? kFewestRows : std::clamp(static_cast<int64_t>(inputsThatFit), kFewestRows, kMostRows);
    const int64_t steps = std::max<int64_t>(1, rows / groupSize);
    // A few more rows cost less than a second turn for them.
    return groupSize * (problem.steps <= steps + steps / 3 ? std::max<int64_t>(1, problem.steps) : steps);
}

/// Looking ahead pays where a step waits for its weights. In S stages it reads (1 + 1 / S) / 2 of them.
int64_t chooseStageBlocks(const Problem& problem, const Costs& costs, int64_t groupSize, int64_t slices) {
    constexpr int64_t kMostSamples = 6;
    constexpr double kClearMargin = 1.5;
    const double reading = costs.reading(costs.recurrentWeights, slices);
    const double bestStages = std::sqrt(reading / 2 / (slices == 1 ? kStageNanoseconds : kSharedStageNanoseconds));
    if (problem.takesTwoPasses() || problem.ranges != Ranges::None || problem.steps < 3 || groupSize > kMostSamples ||
        bestStages < 2.25 || reading < kClearMargin * costs.multiplying(costs.recurrentWeights, groupSize, slices)) {
        return 0;
    }
    // Each slice of a stage should be whole tiles, which are four strips wide.
    const int64_t multiple = slices * (problem.gates == 4 ? 1 : 4);
    const int64_t blocks = blocksOf(problem.units);
    const int64_t size =
        multiple * std::max(1L, std::lround(static_cast<double>(blocks) / bestStages / static_cast<double>(multiple)));
    return size < blocks ? size : 0;
}

}  // namespace

Schedule chooseSchedule(const Problem& problem, int threads, Storage narrow) {
    if (problem.batch == 0) return {};
    const Costs costs(problem, narrow);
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

    const bool sharesRanges = problem.ranges == Ranges::OfBatch;
    const int64_t fewestGroups = sharesRanges ? 1 : ceilDiv(problem.batch, kLargestGroup);
    const auto [sliced, slicedScan] = scanOf(fewestGroups, false);
    if (threads == 1) return sliced;

    const int64_t apart = problem.sumsDirections ? 1 : problem.directions;
    const int64_t groups =
        sharesRanges ? 1 : std::min(problem.batch, ceilDiv(engine::roundUp(fewestGroups * apart, threads), apart));
    const auto [parallel, parallelScan] = scanOf(groups, true);
    const int64_t scansInTurn = ceilDiv(groups * apart, threads) * (problem.directions / apart);
    const double parallelTime = static_cast<double>(scansInTurn) * parallelScan + 3 * kBarrierNanoseconds;
    const double slicedTime = static_cast<double>(fewestGroups * problem.directions) * slicedScan;
    return parallelTime < slicedTime * (groups == fewestGroups && apart * groups > 1 ? kWholeScanAdvantage : 1)
               ? parallel
               : sliced;
}

}  // namespace gyre::kernels::recurrent
