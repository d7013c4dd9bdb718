#pragma once

// Edits that let a stream plan attention once for a cache of any length up to a capacity. They work on a graph that has
// been through the passes, and make the length an input of its Attention nodes.

#include "graph/shape_walk.hpp"

namespace gyre::engine {

/// A cache of keys or values is [batch, heads, steps, size].
inline constexpr size_t kCacheStepAxis = 2;

/// An input of a model, and the output that renews it. Both are positions in the main graph.
struct PairedPorts {
    size_t input;
    size_t output;
};

/// What an output of a decoder's prologue is.
enum class Handover : uint8_t {
    Plain,
    /// A mask whose last axis counts the keys.
    Mask,
    /// int64: where GroupQueryAttention puts each sample's last key. The layers are right only if that is the end of
    /// the caches, which it is not for a sample with padding.
    LastKeys,
};

/// A decoder's step, as two graphs that run in turn.
struct SplitDecoder {
    /// The states that are caches [batch, heads, steps, size], which only grow and which only attention reads.
    std::vector<PairedPorts> caches;
    /// For each of the decoder's inputs: the axis that grows with the caches, or kNoPosition.
    std::vector<size_t> growingAxes;

    /// What the decoder computes from the length of its caches: masks and positions. Its inputs are the decoder's and
    /// then `measured`. Of the caches and `measured` it reads only the shapes.
    Model prologue;
    /// Values of the layers whose shapes don't depend on that length.
    std::vector<ValueId> measured;
    /// For each output of the prologue.
    std::vector<Handover> handovers;
    /// GroupQueryAttention's new keys, [batch, steps, width]. The layers are right only if the caches gain those steps.
    std::vector<ValueId> groupKeys;

    /// All else. Its inputs are the decoder's, then the number of steps in the caches, then the prologue's outputs. The
    /// caches are float32 and have room for more steps, which it fills in place, and the masks span that room too. Its
    /// outputs are the decoder's, with empty ones for the caches, and then the shapes of `measured`.
    Model layers;
};

/// `facts` is a walk of the decoder with `inputs`, and has no failure. Empty if the decoder has no such caches.
std::optional<SplitDecoder> splitDecoder(const Model& decoder, std::span<const PairedPorts> pairs,
                                         std::span<const ValueFacts> inputs, const ModelFacts& facts,
                                         const Registry& registry, const NodeEvaluator& evaluate);

/// The states that an Attention node reads as a cache, judged by the wiring alone.
std::vector<PairedPorts> findCaches(const Model& decoder, std::span<const PairedPorts> pairs);

/// If an Attention node gives `attended`, and no other node takes a softmax, adds an input to the model that says how
/// many of that node's keys count.
bool addKeyCount(Model& model, ValueId attended, const Registry& registry);

}  // namespace gyre::engine
