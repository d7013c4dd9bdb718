// Gathers and scatters differ only in how their indices name slices of `data`, and in which way the slices move.

#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/memory.hpp"
#include "core/work/elements.hpp"
#include "kernels/copy.hpp"
#include "layers/indexing/groups.hpp"
#include "layers/indexing/slices.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace gyre::engine {
namespace {

enum Input { Data, Indices, Updates };

[[noreturn]] void failIndex(int64_t index, int64_t size, size_t axis) {
    if (size == 0) failInput("the index {} is out of range: axis {} is empty", index, axis);
    failInput("the index {} is out of range [{}, {}] for axis {}", index, -size, size - 1, axis);
}

/// An index, which may count from the end, as a position along an axis of this size.
inline int64_t resolveIndex(int64_t index, int64_t size, size_t axis) {
    if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) [[likely]]
        return index;
    if (index < -size || index >= 0) failIndex(index, size, axis);
    return index + size;
}

inline int64_t resolveIndex(int64_t index, const TensorSpec& data, size_t axis) {
    return resolveIndex(index, data.shape[axis], axis);
}

/// The slices that a tensor of indices names in dense data.
class Addressing {
public:
    enum class Scheme {
        AlongAxis,  ///< each index picks everything at that position of an axis
        Elements,   ///< each index picks one element, and replaces its own position along an axis
        Tuples,     ///< the last axis holds positions along the data's axes, past some batch axes that the two share
    };

    Addressing(NodeReader& node, Scheme scheme, bool hasBatchAxes)
        : scheme_(scheme),
          axis_(scheme != Scheme::Tuples ? node.integer("axis", 0)
                : hasBatchAxes           ? node.integer("batch_dims", 0)
                                         : 0) {}

    Scheme scheme() const { return scheme_; }
    /// For tuples, the first axis that they index.
    size_t axis(const Inputs& in) const {
        return resolveAxis(axis_, in[Data].rank(), scheme_ == Scheme::Tuples ? "batch_dims" : "axis");
    }

    /// Checks the inputs, and gives the shape of all the slices together.
    Shape slicesShape(const Inputs& in) const {
        in.expectRankAtLeast(Data, 1);
        in.expectType(Indices, kIndices);
        const Shape& data = in[Data].shape;
        const Shape& indices = in[Indices].shape;
        const size_t first = axis(in);
        if (scheme_ == Scheme::AlongAxis) {
            return joined(joined(axesOf(data, 0, first), indices), axesOf(data, first + 1, data.size()));
        }
        if (scheme_ == Scheme::Elements) {
            in.expectRank(Indices, data.size(), "that of data");
            for (size_t other = 0; other < data.size(); ++other) {
                if (other != first && indices[other] > data[other]) {
                    failInput("indices is {}, larger along axis {} than data, which is {}", indices, other, data);
                }
            }
            return indices;
        }
        if (axis_ < 0) failModel("batch_dims is {}, expected 0 or more", axis_);
        in.expectRankAtLeast(Indices, first + 1);
        if (axesOf(data, 0, first) != axesOf(indices, 0, first)) {
            failInput("data is {} and indices is {}, but their first {} axes must agree", data, indices, first);
        }
        if (tupleLength(in) > data.size() - first) {
            failInput("indices is {}, but its tuples can name only {} axes of {}", indices, data.size() - first, data);
        }
        return joined(axesOf(indices, 0, indices.size() - 1), axesOf(data, first + tupleLength(in), data.size()));
    }

    /// Known indices are turned into offsets once. Others need scratch memory for theirs.
    Access indexAccess(const Inputs& in) const { return in.isKnown(Indices) ? Access::None : Access::Dense; }
    size_t scratchBytes(const Inputs& in) const {
        return in.isKnown(Indices) ? 0 : static_cast<size_t>(sliceCount(in)) * sizeof(int64_t);
    }

    void prepare(const Inputs& in) {
        const TensorSpec& data = in[Data];
        const size_t first = axis(in);
        if (scheme_ == Scheme::AlongAxis) {
            slices_ = {.length = totalOf(data.shape, first + 1, data.rank()),
                       .blocks = totalOf(data.shape, 0, first),
                       .blockLength = totalOf(data.shape, first, data.rank())};
        } else if (scheme_ == Scheme::Tuples) {
            slices_ = {.length = totalOf(data.shape, first + tupleLength(in), data.rank())};
        }
        known_ = in.isKnown(Indices);
        if (!known_ || slices_.length == 0 || slices_.blocks == 0) return;
        checkMemory(static_cast<size_t>(sliceCount(in)) * sizeof(int64_t), in.settings().memoryLimit);
        knownOffsets_.resize(static_cast<size_t>(sliceCount(in)));
        locate(in, TensorView(in.value(Indices)), knownOffsets_, ThreadPool::serial());
        mergeNeighbours();
    }

    Slices slices(const Inputs& in, void* scratch, ThreadPool& pool) const {
        Slices result = slices_;
        result.offsets = knownOffsets_;
        if (!known_) {
            const std::span offsets(static_cast<int64_t*>(scratch), static_cast<size_t>(sliceCount(in)));
            locate(in, in[Indices], offsets, pool);
            result.offsets = offsets;
        }
        return result;
    }

    void gather(const Inputs& in, void* gathered, void* scratch, ThreadPool& pool) const {
        const TensorView& data = in[Data];
        if (known_ || scheme_ == Scheme::AlongAxis) {
            return gatherSlices(slices(in, scratch, pool), data.type, data.data, gathered, pool);
        }
        // Each offset is used once, and may be larger than its slice, so it isn't stored.
        const auto elementBytes = static_cast<int64_t>(sizeOf(data.type));
        const auto sliceBytes = static_cast<size_t>(slices_.length * elementBytes);
        const double cost = 2 * kIndexNanoseconds + 0.1 * static_cast<double>(sliceBytes);
        pool.parallelFor(sliceCount(in), cost, [&](int64_t first, int64_t last, int /*worker*/) {
            withByteCount(sliceBytes, [&](auto bytes) {
                const auto copy = [bytes, source = data.as<std::byte>(), target = static_cast<std::byte*>(gathered)](
                                      int64_t slice, int64_t offset) {
                    std::memcpy(target + slice * bytes, source + offset, bytes);
                };
                forEachOffset(in, in[Indices], {first, last, elementBytes}, copy);
            });
        });
    }

private:
    static constexpr double kIndexNanoseconds = 0.5;

    static size_t tupleLength(const Inputs& in) {
        return static_cast<size_t>(in[Indices].shape[in[Indices].rank() - 1]);
    }

    int64_t sliceCount(const Inputs& in) const {
        return totalOf(in[Indices].shape, 0, in[Indices].rank() - (scheme_ == Scheme::Tuples ? 1 : 0));
    }

    void locate(const Inputs& in, const TensorView& indices, std::span<int64_t> offsets, ThreadPool& pool) const {
        if (offsets.empty()) return;
        const double cost =
            kIndexNanoseconds * static_cast<double>(indices.total()) / static_cast<double>(offsets.size());
        pool.parallelFor(std::ssize(offsets), cost, [&](int64_t first, int64_t last, int /*worker*/) {
            forEachOffset(in, indices, {first, last, 1},
                          [list = offsets.data()](int64_t slice, int64_t offset) { list[slice] = offset; });
        });
    }

    /// Slices [first, last), with offsets that grow by `unit` for each element.
    struct Range {
        int64_t first;
        int64_t last;
        int64_t unit;
    };

    /// Calls `visit(slice, offset)`.
    template <typename Visit>
    void forEachOffset(const Inputs& in, const TensorView& indices, const Range& range, const Visit& visit) const {
        if (indices.type == DataType::Int64) return walkIndices(in, indices.as<const int64_t>(), range, visit);
        walkIndices(in, indices.as<const int32_t>(), range, visit);
    }

    template <typename Index, typename Visit>
    [[gnu::noinline]] void walkIndices(const Inputs& in, const Index* indices, const Range& range, Visit visit) const {
        auto [first, last, unit] = range;
        const Shape& data = in[Data].shape;
        const size_t along = axis(in);
        const int64_t size = data[along];
        Strides strides = denseStrides(data);
        for (int64_t& stride : strides) stride *= unit;
        if (scheme_ == Scheme::AlongAxis) {
            const int64_t step = strides[along];
            for (int64_t k = first; k < last; ++k) visit(k, resolveIndex(indices[k], size, along) * step);
            return;
        }
        if (scheme_ == Scheme::Elements) {
            const int64_t step = std::exchange(strides[along], 0);
            const size_t inner = data.size() - 1;
            const int64_t columns = in[Indices].shape[inner], columnStep = strides[inner];
            const Shape rows = axesOf(in[Indices].shape, 0, inner);
            Shape row = rows;
            for (int64_t k = std::ssize(rows), rest = first / columns; k-- > 0; rest /= rows[k])
                row[k] = rest % rows[k];
            for (int64_t column = first % columns; first < last; column = 0, advance(row, rows)) {
                int64_t start = offsetOf(row, strides) + column * columnStep;
                const int64_t end = std::min(last, first + columns - column);
#pragma GCC unroll 4
                for (; first < end; ++first, start += columnStep) {
                    visit(first, start + resolveIndex(indices[first], size, along) * step);
                }
            }
            return;
        }
        const size_t length = tupleLength(in);
        const int64_t perBatch = sliceCount(in) / totalOf(data, 0, along);
        const int64_t batchLength = totalOf(data, along, data.size()) * unit;
        const Index* index = indices + first * length;
        for (int64_t batch = first / perBatch; first < last; ++batch) {
            for (const int64_t end = std::min(last, (batch + 1) * perBatch); first < end; ++first) {
                int64_t offset = batch * batchLength;
                for (size_t k = along; k < along + length; ++k)
                    offset += resolveIndex(*index++, data[k], k) * strides[k];
                visit(first, offset);
            }
        }
    }

    /// Exporters spell an assignment to a block as an index for each element. This finds the block's rows again.
    void mergeNeighbours() {
        size_t group = knownOffsets_.size();
        for (size_t k = 1; k < knownOffsets_.size() && group > 1; ++k) {
            if (knownOffsets_[k] != knownOffsets_[k - 1] + slices_.length) group = std::gcd(group, k);
        }
        if (group <= 1) return;
        std::vector<int64_t> merged(knownOffsets_.size() / group);
        for (size_t k = 0; k < merged.size(); ++k) merged[k] = knownOffsets_[k * group];
        knownOffsets_ = std::move(merged);
        slices_.length *= static_cast<int64_t>(group);
    }

    Scheme scheme_;
    int64_t axis_;
    Slices slices_;
    bool known_ = false;
    std::vector<int64_t> knownOffsets_;
};

class GatherLayer final : public Layer {
public:
    GatherLayer(NodeReader& node, Addressing::Scheme scheme) : addressing_(node, scheme, node.opset() >= 12) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const Shape shape = addressing_.slicesShape(in);
        if (isView(in)) {
            const size_t axis = addressing_.axis(in);
            const Strides& strides = in[Data].strides;
            const Strides outer = joined(axesOf(strides, 0, axis), filledShape(in[Indices].rank(), strides[axis]));
            return viewOfInput(in, shape, joined(outer, axesOf(strides, axis + 1, strides.size())),
                               resolveIndex(in.integer(Indices), in[Data], axis) * strides[axis]);
        }
        return {.outputs = {{in[Data].type, shape}},
                .internals = {addressing_.scheme() == Addressing::Scheme::AlongAxis ? addressing_.scratchBytes(in) : 0},
                .access = {Access::Dense, addressing_.indexAccess(in)}};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override { addressing_.prepare(in); }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        addressing_.gather(in, out[0].data, internals[0], pool);
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        if (addressing_.scheme() != Addressing::Scheme::AlongAxis) return Layer::initCUDA(device, in, out);
        const size_t axis = addressing_.axis(in);
        if (!in.isKnown(Indices)) return device.makeNode(work::Gather{axis}, in, out);
        work::Gather gather{axis, in.ints(Indices)};
        for (int64_t& index : *gather.positions) index = out[0].total() == 0 ? 0 : resolveIndex(index, in[Data], axis);
        return device.makeNode(gather, in, out);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        if (addressing_.scheme() == Addressing::Scheme::Elements) return {.movedInputs = 1U << Data};
        const bool takesTuples = addressing_.scheme() == Addressing::Scheme::Tuples;
        const size_t indexRank = in[Indices].rank();
        const Indexing indexing{addressing_.axis(in),
                                takesTuples ? static_cast<size_t>(in[Indices].shape[indexRank - 1]) : 0};
        // The axes of the data after those that are addressed are the last axes of the output.
        Labels data = mixedFrom(in[Data].rank(), indexing.firstAxis);
        for (size_t k = indexing.firstAxis + std::max<size_t>(indexing.tupleSize, 1); k < data.size(); ++k) {
            data[k] = static_cast<int64_t>(k + out[0].rank() - data.size());
        }
        const Labels indices = takesTuples ? mixedAt(indexRank, indexRank - 1)
                                           : countedLabels(indexRank, static_cast<int64_t>(indexing.firstAxis));
        return {.inputs = {data, indices},
                .outputs = {countedLabels(out[0].rank())},
                .kind = indexing,
                .movedInputs = 1U << Data};
    }

private:
    bool isView(const Inputs& in) const {
        return addressing_.scheme() == Addressing::Scheme::AlongAxis && in.isKnown(Indices) && in[Indices].total() == 1;
    }

    Addressing addressing_;
};

class ScatterLayer final : public Layer {
public:
    ScatterLayer(NodeReader& node, Addressing::Scheme scheme) : addressing_(node, scheme, false) {
        if (node.opset() >= 18) {
            reduction_ = node.choice<ScatterReduction>("reduction", {"none", "add", "mul", "max", "min"});
        } else if (node.opset() >= 16) {
            reduction_ = node.choice<ScatterReduction>("reduction", {"none", "add", "mul"});
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expect(Updates, addressing_.slicesShape(in), "what indices picks from data");
        in.expectSameType(Updates, Data);
        return {.outputs = {{in[Data].type, in[Data].shape}},
                .internals = {addressing_.scratchBytes(in)},
                .access = {Access::Strided, addressing_.indexAccess(in)},
                .inPlaceInputs = 1U << Data};
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        addressing_.prepare(in);
        copy_ = kernels::StridedCopy(in[Data], out[0]);
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const Slices slices = addressing_.slices(in, internals[0], pool);
        if (out[0].data != in[Data].data) copy_.run(in[Data].data, out[0].data, pool);
        scatterSlices(slices, out[0].type, in[Updates].data, out[0].data, reduction_);
    }

    AxisMap describeAxes(const Inputs& /*in*/, const Outputs& /*out*/) const override {
        return {.movedInputs = reduction_ == ScatterReduction::None ? 1U << Data | 1U << Updates : 0};
    }

private:
    Addressing addressing_;
    ScatterReduction reduction_ = ScatterReduction::None;
    kernels::StridedCopy copy_;
};

/// Writes each sample's update into its cache [batch, ..., capacity, ...], from that sample's index on.
class TensorScatterLayer final : public Layer {
public:
    explicit TensorScatterLayer(NodeReader& node)
        : axis_(node.integer("axis", -2)), mode_(node.choice<Mode>("mode", {"linear", "circular"})) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const size_t axis = resolveAxis(axis_, in[Cache].rank());
        if (axis == 0) failInput("axis is {}, which is the batch axis", axis_);
        in.expectSameType(Update, Cache);
        in.expectRank(Update, in[Cache].rank());
        Shape shape = in[Cache].shape;
        shape[axis] = std::min(shape[axis], in[Update].shape[axis]);
        in.expect(Update, shape, "the cache's shape, or shorter along the axis");
        in.expectType(Starts, kIndices);
        if (in.has(Starts)) in.expect(Starts, {shape[0]}, "[batch]");
        return {.outputs = {{in[Cache].type, in[Cache].shape}},
                .internals = {static_cast<size_t>(shape[axis]) * sizeof(int64_t)},
                .access = {Access::Strided},
                .inPlaceInputs = 1U << Cache};
    }

    void finalize(const Inputs& in, const Outputs& out) override { copy_ = kernels::StridedCopy(in[Cache], out[0]); }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const Shape& shape = out[0].shape;
        const size_t axis = resolveAxis(axis_, shape.size());
        const int64_t capacity = shape[axis], steps = in[Update].shape[axis];
        const std::span offsets(static_cast<int64_t*>(internals[0]), static_cast<size_t>(steps));
        const int64_t length = totalOf(shape, axis + 1, shape.size());
        const Slices slices{offsets, length, totalOf(shape, 1, axis), capacity * length};

        if (out[0].data != in[Cache].data) copy_.run(in[Cache].data, out[0].data, pool);
        for (int64_t sample = 0; sample < shape[0]; ++sample) {
            const int64_t start = in.has(Starts) ? indexAt(in[Starts], sample) : 0;
            if (mode_ == Mode::Linear && (start < 0 || start > capacity - steps)) {
                failInput("the write index {} is out of range [0, {}]", start, capacity - steps);
            }
            for (int64_t k = 0; k < steps; ++k) offsets[k] = (start % capacity + capacity + k) % capacity * length;
            const int64_t firstBlock = sample * slices.blocks;
            scatterSlices(slices, out[0].type, addressOf(in[Update], firstBlock * steps * length),
                          addressOf(out[0], firstBlock * slices.blockLength), ScatterReduction::None);
        }
    }

    AxisMap describeAxes(const Inputs& /*in*/, const Outputs& /*out*/) const override {
        return {.movedInputs = 1U << Cache | 1U << Update};
    }

private:
    enum Operand { Cache, Update, Starts };
    enum class Mode { Linear, Circular };

    int64_t axis_;
    Mode mode_;
    kernels::StridedCopy copy_;
};

}  // namespace

void registerGatherScatterLayers(Registry& registry) {
    using enum Addressing::Scheme;
    const auto gather = [](std::string_view name, int since) {
        return movingElements({.name = name, .inputs = "data indices", .outputs = "output", .since = since});
    };
    const auto scatter = [](std::string_view name, int since, int until = kNewestOpset) {
        return movingElements({name, "data indices updates", "output", kAllTypes, since, until});
    };
    registry.add<GatherLayer>(gather("Gather", 1), AlongAxis);
    registry.add<GatherLayer>(gather("GatherElements", 11), Elements);
    registry.add<GatherLayer>(gather("GatherND", 11), Tuples);
    registry.add<ScatterLayer>(scatter("Scatter", 9, 10), Elements);
    registry.add<ScatterLayer>(scatter("ScatterElements", 11), Elements);
    registry.add<ScatterLayer>(scatter("ScatterND", 11), Tuples);
    registry.add<TensorScatterLayer>(
        movingElements({.name = "TensorScatter", .inputs = "past_cache update write_indices?", .since = 24}));
}

}  // namespace gyre::engine
