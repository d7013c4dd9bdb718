#pragma once

// The steps of a model whose paired states are caches of keys and values. The stream holds each cache with room to
// spare, and the attention layers append to it in place. So the layers' shapes, and their plan, change only when the
// room runs out and is doubled. graph/key_caches.hpp says how the model is cut for that.

#include "graph/key_caches.hpp"
#include "runtime/compiler.hpp"
#include "runtime/scheduler.hpp"

namespace gyre::engine {

/// Immutable, and shared by the streams of a model.
struct Decoder {
    /// `inputs` are those of `whole` for some step, and have no elements. Null if the model can't be run so.
    static std::unique_ptr<const Decoder> of(std::shared_ptr<const Program> whole, std::span<const PairedPorts> pairs,
                                             std::span<const ValueFacts> inputs, const ModelFacts& facts,
                                             const Compiler& compiler);

    /// These are as in SplitDecoder.
    std::vector<PairedPorts> caches;
    std::vector<size_t> growingAxes;
    std::vector<ValueId> measured;
    std::vector<Handover> handovers;
    std::vector<ValueId> groupKeys;
    std::shared_ptr<const Program> prologue;
    std::shared_ptr<const Program> layers;

    std::shared_ptr<const Program> whole;
    NodeEvaluator evaluate;
};

/// The steps that caches are given room for, when they must hold this many.
int64_t capacityFor(int64_t steps);

/// A cache [batch, heads, room, size] of this type, whose first `steps` are those of `cache`. The rest is
/// uninitialised.
Tensor resizedCache(const Tensor& cache, int64_t steps, DataType type, int64_t room, size_t memoryLimit);

/// The plans and scratch memory of a decoder, which serve one step of one stream at a time.
class DecoderRunner {
public:
    DecoderRunner(const Decoder& decoder, const PlanOptions& options, const std::shared_ptr<Arena>& arena);

    const Decoder& decoder() const { return decoder_; }

    /// Runs the prologue on the model's inputs, of which the caches need no data. Returns the number of steps that the
    /// caches will gain, or nothing if this step must run as the whole model.
    std::optional<int64_t> begin(std::span<const TensorView> inputs, ThreadPool& pool);

    /// After begin: runs the layers, and fills `results` except for the caches. `rooms` has a tensor for each cache,
    /// all of one capacity, and only their steps after the past ones are written. False as for begin.
    bool finish(std::span<const TensorView> inputs, std::span<const Tensor* const> rooms, std::span<Tensor> results,
                ThreadPool& pool);

private:
    /// What a walk finds for the inputs of one step, and holds for longer caches too.
    struct Sizes {
        /// The inputs' types and shapes, less the length of the caches along each growing axis.
        std::vector<int64_t> key;
        std::optional<int64_t> added{};
        std::vector<TensorSpec> measured{};
    };

    const Sizes& sizesFor(std::span<const TensorView> inputs);
    Sizes walk(std::span<const TensorView> inputs) const;
    const Tensor& padded(size_t result, int64_t capacity);

    const Decoder& decoder_;
    size_t memoryLimit_;
    Scheduler prologue_;
    Scheduler layers_;
    std::vector<Sizes> knownSizes_;
    std::vector<int64_t> key_;

    const Sizes* sizes_ = nullptr;
    /// int64: the length of the caches before the step under way.
    Tensor past_{DataType::Int64, Shape()};
    std::vector<TensorView> prologueInputs_;
    std::vector<Tensor> prologueResults_;
    std::vector<Tensor> masks_;
    std::vector<TensorView> layerInputs_;
    std::vector<Tensor> layerResults_;
};

}  // namespace gyre::engine
