// Operators whose outputs are their input under other strides, and so cost nothing at run time.

#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/work/elements.hpp"
#include "kernels/copy.hpp"
#include "layers/shape/groups.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <cstdlib>

namespace gyre::engine {
namespace {

/// A list of integers that was an attribute before some opset, and is input `index` from then on.
class IntsArgument {
public:
    IntsArgument(NodeReader& node, std::string_view name, size_t index, int inputSince) : index_(index) {
        if (node.opset() < inputSince) attribute_ = node.find<std::vector<int64_t>>(name);
        if (node.opset() < inputSince && node.hasInput(index)) {
            failModel("{} is an attribute at opset {}, not an input", name, node.opset());
        }
        given_ = attribute_ || node.hasInput(index);
    }

    bool given() const { return given_; }
    /// Empty if it is not given.
    std::vector<int64_t> read(const Inputs& in) const {
        return in.has(index_) ? in.ints(index_) : attribute_.value_or(std::vector<int64_t>());
    }

private:
    size_t index_;
    bool given_;
    std::optional<std::vector<int64_t>> attribute_;
};

/// For a layer that copies elements of input 0, and takes each of its labelled axes along whole.
AxisMap movedAxes(const Labels& input, const Labels& output, const Outputs& out) {
    return {.inputs = {input}, .outputs = std::vector(out.size(), output), .movedInputs = 1};
}

class IdentityLayer final : public LayerWithoutForward {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        return viewOfInput(in, in[0].shape, in[0].strides);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        return movedAxes(countedLabels(in[0].rank()), countedLabels(in[0].rank()), out);
    }
};

/// The same elements in the same row-major order under another shape: a view if strides can express it, else a copy.
class ReshapingLayer : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const final {
        const TensorSpec dense(in[0].type, newShape(in));
        if (const std::optional<Strides> strides = reshapedStrides(in[0], dense.shape)) {
            return viewOfInput(in, dense.shape, *strides);
        }
        const TensorSpec channelsLast(dense.type, dense.shape, channelsLastStrides(dense.shape));
        const bool keepsChannelsLast =
            innermostBecomesChannels(in[0], dense.shape) && reshapedStrides(channelsLast, in[0].shape);
        return {.outputs = {keepsChannelsLast ? channelsLast : dense}, .access = onlyFirstInput(in)};
    }

    void finalize(const Inputs& in, const Outputs& out) final {
        if (const std::optional<Strides> strides = reshapedStrides(out[0], in[0].shape)) {
            copy_ = kernels::StridedCopy(sizeOf(in[0].type), in[0].shape, in[0].strides, *strides);
        }
    }

    void forward(const ForwardArgs& args) final { copy_.run(args.in[0].data, args.out[0].data, args.pool); }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) final {
        work::Copy copy;
        if (const std::optional<Strides> strides = reshapedStrides(out[0], in[0].shape)) {
            copy.parts = {{{}, in[0].shape, in[0].strides, *strides}};
        }
        return device.makeNode(copy, in, out);
    }

    std::string kernelName() const final { return copy_.name(); }

private:
    /// It has as many elements as input 0.
    virtual Shape newShape(const Inputs& in) const = 0;

    /// Whether the axis that is innermost in memory is part of the new axis 1, as at the end of a channel shuffle.
    static bool innermostBecomesChannels(const TensorSpec& input, const Shape& shape) {
        if (shape.size() < 3) return false;
        const Strides order = input.compactStrides();
        size_t innermost = 0;
        while (order[innermost] != 1 || input.shape[innermost] == 1) ++innermost;
        const int64_t pixels = totalOf(shape, 2, shape.size());
        const int64_t inside = totalOf(input.shape, innermost + 1, input.rank());
        return inside >= pixels && inside < pixels * shape[1];
    }

    kernels::StridedCopy copy_;
};

class ReshapeLayer final : public ReshapingLayer {
public:
    explicit ReshapeLayer(NodeReader& node) : allowZero_(node.opset() >= 14 && node.flag("allowzero")) {}

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const Shape asked = in.ints(1);
        const int64_t* inferred = std::ranges::find(asked, -1);
        Regrouping regrouping{filledShape(in[0].rank(), inferred == asked.end() ? kMixed : inferred - asked.begin())};
        for (size_t axis = 0; axis < std::min(asked.size(), in[0].rank()); ++axis) {
            if (asked[axis] == 0 && !allowZero_) regrouping.growsInto[axis] = static_cast<int64_t>(axis);
        }
        return {.kind = regrouping, .sizes = {1, countedLabels(out[0].rank())}, .movedInputs = 1};
    }

private:
    Shape newShape(const Inputs& in) const override {
        in.expectRank(1, 1);
        const Shape asked = in.ints(1);
        Shape shape = asked;
        std::optional<size_t> inferred;
        for (size_t axis = 0; axis < shape.size(); ++axis) {
            if (shape[axis] == -1) {
                if (inferred) failInput("the shape {} has more than one -1", asked);
                inferred = axis;
                shape[axis] = 1;
            } else if (shape[axis] == 0 && !allowZero_) {
                if (axis >= in[0].rank()) failInput("the shape {} copies axis {}, which {} lacks", asked, axis, in[0]);
                shape[axis] = in[0].shape[axis];
            }
        }
        const int64_t known = checkedTotal(shape);
        if (inferred && known == 0) failInput("the -1 in the shape {} is ambiguous beside a size of 0", asked);
        if (inferred) shape[*inferred] = in[0].total() / known;
        if (shape.total() != in[0].total()) {
            failInput("{} has {} elements, which don't fit the shape {}", in[0], in[0].total(), asked);
        }
        return shape;
    }

    bool allowZero_;
};

class FlattenLayer final : public ReshapingLayer {
public:
    explicit FlattenLayer(NodeReader& node) : axis_(node.integer("axis", 1)) {}

    AxisMap describeAxes(const Inputs& in, const Outputs& /*out*/) const override {
        Regrouping regrouping{filledShape(in[0].rank(), 1)};
        std::fill_n(regrouping.growsInto.begin(), outerAxes(in[0].rank()), 0);
        return {.kind = regrouping, .movedInputs = 1};
    }

private:
    Shape newShape(const Inputs& in) const override {
        const size_t rank = in[0].rank();
        return {totalOf(in[0].shape, 0, outerAxes(rank)), totalOf(in[0].shape, outerAxes(rank), rank)};
    }

    size_t outerAxes(size_t rank) const {
        return axis_ == static_cast<int64_t>(rank) ? rank : resolveAxis(axis_, rank);
    }

    int64_t axis_;
};

class SqueezeLayer final : public ReshapingLayer {
public:
    explicit SqueezeLayer(NodeReader& node) : axes_(node, "axes", 1, 13) {}

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const std::vector<size_t> dropped = resolveDistinctAxes(axes_.read(in), in[0].rank());
        Labels kept;
        for (size_t axis = 0; axis < in[0].rank(); ++axis) {
            const bool isDropped = dropped.empty() ? in[0].shape[axis] == 1 : std::ranges::count(dropped, axis) != 0;
            if (!isDropped) kept.push_back(static_cast<int64_t>(axis));
        }
        AxisMap axes = movedAxes(countedLabels(in[0].rank()), kept, out);
        axes.dropsUnitAxes = dropped.empty();
        return axes;
    }

private:
    Shape newShape(const Inputs& in) const override {
        const std::vector<size_t> axes = resolveDistinctAxes(axes_.read(in), in[0].rank());
        Shape shape;
        for (size_t axis = 0; axis < in[0].rank(); ++axis) {
            const int64_t size = in[0].shape[axis];
            const bool dropped = axes.empty() ? size == 1 : std::count(axes.begin(), axes.end(), axis) != 0;
            if (dropped && size != 1) failInput("axis {} of {} can't be squeezed, as its size is not 1", axis, in[0]);
            if (!dropped) shape.push_back(size);
        }
        return shape;
    }

    IntsArgument axes_;
};

class UnsqueezeLayer final : public ReshapingLayer {
public:
    explicit UnsqueezeLayer(NodeReader& node) : axes_(node, "axes", 1, 13) {
        if (!axes_.given()) failModel("axes is missing");
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        Labels labels = filledShape(out[0].rank(), 0);
        for (const size_t axis : resolveDistinctAxes(axes_.read(in), labels.size())) labels[axis] = kMixed;
        int64_t next = 0;
        for (int64_t& label : labels) label = label == kMixed ? kMixed : next++;
        return movedAxes(countedLabels(in[0].rank()), labels, out);
    }

private:
    Shape newShape(const Inputs& in) const override {
        const std::vector<int64_t> added = axes_.read(in);
        Shape shape = filledShape(in[0].rank() + added.size(), 0);
        for (const size_t axis : resolveDistinctAxes(added, shape.size())) shape[axis] = 1;
        const int64_t* old = in[0].shape.begin();
        for (int64_t& size : shape) size = size == 1 ? 1 : *old++;
        return shape;
    }

    IntsArgument axes_;
};

class TransposeLayer final : public LayerWithoutForward {
public:
    explicit TransposeLayer(NodeReader& node) : permutation_(node.ints("perm")) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const size_t rank = in[0].rank();
        if (!permutation_.empty() && permutation_.size() != rank) {
            failInput("perm has {} elements, expected one for each axis of {}", permutation_.size(), in[0]);
        }
        const std::vector<size_t> order = resolveDistinctAxes(permutation_, rank, "perm");
        Shape shape;
        Strides strides;
        for (size_t axis = 0; axis < rank; ++axis) {
            const size_t source = order.empty() ? rank - 1 - axis : order[axis];
            shape.push_back(in[0].shape[source]);
            strides.push_back(in[0].strides[source]);
        }
        return viewOfInput(in, shape, strides);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t rank = in[0].rank();
        Labels labels;
        for (const size_t axis : resolveAxesOrAll(permutation_, rank)) labels.push_back(static_cast<int64_t>(axis));
        if (permutation_.empty()) std::ranges::reverse(labels);
        return movedAxes(countedLabels(rank), labels, out);
    }

private:
    std::vector<int64_t> permutation_;
};

/// Moves one axis to another position, whatever the rank is. A vector stays as it is.
class MoveAxisLayer final : public LayerWithoutForward {
public:
    explicit MoveAxisLayer(NodeReader& node)
        : source_(node.required<int64_t>("source")), target_(node.required<int64_t>("target")) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        return viewOfInput(in, moved(in[0].shape), moved(in[0].strides));
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        return movedAxes(countedLabels(in[0].rank()), moved(countedLabels(in[0].rank())), out);
    }

private:
    Shape moved(Shape entries) const {
        if (entries.size() == 1) return entries;
        int64_t* source = entries.begin() + resolveAxis(source_, entries.size());
        int64_t* target = entries.begin() + resolveAxis(target_, entries.size());
        source < target ? std::rotate(source, source + 1, target + 1) : std::rotate(target, source, source + 1);
        return entries;
    }

    int64_t source_;
    int64_t target_;
};

class SliceLayer final : public LayerWithoutForward {
public:
    explicit SliceLayer(NodeReader& node)
        : starts_(node, "starts", 1, 10), ends_(node, "ends", 2, 10), axes_(node, "axes", 3, 10) {
        if (!starts_.given() || !ends_.given()) failModel("{} is missing", starts_.given() ? "ends" : "starts");
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const std::vector<int64_t> starts = starts_.read(in);
        const std::vector<int64_t> ends = ends_.read(in);
        const size_t count = starts.size();
        const std::vector<int64_t> steps =
            in.has(kSteps) ? intsForEach(in, kSteps, count, "start") : std::vector<int64_t>(count, 1);
        const std::vector<int64_t> listed = axes_.read(in);
        const std::vector<size_t> axes = resolveAxesOrAll(listed, in[0].rank());
        if (ends.size() != count) failInput("starts has {} elements, but ends has {}", count, ends.size());
        if (count > axes.size() || (!listed.empty() && count != axes.size())) {
            failInput("starts has {} elements, but there are {} axes", count, axes.size());
        }

        Shape shape = in[0].shape;
        Strides strides = in[0].strides;
        int64_t offset = 0;
        for (size_t k = 0; k < count; ++k) {
            const size_t axis = axes[k];
            const int64_t size = shape[axis];
            if (steps[k] == 0) failInput("the step along axis {} is 0", axis);
            if (size == 0) continue;
            const int64_t step = std::clamp(steps[k], -size, size);
            const auto fromFront = [&](int64_t index) { return index < 0 ? index + size : index; };
            const int64_t last = step > 0 ? size : size - 1;
            const int64_t start = std::clamp<int64_t>(fromFront(starts[k]), 0, last);
            const int64_t end = std::clamp<int64_t>(fromFront(ends[k]), step > 0 ? 0 : -1, last);
            shape[axis] = ceilDiv(std::max<int64_t>(step > 0 ? end - start : start - end, 0), std::abs(step));
            if (size > 1) offset += start * strides[axis];
            if (shape[axis] > 1) strides[axis] *= step;
        }
        return viewOfInput(in, shape, strides, offset);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const std::vector<int64_t> starts = starts_.read(in);
        const std::vector<int64_t> ends = ends_.read(in);
        const std::vector<size_t> listed = resolveAxesOrAll(axes_.read(in), in[0].rank());
        const std::vector<int64_t> steps = in.has(kSteps) ? in.ints(kSteps) : std::vector<int64_t>(starts.size(), 1);
        Slicing slicing{.startsInput = in.has(1) ? 1 : kNoPosition, .endsInput = in.has(2) ? 2 : kNoPosition};
        Labels labels = countedLabels(in[0].rank());
        for (size_t k = 0; k < starts.size(); ++k) {
            slicing.ranges.push_back({listed[k], starts[k], ends[k], steps[k]});
            labels[listed[k]] = kMixed;
        }
        AxisMap axes = movedAxes(labels, labels, out);
        axes.kind = std::move(slicing);
        return axes;
    }

private:
    static constexpr size_t kSteps = 4;

    IntsArgument starts_;
    IntsArgument ends_;
    IntsArgument axes_;
};

class SplitLayer final : public LayerWithoutForward {
public:
    explicit SplitLayer(NodeReader& node) : axis_(node.integer("axis", 0)), sizes_(node, "split", 1, 13) {
        if (node.opset() < 18) return;
        if (const std::optional<int64_t> count = node.find<int64_t>("num_outputs")) {
            if (sizes_.given()) failModel("split and num_outputs are both given, expected one of them");
            if (*count != static_cast<int64_t>(node.outputCount())) {
                failModel("num_outputs is {}, but the node has {} outputs", *count, node.outputCount());
            }
            lastMayBeSmaller_ = true;
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const size_t axis = resolveAxis(axis_, in[0].rank());
        const int64_t whole = in[0].shape[axis];
        MemoryShapes memory{.access = onlyFirstInput(in)};
        Shape shape = in[0].shape;
        int64_t start = 0;
        for (const int64_t size : partSizes(in, whole)) {
            shape[axis] = size;
            const bool empty = checkedTotal(shape) == 0;
            if (size > whole - start) failInput("the sizes in split add up to more than the {} along the axis", whole);
            memory.outputs.emplace_back(in[0].type, shape, empty ? denseStrides(shape) : in[0].strides);
            memory.viewOffsets.push_back(empty ? 0 : start * in[0].strides[axis]);
            start += size;
        }
        if (start != whole) failInput("the sizes in split add up to {}, but the axis has {}", start, whole);
        return memory;
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t rank = in[0].rank();
        const Labels labels = out.size() == 1 ? countedLabels(rank) : mixedAt(rank, resolveAxis(axis_, rank));
        return movedAxes(labels, labels, out);
    }

private:
    std::vector<int64_t> partSizes(const Inputs& in, int64_t whole) const {
        const auto count = static_cast<int64_t>(in.outputCount());
        std::vector<int64_t> sizes = sizes_.read(in);
        if (sizes.empty()) {
            sizes.assign(in.outputCount(), ceilDiv(whole, count));
            sizes.back() = whole - sizes.front() * (count - 1);
            if (lastMayBeSmaller_ ? sizes.back() < 0 : whole % count != 0) {
                failInput("an axis of size {} can't be split into {} equal parts", whole, count);
            }
        }
        if (sizes.size() != in.outputCount()) {
            failInput("split has {} elements, but the node has {} outputs", sizes.size(), count);
        }
        return sizes;
    }

    int64_t axis_;
    IntsArgument sizes_;
    bool lastMayBeSmaller_ = false;
};

class ExpandLayer final : public LayerWithoutForward {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRank(1, 1);
        const Shape shape = broadcastShapes(in[0].shape, in.ints(1));
        Strides strides = filledShape(shape.size(), 0);
        for (size_t axis = 0; axis < in[0].rank(); ++axis) {
            if (in[0].shape[axis] != 1) strides[shape.size() - in[0].rank() + axis] = in[0].strides[axis];
        }
        return viewOfInput(in, shape, strides);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t rank = out[0].rank();
        AxisMap axes = movedAxes(broadcastLabels(in[0].rank(), rank), countedLabels(rank), out);
        axes.sizes = {1, broadcastLabels(static_cast<size_t>(in[1].total()), rank)};
        return axes;
    }
};

}  // namespace

void registerViewLayers(Registry& registry) {
    registry.add<IdentityLayer>(movingElements({"Identity", "input", "output"}));
    registry.add<IdentityLayer>(movingElements({.name = "OptionalGetElement", .inputs = "input", .since = 18}));
    registry.add<ReshapeLayer>(movingElements({"Reshape", "data shape", "reshaped"}));
    registry.add<FlattenLayer>(movingElements({"Flatten", "input", "output"}));
    registry.add<SqueezeLayer>(movingElements({"Squeeze", "data axes?", "squeezed"}));
    registry.add<UnsqueezeLayer>(movingElements({"Unsqueeze", "data axes?", "expanded"}));
    registry.add<TransposeLayer>(movingElements({"Transpose", "data", "transposed"}));
    registry.add<MoveAxisLayer>(movingElements({.name = "MoveAxis", .inputs = "data", .domain = kInternalDomain}));
    registry.add<SliceLayer>(movingElements({.name = "Slice", .inputs = "data", .until = 9}));
    registry.add<SliceLayer>(movingElements({.name = "Slice", .inputs = "data starts ends axes? steps?", .since = 10}));
    registry.add<SplitLayer>(movingElements({"Split", "input split?", "outputs..."}));
    registry.add<ExpandLayer>(movingElements({.name = "Expand", .inputs = "input shape", .since = 8}));
}

}  // namespace gyre::engine
