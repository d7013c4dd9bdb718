#pragma once

#include "core/activation.hpp"
#include "core/inputs.hpp"
#include "core/thread_pool.hpp"

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace gyre::engine {

class BackendNode;
class Layer;
class SubgraphRunner;
struct AxisMap;
struct Recurrence;

/// How a layer reads an input. The scheduler converts whatever doesn't already have that layout.
enum class Access : uint8_t {
    Dense,
    ChannelsLast,
    /// As it lies, by the strides that getMemoryShapes saw.
    Strided,
    /// A known input that finalize packs through its Weight. forward gets no data for it.
    Packed,
    /// Only its type and shape, or a value that was read while planning. forward gets no data for it.
    None,
};

/// A layer's answer to a set of inputs.
struct MemoryShapes {
    /// Each is compact, in any order of its axes, unless it is a view. There may be more than the node lists.
    std::vector<TensorSpec> outputs{};
    /// Scratch memory for forward, in bytes. It is aligned, and keeps nothing from one call to the next.
    std::vector<size_t> internals{};
    /// One for each input; those past the end are Dense.
    std::vector<Access> access{};

    /// If not empty, the layer computes nothing: output k is input 0 (after `access`), from this many elements past
    /// its first, by the output's own strides.
    std::vector<int64_t> viewOffsets{};
    /// Bit k lets output 0 take the memory of input k where both have one type, shape and layout, and nothing reads
    /// that input later. forward can tell by comparing their addresses.
    uint32_t inPlaceInputs = 0;
    /// For a layer that only gathers its inputs into output 0: where each begins there, in elements. The scheduler may
    /// have an input computed in that place, and forward skips those that it finds there.
    std::vector<int64_t> inputOffsets{};
    /// Output k is narrowed to float16 if the input at precisionSources[k] was widened from it. Those past the end
    /// follow the first floating-point input.
    std::span<const size_t> precisionSources{};
    static constexpr size_t kOwnPrecision = SIZE_MAX;

    /// Set instead of everything else, by a layer that stands for one of its subgraphs, to have that one planned in
    /// its place.
    std::optional<size_t> inlinedSubgraph{};
    /// Set instead of `outputs` where their sizes depend on the data. forwardDynamic then runs in place of forward.
    bool sizeDependsOnData = false;
};

struct ForwardArgs {
    const Inputs& in;
    const Outputs& out;
    std::span<void* const> internals;
    ThreadPool& pool;
};

struct DynamicArgs {
    /// An uninitialised tensor, within the memory limit.
    Tensor allocate(DataType type, const Shape& shape) const;

    const Inputs& in;
    /// One for each of the node's subgraphs, in the order of their attributes.
    std::span<SubgraphRunner* const> subgraphs;
    std::span<void* const> internals;
    ThreadPool& pool;
};

/// What a float32 elementwise layer does to one of its inputs, in terms that other layers can absorb.
struct Pointwise {
    enum class Kind {
        Activate,
        Add,       ///< adds the layer's one other input, which may broadcast
        Multiply,  ///< likewise
    };
    Kind kind = Kind::Activate;
    Activation activation{};
};

/// The only reader of a layer's only output, which it takes as input `link`, as it lies.
struct Follower {
    /// Not yet finalized, and yours to copy or move from if you absorb it.
    Layer& layer;
    const Inputs& in;
    size_t link;
    const TensorSpec& output;
    /// The follower's own MemoryShapes::internals.
    std::span<const size_t> internals;
};

/// A layer's node on another device, or the reason why it stays on the CPU.
struct BackendChoice {
    std::shared_ptr<BackendNode> node{};
    std::string declinedBecause{};
};

/// One operator. Its constructor reads the attributes, once; each plan then gets its own copy, which may keep whatever
/// depends on the shapes. For that copy the scheduler calls getMemoryShapes, perhaps absorb, then finalize, and then
/// forward any number of times. Layers report faults with failInput and its kin; the scheduler adds the node.
class Layer {
public:
    Layer() = default;
    Layer(const Layer&) = default;
    Layer(Layer&&) = default;
    Layer& operator=(const Layer&) = default;
    Layer& operator=(Layer&&) = default;
    virtual ~Layer();

    /// Checks the inputs, and says what memory the layer needs. Shapes may change on every call, so keep it cheap.
    virtual MemoryShapes getMemoryShapes(const Inputs& in) const = 0;

    /// Picks the kernel and fetches packed weights. The tensors have their final layouts, but no addresses yet.
    virtual void finalize(const Inputs& /*in*/, const Outputs& /*out*/) {}

    /// Writes every element of each output that is present, and allocates nothing. It is skipped when all of them
    /// are empty.
    virtual void forward(const ForwardArgs& args) = 0;

    /// Returns one dense tensor for each output that the node lists (or more).
    virtual std::vector<Tensor> forwardDynamic(const DynamicArgs& args);

    virtual BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out);

    /// After getMemoryShapes: how the axes of the outputs follow from those of the inputs (see core/axes.hpp). Streams
    /// and batches rest on it. The default, which is always safe, says that the layer mixes every axis.
    virtual AxisMap describeAxes(const Inputs& in, const Outputs& out) const;

    /// For a layer that hands a state from step to step: where its steps and that state lie. It needs no shapes.
    virtual std::optional<Recurrence> recurrence() const;

    /// Describes this layer as a function of input `link`, if it is that simple.
    virtual std::optional<Pointwise> asPointwise(const Inputs& /*in*/, size_t /*link*/) const { return std::nullopt; }

    /// Offers to do the follower's work too. On true, the follower's other inputs, in order and with the access that it
    /// asked for, are appended to `in`, and its output replaces `out`. `internals` may be changed to suit. The layer
    /// is then offered the next follower. Its own inPlaceInputs still count, and the follower's don't.
    virtual bool absorb(const Inputs& /*in*/, const TensorSpec& /*out*/, const Follower& /*follower*/,
                        std::vector<size_t>& /*internals*/) {
        return false;
    }

    /// After finalize, for profiles: the kernel that it chose, and the floating-point operations of one forward.
    virtual std::string kernelName() const { return {}; }
    virtual int64_t flops(const Inputs& /*in*/, const Outputs& out) const { return out[0].total(); }
};

/// A layer whose forward never runs, because its outputs are views, a subgraph's, or sized by forwardDynamic.
class LayerWithoutForward : public Layer {
public:
    void forward(const ForwardArgs& args) final;
};

}  // namespace gyre::engine
