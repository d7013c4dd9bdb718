// All the steps of an LSTM, GRU or RNN in one launch, with R in registers.
//
// Some lanes of a warp share a unit: each holds a slice of that unit's row of every gate. For each of the team's
// samples they multiply their slices by h, which lies in shared memory, and add up by shuffles. Lane s keeps the sums
// of sample s, and with them its c. It finishes the cell, and hands its element of the new h to every block of the
// team.
//
// h has two generations, so one barrier a round is enough: whoever writes a generation has passed the barrier that its
// last readers came to.

#include "cuda4dnn/kernels/intrinsics.cuh"
#include "cuda4dnn/recurrent/cells.cuh"

namespace gyre::cuda4dnn::recurrent {
namespace {

using std::uint64_t;

constexpr unsigned kWholeWarp = ~0u;
/// Mailboxes that a thread reads before it looks at any, so that their latencies overlap.
constexpr int kPolledAtOnce = 8;

/// The vector that R multiplies, for each of the team's samples, as a block sees it.
///
/// A Grid has no barrier. A mailbox holds a value and the number of its round in one word, which is written and read
/// whole, so a reader waits for just the data and needs no fence. A block can post for round r + 2, over round r, only
/// after it has every block's post for r + 1, and those were made after reading r.
class SharedVector {
public:
    __device__ SharedVector(const PersistentKernel& work, int team, int samples)
        : team_(work.team),
          units_(work.scan.units),
          used_(samples * team_.width()),
          slots_(dynamicShared<float>()),
          mailboxes_(team_.exchange == Exchange::Grid ? work.mailboxes + size_t{1} * team * team_.slots() : nullptr) {}

    /// Also clears the padding, which nothing writes later.
    __device__ void start(const Scan& scan, int direction, int firstSample) {
        for (int slot = static_cast<int>(threadIdx.x); slot < team_.slots(); slot += team_.threads()) {
            const int sample = firstSample + slot / team_.width();
            slots_[slot] = isUsed(slot) ? loadState(scan, scan.initialH, direction, sample, unitOf(slot)) : 0;
        }
        if (team_.exchange == Exchange::Cluster) {
            arriveInCluster();
            waitInCluster();
        } else {
            __syncthreads();
        }
    }

    __device__ const float* of(int sample) const { return slots_ + generation() + sample * team_.width(); }

    /// Begins a round. All threads call this and then receive(); between the two they may do other work.
    __device__ void post(bool hasValue, int sample, int unit, float value) {
        ++round_;
        const int slot = generation() + sample * team_.width() + unit;
        if (team_.exchange == Exchange::Cluster) {
            for (int rank = 0; hasValue && rank < team_.blocks; ++rank) *inBlockOfCluster(slots_ + slot, rank) = value;
            arriveInCluster();
        } else if (hasValue && team_.exchange == Exchange::Grid) {
            mailboxes_[slot] = uint64_t{round_} << 32 | __float_as_uint(value);
        } else if (hasValue) {
            slots_[slot] = value;
        }
    }

    __device__ void receive() {
        if (team_.exchange == Exchange::Cluster) return waitInCluster();
        if (team_.exchange == Exchange::Grid) {
            for (int first = static_cast<int>(threadIdx.x); first < used_; first += kPolledAtOnce * team_.threads()) {
                while (!collect(first)) yieldWhileSpinning();
            }
        }
        __syncthreads();
    }

private:
    __device__ int generation() const { return round_ % 2 == 0 ? 0 : team_.slots() / 2; }
    __device__ int unitOf(int slot) const { return slot & (team_.width() - 1); }
    __device__ bool isUsed(int slot) const { return slot < used_ && unitOf(slot) < units_; }

    /// Copies some mailboxes into shared memory, and returns whether all were of this round.
    __device__ bool collect(int first) {
        uint64_t words[kPolledAtOnce];
#pragma unroll
        for (int k = 0; k < kPolledAtOnce; ++k) {
            const int slot = first + k * team_.threads();
            words[k] = isUsed(slot) ? mailboxes_[generation() + slot] : uint64_t{round_} << 32;
        }
        bool areNew = true;
#pragma unroll
        for (int k = 0; k < kPolledAtOnce; ++k) {
            const int slot = first + k * team_.threads();
            if (slot < used_) slots_[generation() + slot] = __uint_as_float(static_cast<unsigned>(words[k]));
            areNew = areNew && words[k] >> 32 == round_;
        }
        return areNew;
    }

    const Team& team_;
    int units_;
    /// The slots of one generation that belong to a sample.
    int used_;
    float* slots_;
    volatile uint64_t* mailboxes_;
    unsigned round_ = 0;
};

/// A thread's slice of its unit's rows of R. The lanes take turns by kWide columns, so they read neighbouring banks.
template <int kGates, int kDepth>
class HeldWeights {
public:
    __device__ HeldWeights(const PersistentKernel& work, int direction, int unit, int lane)
        : lanes_(work.team.lanes), lane_(lane) {
        if (work.weights.type == DataType::Float16) {
            load<__half>(work, direction, unit);
        } else {
            load<float>(work, direction, unit);
        }
    }

    /// Multiplies gates [kFirst, kLast) by each sample's vector, and gives lane s the sums of sample s.
    template <int kFirst, int kLast>
    __device__ __forceinline__ void multiply(const SharedVector& vector, int samples, PerGate& own) const {
        // Independent sums for each gate: four in all cover the latency of a multiply-add.
        constexpr int kChains = 4 / (kLast - kFirst);
        for (int sample = 0; sample < samples; ++sample) {
            const Lanes<kWide>* parts = reinterpret_cast<const Lanes<kWide>*>(vector.of(sample)) + lane_;
            float sums[kGates][kChains] = {};
#pragma unroll
            for (int part = 0; part < kParts; ++part) {
                const Lanes<kWide> h = parts[part * lanes_];
#pragma unroll
                for (int k = 0; k < kWide; ++k) {
#pragma unroll
                    for (int gate = kFirst; gate < kLast; ++gate) {
                        sums[gate][k % kChains] += held_[gate][part * kWide + k] * h[k];
                    }
                }
            }
#pragma unroll
            for (int gate = kFirst; gate < kLast; ++gate) {
#pragma unroll
                for (int chain = 1; chain < kChains; ++chain) sums[gate][0] += sums[gate][chain];
            }
            for (int flip = lanes_ >> 1; flip > 0; flip >>= 1) {
#pragma unroll
                for (int gate = kFirst; gate < kLast; ++gate) {
                    sums[gate][0] += __shfl_xor_sync(kWholeWarp, sums[gate][0], flip);
                }
            }
#pragma unroll
            for (int gate = kFirst; gate < kLast; ++gate) own[gate] = lane_ == sample ? sums[gate][0] : own[gate];
        }
    }

private:
    static constexpr int kParts = kDepth / kWide;

    template <typename T>
    __device__ __forceinline__ void load(const PersistentKernel& work, int direction, int unit) {
        const int units = work.scan.units;
#pragma unroll
        for (int gate = 0; gate < kGates; ++gate) {
#pragma unroll
            for (int part = 0; part < kParts; ++part) {
                const int column = (part * lanes_ + lane_) * kWide;
                const bool exists = unit < units && column < units;
                // A load that is always made needs no branch, so all are in flight together.
                const int at = exists ? ((direction * kGates + gate) * units + unit) * work.rowStride + column : 0;
                const Lanes<kWide, T> values = lanesAt<kWide, T>(work.weights, at);
#pragma unroll
                for (int k = 0; k < kWide; ++k) held_[gate][part * kWide + k] = exists ? float(values[k]) : 0;
            }
        }
    }

    int lanes_;
    int lane_;
    float held_[kGates][kDepth];
};

template <Cell::Kind kKind, bool kTwoPasses, int kDepth>
__global__ void __launch_bounds__(Team::kMostThreads, 1) runTeam(const __grid_constant__ PersistentKernel work) {
    constexpr int kGates = kKind == Cell::Kind::Lstm ? 4 : kKind == Cell::Kind::Gru ? 3 : 1;
    const Scan& scan = work.scan;
    const int team = work.firstTeam + static_cast<int>(blockIdx.y);
    const int direction = team % scan.directions;
    const int firstSample = team / scan.directions * work.team.samples;
    const int samples = min(work.team.samples, scan.batch - firstSample);
    const int lane = static_cast<int>(threadIdx.x) % work.team.lanes;
    const int index = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x) / work.team.lanes;
    const HeldWeights<kGates, kDepth> weights(work, direction, index, lane);

    // A thread without a cell of its own reads another's, and writes nothing.
    const bool hasCell = lane < samples && index < scan.units;
    const Unit unit(scan, direction, firstSample + (hasCell ? lane : 0), hasCell ? index : 0);
    const int ownSteps = hasCell ? unit.length() : 0;
    int steps = 0;
    for (int sample = 0; sample < samples; ++sample) steps = max(steps, lengthOf(scan, firstSample + sample));

    Terms terms(scan, unit, kGates);
    if (ownSteps > 0) terms.fromInput = unit.fromInput(0, kGates);
    float h = unit.state(scan.initialH);
    float c = unit.state(scan.initialC);
    SharedVector vector(work, team, samples);
    vector.start(scan, direction, firstSample);

    for (int step = 0; step < steps; ++step) {
        weights.template multiply<0, kTwoPasses ? 2 : kGates>(vector, samples, terms.fromH);
        if constexpr (kTwoPasses) {
            float reset = 0;
            withEquations(scan, direction, [&](const auto& equations) { reset = equations.gruReset(terms); });
            vector.post(hasCell, lane, index, reset * h);
            vector.receive();
            weights.template multiply<2, 3>(vector, samples, terms.fromH);
        }
        if (step < ownSteps) {
            withEquations(scan, direction,
                          [&](const auto& equations) { equations.finish(kKind, kTwoPasses, terms, h, c); });
        }
        // The device's memory is used only after the post, which in a cluster would wait for it.
        vector.post(hasCell, lane, index, h);
        if (step + 1 < ownSteps) terms.fromInput = unit.fromInput(step + 1, kGates);
        if (step < ownSteps) unit.storeStep(step, h, c);
        vector.receive();
    }
    if (hasCell) unit.storeFinal(h, c);
}

using Kernel = void (*)(PersistentKernel);

template <Cell::Kind kKind, bool kTwoPasses = false>
Kernel kernelOfDepth(int depth) {
    constexpr int kShallow = PersistentKernel::shallowDepth(kKind), kDeep = PersistentKernel::deepDepth(kKind);
    return depth == kShallow ? runTeam<kKind, kTwoPasses, kShallow> : runTeam<kKind, kTwoPasses, kDeep>;
}

Kernel kernelFor(const Cell& cell, int depth) {
    if (cell.kind == Cell::Kind::Lstm) return kernelOfDepth<Cell::Kind::Lstm>(depth);
    if (cell.kind == Cell::Kind::Rnn) return kernelOfDepth<Cell::Kind::Rnn>(depth);
    return cell.linearBeforeReset ? kernelOfDepth<Cell::Kind::Gru>(depth) : kernelOfDepth<Cell::Kind::Gru, true>(depth);
}

}  // namespace

const void* PersistentKernel::function(const Cell& cell, int depth) {
    return reinterpret_cast<const void*>(kernelFor(cell, depth));
}

void PersistentKernel::enqueue(cudaStream_t stream) const {
    const auto blocks = static_cast<unsigned>(team.blocks);
    launch(kernelFor(scan.cell, team.depth),
           {.stream = stream,
            .grid = dim3(blocks, static_cast<unsigned>(teams)),
            .block = dim3(static_cast<unsigned>(team.threads())),
            .sharedBytes = static_cast<size_t>(team.slots()) * sizeof(float),
            .clusterBlocks = team.exchange == Exchange::Cluster ? blocks : 1,
            .cooperative = team.exchange == Exchange::Grid},
           *this);
}

}  // namespace gyre::cuda4dnn::recurrent
