// Operators that choose each element by its position.

#include "core/axes.hpp"
#include "kernels/copy.hpp"
#include "layers/indexing/groups.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace gyre::engine {
namespace {

class OneHotLayer final : public Layer {
public:
    explicit OneHotLayer(NodeReader& node) : axis_(node.integer("axis", -1)), countsFromEnd_(node.opset() >= 11) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectType(Depth, kNumbers);
        in.expect(Values, {2}, "[off_value, on_value]");
        const Shape& shape = in[Indices].shape;
        const size_t axis = resolveAxis(axis_, shape.size() + 1);
        const double depth = std::trunc(in.number(Depth));
        if (!(depth >= 1 && depth < 0x1p62)) failInput("depth is {}, expected a size of 1 or more", depth);
        const Shape outer = joined(axesOf(shape, 0, axis), {static_cast<int64_t>(depth)});
        return {.outputs = {{in[Values].type, joined(outer, axesOf(shape, axis, shape.size()))}},
                .internals = {static_cast<size_t>(shape.total()) * sizeof(int64_t)},
                .access = {Access::Dense, Access::None}};
    }

    void finalize(const Inputs& /*in*/, const Outputs& out) override {
        fill_ = {sizeOf(out[0].type), {out[0].total()}, {0}, {1}};
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const size_t axis = resolveAxis(axis_, out[0].rank());
        const int64_t depth = out[0].shape[axis], inner = totalOf(out[0].shape, axis + 1, out[0].rank());
        const int64_t count = in[Indices].total();
        const int64_t lowest = countsFromEnd_ && !contains(kUnsigned, in[Indices].type) ? -depth : 0;
        auto* indices = static_cast<int64_t*>(internals[0]);
        convertElements(in[Indices].data, in[Indices].type, indices, DataType::Int64, count);
        fill_.run(in[Values].data, out[0].data, pool);
        for (int64_t k = 0; k < count; ++k) {
            if (indices[k] < lowest || indices[k] >= depth) continue;
            const int64_t position = indices[k] < 0 ? indices[k] + depth : indices[k];
            std::memcpy(addressOf(out[0], (k / inner * depth + position) * inner + k % inner), addressOf(in[Values], 1),
                        sizeOf(out[0].type));
        }
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t added = resolveAxis(axis_, out[0].rank());
        Labels indices = countedLabels(in[Indices].rank());
        for (size_t axis = added; axis < indices.size(); ++axis) ++indices[axis];
        return {.inputs = {indices}, .outputs = {countedLabels(out[0].rank())}};
    }

private:
    enum Input { Indices, Depth, Values };

    int64_t axis_;
    bool countsFromEnd_;
    kernels::StridedCopy fill_;
};

class TriluLayer final : public Layer {
public:
    explicit TriluLayer(NodeReader& node) : upper_(node.flag("upper", true)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRankAtLeast(0, 2);
        in.expectType(1, kIndices);
        if (in.has(1) && in[1].total() != 1) failInput("k is {}, expected one element", in[1].shape);
        return {.outputs = {{in[0].type, in[0].shape}}, .access = {Access::Strided}, .inPlaceInputs = 1};
    }

    void finalize(const Inputs& in, const Outputs& out) override { copy_ = kernels::StridedCopy(in[0], out[0]); }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const int64_t rows = out[0].shape[out[0].rank() - 2], columns = out[0].shape[out[0].rank() - 1];
        const int64_t diagonal = in.has(1) ? std::clamp(indexAt(in[1], 0), -rows, columns) : 0;
        if (out[0].data != in[0].data) copy_.run(in[0].data, out[0].data, pool);
        for (int64_t row = 0; row < out[0].total() / columns; ++row) {
            const int64_t boundary = std::clamp<int64_t>(row % rows + diagonal + (upper_ ? 0 : 1), 0, columns);
            const auto zeros = static_cast<size_t>(upper_ ? boundary : columns - boundary);
            std::memset(addressOf(out[0], row * columns + (upper_ ? 0 : boundary)), 0, zeros * sizeOf(out[0].type));
        }
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        AxisMap axes = keptAxes(countedLabels(in[0].rank()), out);
        axes.kind = Triangle{upper_, in.has(1) ? in.integer(1) : 0};
        return axes;
    }

private:
    bool upper_;
    kernels::StridedCopy copy_;
};

class ReverseSequenceLayer final : public Layer {
public:
    explicit ReverseSequenceLayer(NodeReader& node) : timeAxis_(node.flag("time_axis") ? 1 : 0) {
        if (node.flag("batch_axis", true) == (timeAxis_ == 1)) failModel("time_axis and batch_axis must differ");
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRankAtLeast(0, 2);
        in.expectType(1, kIndices);
        in.expect(1, {in[0].shape[1 - timeAxis_]}, "[batch]");
        return {.outputs = {{in[0].type, in[0].shape}}, .access = {Access::Strided}};
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        const auto inner = [](const Shape& shape) { return axesOf(shape, 2, shape.size()); };
        copyStep_ = {sizeOf(in[0].type), inner(in[0].shape), inner(in[0].strides), inner(out[0].strides)};
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const auto address = [&](const TensorView& tensor, int64_t sample, int64_t step) {
            return addressOf(tensor, sample * tensor.strides[1 - timeAxis_] + step * tensor.strides[timeAxis_]);
        };
        const int64_t steps = in[0].shape[timeAxis_];
        for (int64_t sample = 0; sample < in[1].total(); ++sample) {
            const int64_t length = indexAt(in[1], sample);
            if (length < 0 || length > steps)
                failInput("the sequence length {} is out of range [0, {}]", length, steps);
            for (int64_t step = 0; step < steps; ++step) {
                copyStep_.run(address(in[0], sample, step < length ? length - 1 - step : step),
                              address(out[0], sample, step));
            }
        }
    }

private:
    size_t timeAxis_;
    kernels::StridedCopy copyStep_;
};

}  // namespace

void registerMaskingLayers(Registry& registry) {
    registry.add<OneHotLayer>(
        seeingTrueTypes({.name = "OneHot", .inputs = "indices depth values", .since = 9}, kNumbers));
    registry.add<TriluLayer>(movingElements({.name = "Trilu", .inputs = "input k?", .since = 14}));
    registry.add<ReverseSequenceLayer>(
        movingElements({.name = "ReverseSequence", .inputs = "input sequence_lens", .since = 10}));
}

}  // namespace gyre::engine
