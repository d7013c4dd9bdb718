// Each float is turned into an int32 key that is larger for a better element, so that one comparison serves both
// directions, NaN and the two zeros.
//
// TopK has two methods. Insertion gives each lane a line of its own and keeps the lines' best elements sorted, without
// a branch: it suits many short lines, and lines that lie side by side. Filtering scans one line with whole vectors,
// and sets aside only the few elements that beat the worst of the best so far.

#include "kernels/ranking.hpp"

#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ranking.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.hpp"

#ifndef GYRE_KERNELS_RANKING_ONCE
#define GYRE_KERNELS_RANKING_ONCE
namespace gyre::kernels {
namespace {

/// Below every element's key.
constexpr int32_t kNoKey = INT32_MIN;

/// A key and a position in one number, which is lower for a better key, and among equal keys for a lower position.
using Candidate = uint64_t;

inline Candidate candidateOf(int32_t key, uint32_t position) {
    return static_cast<Candidate>(int64_t{INT32_MAX} - key) << 32 | position;
}
inline int32_t keyOf(Candidate candidate) { return static_cast<int32_t>(INT32_MAX - (candidate >> 32)); }
inline uint32_t positionOf(Candidate candidate) { return static_cast<uint32_t>(candidate); }

/// Filtering gathers this many candidates before it cuts them back to `count`, and may overshoot by a vector.
inline int64_t candidatesGathered(int64_t count) { return count + std::max<int64_t>(count, 32); }
inline int64_t candidateCapacity(int64_t count) { return engine::roundUp(candidatesGathered(count) + 64, 8); }

/// Moves the best `count` candidates to the front, the worst of them last.
HWY_NOINLINE void keepBest(Candidate* candidates, int64_t found, int64_t count) {
    std::nth_element(candidates, candidates + count - 1, candidates + found);
}

}  // namespace
}  // namespace gyre::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using lanes::Floats;
using lanes::kCount;
using lanes::kTag;

constexpr hn::RebindToSigned<hn::ScalableTag<float>> kIntegers;
using Integers = hn::Vec<decltype(kIntegers)>;

HWY_INLINE Integers every(int64_t value) { return hn::Set(kIntegers, static_cast<int32_t>(value)); }

class KeyMaker {
public:
    HWY_INLINE KeyMaker(Extreme extreme, bool isNaNBest)
        : flip_(every(extreme == Extreme::Largest ? 0 : INT32_MIN)),
          nanKey_(every(isNaNBest ? INT32_MAX : -INT32_MAX)) {}

    HWY_INLINE Integers operator()(Floats values) const {
        const Integers bits = hn::Xor(hn::BitCast(kIntegers, values), flip_);
        const Integers size = hn::And(bits, every(INT32_MAX));
        const Integers key = hn::IfThenElse(hn::Lt(bits, every(0)), hn::Sub(every(0), size), size);
        return hn::IfThenElse(hn::Gt(size, every(0x7F80'0000)), nanKey_, key);
    }
    /// The keys of the next `count` elements, if that is less than a vector, and then kNoKey.
    HWY_INLINE Integers part(const float* values, int64_t count) const {
        return hn::IfThenElse(hn::FirstN(kIntegers, static_cast<size_t>(count)), (*this)(hn::LoadU(kTag, values)),
                              every(kNoKey));
    }

private:
    Integers flip_;
    Integers nanKey_;
};

/// The best key that each lane has met, and its position.
struct Leaders {
    /// `ties` is 1 where an equal key takes the lead, and otherwise 0.
    HWY_INLINE void meet(Integers key, Integers position, Integers ties) {
        positions = hn::IfThenElse(hn::Gt(key, hn::Sub(keys, ties)), position, positions);
        keys = hn::Max(keys, key);
    }

    Integers keys;
    Integers positions;
};

HWY_INLINE Leaders noLeaders() { return {every(kNoKey + 1), every(0)}; }

/// With `fromEnd`, the candidate's position has all its bits flipped.
HWY_INLINE Candidate bestOfRun(const float* x, int64_t first, int64_t last, const KeyMaker& keys, bool fromEnd) {
    const Integers ties = every(fromEnd);
    Leaders leaders = noLeaders();
    Integers position = hn::Add(hn::Iota(kIntegers, 0), every(first));
    for (; first + kCount <= last; first += kCount, position = hn::Add(position, every(kCount))) {
        leaders.meet(keys(hn::LoadU(kTag, x + first)), position, ties);
    }
    if (first < last) leaders.meet(keys.part(x + first, last - first), position, ties);
    const Integers best = hn::MaxOfLanes(kIntegers, leaders.keys);
    const Integers ordered = hn::Xor(leaders.positions, every(fromEnd ? -1 : 0));
    const Integers among = hn::IfThenElse(hn::Eq(leaders.keys, best), ordered, every(INT32_MAX));
    return candidateOf(hn::GetLane(best), static_cast<uint32_t>(hn::GetLane(hn::MinOfLanes(kIntegers, among))));
}

}  // namespace

Candidate findBestOfRun(const float* x, int64_t first, int64_t last, Extreme extreme, bool fromEnd) {
    return bestOfRun(x, first, last, KeyMaker(extreme, true), fromEnd);
}

void findBestOfRows(const float* x, int64_t rows, int64_t size, Extreme extreme, bool fromEnd, int64_t* positions) {
    const KeyMaker keys(extreme, true);
    int64_t row = 0;
    for (; size < lanes::kShortestRowAlone && row + kCount <= rows; row += kCount) {
        Leaders leaders = noLeaders();
        for (int64_t k = 0; k < size; ++k) {
            const Floats values = hn::GatherIndex(kTag, x + row * size + k, lanes::rowStarts(size));
            leaders.meet(keys(values), every(k), every(fromEnd));
        }
        HWY_ALIGN int32_t found[kCount];
        hn::Store(leaders.positions, kIntegers, found);
        for (int64_t lane = 0; lane < kCount; ++lane) positions[row + lane] = found[lane];
    }
    for (; row < rows; ++row) {
        positions[row] = positionOf(bestOfRun(x + row * size, 0, size, keys, fromEnd)) ^ (fromEnd ? ~0U : 0U);
    }
}

// The leaders of many columns stay in L1, so that the rows are read in long runs, a few rows at a time.
void findBestOfColumns(const float* x, int64_t rows, int64_t stride, int64_t columns, Extreme extreme, bool fromEnd,
                       int64_t* positions) {
    constexpr int64_t kSpan = 1024;
    constexpr int64_t kRowsTogether = 4;
    const KeyMaker keys(extreme, true);
    const Integers ties = every(fromEnd);
    HWY_ALIGN int32_t best[kSpan];
    HWY_ALIGN int32_t found[kSpan];
    for (int64_t first = 0; first < columns; first += kSpan) {
        const int64_t span = std::min(kSpan, columns - first);
        for (int64_t top = 0; top < rows; top += kRowsTogether) {
            for (int64_t k = 0; k < span; k += kCount) {
                Leaders leaders =
                    top == 0 ? noLeaders() : Leaders{hn::Load(kIntegers, best + k), hn::Load(kIntegers, found + k)};
                for (int64_t step = 0; step < kRowsTogether; ++step) {
                    // Meeting the last row again changes nothing.
                    const int64_t row = std::min(top + step, rows - 1);
                    leaders.meet(keys(hn::LoadU(kTag, x + row * stride + first + k)), every(row), ties);
                }
                hn::Store(leaders.keys, kIntegers, best + k);
                hn::Store(leaders.positions, kIntegers, found + k);
            }
        }
        for (int64_t k = 0; k < span; ++k) positions[first + k] = found[k];
    }
}

int64_t rankingLanes() { return kCount; }

/// Ranks up to a vector of lines: neighbouring rows, or neighbouring columns of one slab. `scratch` holds two vectors
/// for each element that is kept.
void rankByInsertion(const float* x, const TopSelection& top, int64_t lines, float* values, int64_t* positions,
                     int32_t* scratch) {
    const int64_t size = top.split.size, inner = top.split.inner, count = top.count;
    const KeyMaker keys(top.extreme, top.extreme == Extreme::Largest);
    const Integers starts = inner == 1 ? hn::Min(lanes::rowStarts(size), every((lines - 1) * size)) : every(0);
    int32_t* const kept = scratch;
    int32_t* const places = scratch + count * kCount;
    for (int64_t k = 0; k < size; ++k) {
        // The next columns are ranked next, and no prefetcher follows so many rows.
        if (inner > 1) __builtin_prefetch(x + k * inner + kCount);
        const Integers key = keys(inner == 1 ? hn::GatherIndex(kTag, x + k, starts) : hn::LoadU(kTag, x + k * inner));
        int64_t slot = std::min(k, count - 1) * kCount;
        const Integers worst = k < count ? every(kNoKey) : hn::Load(kIntegers, kept + slot);
        const auto enters = hn::Gt(key, worst);
        if (hn::AllFalse(kIntegers, enters)) continue;
        // What the slot holds unless the element above moves down into it.
        Integers ownKey = hn::Max(key, worst);
        Integers ownPlace = k < count ? every(k) : hn::IfThenElse(enters, every(k), hn::Load(kIntegers, places + slot));
        for (; slot > 0; slot -= kCount) {
            const Integers aboveKey = hn::Load(kIntegers, kept + slot - kCount);
            const Integers abovePlace = hn::Load(kIntegers, places + slot - kCount);
            const auto movesDown = hn::Gt(key, aboveKey);
            hn::Store(hn::Min(aboveKey, ownKey), kIntegers, kept + slot);
            hn::Store(hn::IfThenElse(movesDown, abovePlace, ownPlace), kIntegers, places + slot);
            ownKey = hn::Max(key, aboveKey);
            ownPlace = hn::IfThenElse(movesDown, every(k), abovePlace);
        }
        hn::Store(ownKey, kIntegers, kept);
        hn::Store(ownPlace, kIntegers, places);
    }
    const int64_t sourceStep = inner == 1 ? size : 1, targetStep = inner == 1 ? count : 1;
    for (int64_t rank = 0; rank < count; ++rank) {
        for (int64_t line = 0; line < lines; ++line) {
            const int64_t place = places[rank * kCount + line];
            positions[line * targetStep + rank * inner] = place;
            values[line * targetStep + rank * inner] = x[line * sourceStep + place * inner];
        }
    }
}

/// Leaves in `candidates`, in any order, the best of elements [first, last) of a line, which are at least top.count.
void rankByFiltering(const float* line, int64_t first, int64_t last, const TopSelection& top, Candidate* candidates) {
    constexpr int64_t kBlock = 1024;
    const KeyMaker keys(top.extreme, top.extreme == Extreme::Largest);
    const int64_t inner = top.split.inner, count = top.count, enough = candidatesGathered(count);
    HWY_ALIGN float gathered[kBlock];
    Integers bar = every(kNoKey);
    int64_t found = 0;
    const auto sift = [&](Integers key, int64_t position) HWY_ATTR {
        const auto passes = hn::Gt(key, bar);
        if (HWY_LIKELY(hn::AllFalse(kIntegers, passes))) return;
        HWY_ALIGN int32_t each[kCount];
        hn::Store(key, kIntegers, each);
        uint8_t bytes[8] = {};
        hn::StoreMaskBits(kIntegers, passes, bytes);
        static_assert(kCount <= 16);
        for (unsigned bits = bytes[0] | bytes[1] << 8; bits != 0; bits &= bits - 1) {
            const int lane = std::countr_zero(bits);
            candidates[found++] = candidateOf(each[lane], static_cast<uint32_t>(position + lane));
        }
        if (found < enough) return;
        keepBest(candidates, found, count);
        found = count;
        bar = every(keyOf(candidates[count - 1]));
    };
    for (; first < last; first += kBlock) {
        const int64_t size = std::min(kBlock, last - first);
        for (int64_t k = 0; inner != 1 && k < size; ++k) gathered[k] = line[(first + k) * inner];
        const float* const block = inner == 1 ? line + first : gathered;
        int64_t k = 0;
        for (; k + kCount <= size; k += kCount) sift(keys(hn::LoadU(kTag, block + k)), first + k);
        if (k < size) sift(keys.part(block + k, size - k), first + k);
    }
    if (found > count) keepBest(candidates, found, count);
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {
namespace {

using engine::ceilDiv;
using engine::ThreadPool;

HWY_EXPORT(findBestOfRun);
HWY_EXPORT(findBestOfRows);
HWY_EXPORT(findBestOfColumns);
HWY_EXPORT(rankingLanes);
HWY_EXPORT(rankByInsertion);
HWY_EXPORT(rankByFiltering);

// Rough costs on AVX-512, from the TopK and ArgMax cases of test/perf/sweep.py.
constexpr double kScanNanoseconds = 0.06;
constexpr double kGatherNanoseconds = 0.6;
constexpr double kRowNanoseconds = 3;
constexpr double kSlotNanoseconds = 0.7;
constexpr double kCandidateNanoseconds = 20;

/// A line is shared among threads only in parts of at least this many elements.
constexpr int64_t kShortestPart = 1 << 15;
/// Beyond these, insertion's lists leave L1, and its offsets between rows near the end of 32 bits.
constexpr int64_t kMostInserted = 256;
constexpr int64_t kLongestInsertedLine = 1 << 24;
constexpr int64_t kWidestVectorBytes = 64;

/// 1 unless there are too few lines to give each thread its own.
int64_t partsOfLine(const AxisSplit& split, int64_t shortest, const ThreadPool& pool) {
    return split.lines() >= pool.threads() ? 1 : std::clamp<int64_t>(split.size / shortest, 1, pool.threads());
}

int64_t workerBytes(int64_t count) {
    return std::max(candidateCapacity(count) * int64_t{sizeof(Candidate)},
                    2 * std::min(count, kMostInserted) * kWidestVectorBytes);
}

/// How many of `size` elements in random order are among the best `count` so far when they arrive.
double expectedEntries(double size, double count) {
    return size <= count ? size : count * (1 + std::log(size / count));
}

void writeBest(const float* x, const TopSelection& top, int64_t line, Candidate* candidates, float* values,
               int64_t* positions) {
    const int64_t inner = top.split.inner;
    const float* const source = x + top.split.startOf(line);
    const int64_t target = AxisSplit{top.split.outer, top.count, inner}.startOf(line);
    std::sort(candidates, candidates + top.count);
    for (int64_t rank = 0; rank < top.count; ++rank) {
        positions[target + rank * inner] = positionOf(candidates[rank]);
        values[target + rank * inner] = source[positionOf(candidates[rank]) * inner];
    }
}

}  // namespace

void findFloatExtremes(const float* x, const AxisSplit& split, Extreme extreme, bool fromEnd, int64_t* positions,
                       ThreadPool& pool) {
    const int64_t size = split.size, inner = split.inner;
    const double lineCost = kScanNanoseconds * static_cast<double>(size);
    if (inner > 1) {
        constexpr int64_t kColumnsPerShare = 64;
        const int64_t shares = ceilDiv(inner, kColumnsPerShare);
        return pool.parallelFor(
            split.outer * shares, lineCost * kColumnsPerShare, [&](int64_t first, int64_t last, int) {
                for (int64_t slab = first / shares; slab * shares < last; ++slab) {
                    const int64_t left = std::max<int64_t>(first - slab * shares, 0) * kColumnsPerShare;
                    const int64_t right = std::min((last - slab * shares) * kColumnsPerShare, inner);
                    HWY_DYNAMIC_DISPATCH(findBestOfColumns)
                    (x + slab * size * inner + left, size, inner, right - left, extreme, fromEnd,
                     positions + slab * inner + left);
                }
            });
    }
    const int64_t parts = partsOfLine(split, kShortestPart, pool);
    if (parts == 1) {
        return pool.parallelFor(split.outer, kRowNanoseconds + lineCost, [&](int64_t first, int64_t last, int) {
            HWY_DYNAMIC_DISPATCH(findBestOfRows)
            (x + first * size, last - first, size, extreme, fromEnd, positions + first);
        });
    }
    std::array<Candidate, ThreadPool::kMaxThreads> best;
    for (int64_t row = 0; row < split.outer; ++row) {
        pool.run(parts, [&](int64_t part, int) {
            best[part] = HWY_DYNAMIC_DISPATCH(findBestOfRun)(x + row * size, size * part / parts,
                                                             size * (part + 1) / parts, extreme, fromEnd);
        });
        positions[row] = positionOf(*std::min_element(best.begin(), best.begin() + parts)) ^ (fromEnd ? ~0U : 0U);
    }
}

size_t TopSelection::scratchBytes(int threads) const { return static_cast<size_t>(workerBytes(count) * threads); }

void selectTopFloats(const float* x, const TopSelection& top, float* values, int64_t* positions, void* scratch,
                     ThreadPool& pool) {
    const AxisSplit& split = top.split;
    if (top.count == 1 && top.extreme == Extreme::Largest) {
        findFloatExtremes(x, split, top.extreme, false, positions, pool);
        for (int64_t slab = 0, line = 0; slab < split.outer; ++slab) {
            for (int64_t k = 0; k < split.inner; ++k, ++line) {
                values[line] = x[(slab * split.size + positions[line]) * split.inner + k];
            }
        }
        return;
    }
    const auto scratchOf = [&](int64_t worker) -> void* {
        return static_cast<std::byte*>(scratch) + worker * workerBytes(top.count);
    };

    // A group is the lines of one insertion.
    const int64_t lanes = HWY_DYNAMIC_DISPATCH(rankingLanes)();
    const int64_t neighbours = split.inner == 1 ? split.outer : split.inner;
    const int64_t groupsTogether = ceilDiv(neighbours, lanes);
    const int64_t groups = split.lines() / neighbours * groupsTogether;
    const auto size = static_cast<double>(split.size), count = static_cast<double>(top.count);
    const double groupCost = size * (split.inner == 1 ? kGatherNanoseconds : kScanNanoseconds) * lanes +
                             expectedEntries(size, count * lanes) * (count + 4) * kSlotNanoseconds;
    const double lineCost = size * (split.inner == 1 ? kScanNanoseconds : 2 * kGatherNanoseconds) +
                            (expectedEntries(size, count) + count + 4) * kCandidateNanoseconds;
    if (top.count <= kMostInserted && split.size <= kLongestInsertedLine &&
        groups * groupCost < split.lines() * lineCost) {
        const AxisSplit kept{split.outer, top.count, split.inner};
        return pool.parallelFor(groups, groupCost, [&](int64_t first, int64_t last, int worker) {
            for (int64_t group = first; group < last; ++group) {
                const int64_t offset = group % groupsTogether * lanes;
                const int64_t line = group / groupsTogether * neighbours + offset;
                HWY_DYNAMIC_DISPATCH(rankByInsertion)
                (x + split.startOf(line), top, std::min(lanes, neighbours - offset), values + kept.startOf(line),
                 positions + kept.startOf(line), static_cast<int32_t*>(scratchOf(worker)));
            }
        });
    }

    const auto filter = [&](int64_t line, int64_t first, int64_t last, int64_t worker) {
        auto* const candidates = static_cast<Candidate*>(scratchOf(worker));
        HWY_DYNAMIC_DISPATCH(rankByFiltering)(x + split.startOf(line), first, last, top, candidates);
        return candidates;
    };
    // Each part finds `count` elements of its own, which has to be a small share of its work.
    const int64_t parts = partsOfLine(split, std::max(kShortestPart, 64 * top.count), pool);
    if (parts == 1) {
        return pool.parallelFor(split.lines(), lineCost, [&](int64_t first, int64_t last, int worker) {
            for (int64_t line = first; line < last; ++line) {
                writeBest(x, top, line, filter(line, 0, split.size, worker), values, positions);
            }
        });
    }
    auto* const merged = static_cast<Candidate*>(scratch);
    for (int64_t line = 0; line < split.lines(); ++line) {
        pool.run(parts, [&](int64_t part, int) {
            filter(line, split.size * part / parts, split.size * (part + 1) / parts, part);
        });
        for (int64_t part = 1; part < parts; ++part) {
            std::copy_n(static_cast<const Candidate*>(scratchOf(part)), top.count, merged + part * top.count);
        }
        keepBest(merged, parts * top.count, top.count);
        writeBest(x, top, line, merged, values, positions);
    }
}

}  // namespace gyre::kernels
#endif
