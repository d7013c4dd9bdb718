#pragma once

// What the recurrent kernels are told. Each `enqueue` launches one. Offsets are ints: the node declines what needs
// more.

#include "core/work/recurrent.hpp"
#include "cuda4dnn/kernels/addressing.hpp"

#include <cuda_runtime_api.h>

namespace gyre::cuda4dnn::recurrent {

using engine::work::Cell;
using Work = engine::work::Recurrent;

/// Copies a weight from its convention's layout into rows of `rowStride`, which it pads with zeros.
struct PackKernel {
    void enqueue(cudaStream_t stream) const;

    const float* source = nullptr;
    Work::Gates layout{};
    int directions = 1;
    int units = 0;
    /// float32 or float16.
    Elements target{};
    int rowStride = 0;
    /// Where each direction's gates begin in the target.
    int firsts[2][4] = {};
};

/// X of any type and strides, with its mask.
struct MaskedInput {
    Elements elements{};
    Work::Layout layout{};
    int features = 0;
    const float* mask = nullptr;
};

/// Copies X to where cuBLAS can multiply it: [steps, batch] rows of float32 or float16.
struct GatherKernel {
    void enqueue(cudaStream_t stream) const;

    MaskedInput x{};
    int steps = 0;
    int batch = 0;
    Elements target{};
    int rowStride = 0;
};

/// All the steps of a layer, once X has been multiplied by W. A null tensor is absent.
struct Scan {
    struct Layout {
        int step = 0;
        int sample = 0;
        int direction = 0;
    };

    /// Only the steps within a sample's length are written, and with sumsDirections they are added to.
    struct Sequence {
        Elements elements{};
        Layout layout{};
    };

    Cell cell{};
    /// It has the default activations and no clip, for which the kernels have shorter code.
    bool isUsual = false;
    int steps = 0;
    int batch = 0;
    int units = 0;
    int gates = 0;
    int directions = 1;
    bool reverses = false;
    bool sumsDirections = false;
    bool alignsRight = false;

    /// [gate][unit] at each place.
    const float* fromInput = nullptr;
    Layout fromInputLayout{};
    /// [direction][gate][unit]
    const float* inputBias = nullptr;
    const float* recurrentBias = nullptr;
    const float* peepholeVectors = nullptr;

    /// One that is out of range is reported in the two fields of an engine::DataFault, and counts as 0.
    Elements lengths{};
    std::int64_t* isRaised = nullptr;
    std::int64_t* culprit = nullptr;

    const float* initialH = nullptr;
    const float* initialC = nullptr;
    const float* cellMask = nullptr;
    float* finalH = nullptr;
    float* finalC = nullptr;
    Layout stateLayout{};
    Sequence everyH{};
    Sequence everyC{};
};

/// How the blocks of a team give each other their units of h.
enum class Exchange {
    /// There is one block, so __syncthreads does.
    Block,
    /// They write into each other's shared memory, and meet at the cluster's barrier.
    Cluster,
    /// Through mailboxes in the device's memory, in a cooperative launch.
    Grid,
};

/// The blocks that hold one direction's R in their registers, and take some samples through all the steps.
struct Team {
    static constexpr int kMostThreads = 256;
    /// What any kernel may have without asking.
    static constexpr size_t kMostSharedBytes = 48 << 10;

    constexpr int threads() const { return unitsPerBlock * lanes; }
    /// The length of h with its padding, which is a power of two.
    constexpr int width() const { return lanes * depth; }
    /// Two generations of h for each sample. The team has that many floats in each block, and as many mailboxes.
    constexpr int slots() const { return 2 * samples * width(); }

    Exchange exchange = Exchange::Block;
    int blocks = 1;
    /// Enough to fill whole warps. Each block of a Grid has at least one of the layer's units.
    int unitsPerBlock = 1;
    /// The threads that share a unit's rows of R, a power of two up to 32, and the weights of a row that each holds.
    int lanes = 1;
    int depth = 1;
    /// No more than the lanes, each of which finishes one sample.
    int samples = 1;
};

/// Runs teams [firstTeam, firstTeam + teams), which are numbered by group of samples and then by direction.
struct PersistentKernel {
    /// The values of Team::depth that are compiled. The deeper one takes half of a thread's registers.
    static constexpr int shallowDepth(Cell::Kind kind) { return kind == Cell::Kind::Rnn ? 32 : 16; }
    static constexpr int deepDepth(Cell::Kind kind) { return kind == Cell::Kind::Rnn ? 128 : 32; }
    /// For the runtime's queries.
    static const void* function(const Cell& cell, int depth);

    void enqueue(cudaStream_t stream) const;

    Scan scan{};
    Team team{};
    int firstTeam = 0;
    int teams = 1;
    /// R as [direction][gate][unit] rows of float32 or float16, padded to a multiple of kWide.
    Elements weights{};
    int rowStride = 0;
    /// For a Grid: Team::slots() for each team of the layer, all zero.
    std::uint64_t* mailboxes = nullptr;
};

/// A cell that multiplies something that it has computed in the same step takes two passes: the first gives the LSTM's
/// new c for a matrix of peepholes, or the GRU's reset * h.
enum class Pass { Start, Only, First, Second };

/// What lies between the products of the stepwise path. Its tensors are [direction][sample] rows.
struct StepKernel {
    void enqueue(cudaStream_t stream) const;

    Scan scan{};
    /// Start loads the initial states, and comes before step 0.
    Pass pass = Pass::Start;
    int step = 0;
    /// [gate][unit] in each row.
    float* fromH = nullptr;
    float* h = nullptr;
    float* c = nullptr;
    /// What R multiplies next, in float32 or float16.
    Elements factor{};
    int factorStride = 0;
};

struct SruKernel {
    void enqueue(cudaStream_t stream) const;

    Scan scan{};
    MaskedInput x{};
};

}  // namespace gyre::cuda4dnn::recurrent
