#include "layers/shape/layout.hpp"

#include <algorithm>

namespace gyre::engine {

std::vector<size_t> resolveDistinctAxes(const std::vector<int64_t>& axes, size_t rank, std::string_view name) {
    std::vector<size_t> positions;
    for (const int64_t axis : axes) {
        const auto count = static_cast<int64_t>(rank);
        if (axis < -count || axis >= count) {
            failInput("an element of {} is {}, out of range for a tensor of rank {}", name, axis, rank);
        }
        const size_t position = resolveAxis(axis, rank);
        if (std::count(positions.begin(), positions.end(), position) != 0) {
            failInput("{} names axis {} twice", name, position);
        }
        positions.push_back(position);
    }
    return positions;
}

std::vector<size_t> resolveAxesOrAll(const std::vector<int64_t>& axes, size_t rank) {
    if (!axes.empty()) return resolveDistinctAxes(axes, rank);
    std::vector<size_t> all(rank);
    for (size_t axis = 0; axis < rank; ++axis) all[axis] = axis;
    return all;
}

std::vector<int64_t> intsForEach(const Inputs& in, size_t index, size_t count, std::string_view each) {
    if (in.has(index) && in[index].total() != static_cast<int64_t>(count)) {
        failInput("{} is {}, expected {} elements: one for each {}", in.name(index), in[index].shape, count, each);
    }
    return in.ints(index);
}

TensorSpec laidOutLike(const TensorSpec& model, const Shape& shape) {
    const TensorSpec dense(model.type, shape);
    const TensorSpec packed(model.type, model.shape, model.compactStrides());
    if (packed.isDense()) return dense;
    if (packed.isChannelsLast()) return {model.type, shape, channelsLastStrides(shape)};

    // Doubled, the strides leave room to put each axis of size 1 just inside the one that shares its stride.
    Strides order = packed.strides;
    for (size_t axis = 0; axis < shape.size(); ++axis) order[axis] = 2 * order[axis] - (model.shape[axis] == 1 ? 1 : 0);
    return {model.type, shape, TensorSpec(model.type, shape, order).compactStrides()};
}

std::optional<Strides> reshapedStrides(const TensorSpec& tensor, const Shape& shape) {
    Strides strides = denseStrides(shape);
    if (tensor.isDense()) return strides;

    // From the inside out, each new axis takes its share of a run: old axes that continue each other in memory.
    int64_t runSize = 1;
    int64_t runStride = 1;
    size_t old = tensor.rank();
    for (size_t axis = shape.size(); axis-- > 0;) {
        while (runSize % shape[axis] != 0) {
            if (tensor.shape[--old] == 1) continue;
            if (runSize == 1) runStride = tensor.strides[old];
            if (tensor.strides[old] != runStride * runSize) return std::nullopt;
            runSize *= tensor.shape[old];
        }
        strides[axis] = runStride;
        runStride *= shape[axis];
        runSize /= shape[axis];
    }
    return strides;
}

MemoryShapes viewOfInput(const Inputs& in, const Shape& shape, const Strides& strides, int64_t offset) {
    const TensorSpec view(in[0].type, shape, strides);
    if (view.total() == 0) return {.outputs = {{view.type, shape}}, .access = onlyFirstInput(in), .viewOffsets = {0}};
    return {.outputs = {view}, .access = onlyFirstInput(in), .viewOffsets = {offset}};
}

std::vector<Access> onlyFirstInput(const Inputs& in) {
    std::vector<Access> access(in.size(), Access::None);
    access[0] = Access::Strided;
    return access;
}

Shape joined(Shape outer, const Shape& inner) {
    for (const int64_t size : inner) outer.push_back(size);
    return outer;
}

}  // namespace gyre::engine
