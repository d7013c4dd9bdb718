#include "reference/convolution.hpp"

#include <cstring>

namespace gyre::reference {
namespace {

Shape indicesOf(int64_t position, const Shape& shape) {
    Shape indices = shape;
    for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) indices[axis] = position % shape[axis];
    return indices;
}

Shape sliceOf(const Shape& shape, size_t first, size_t last) { return {shape.begin() + first, shape.begin() + last}; }

/// The position in `shape` of these indices, which belong to a shape that it is broadcast to.
int64_t broadcastPosition(const Shape& indices, const Shape& shape) {
    int64_t position = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        position = position * shape[axis] + indices[indices.size() - shape.size() + axis] % shape[axis];
    }
    return position;
}

/// Where that tap of that window falls in an image of these sizes, or -1 in its padding.
int64_t tapPosition(const Convolution& conv, const Shape& window, const Shape& tap, const Shape& sizes) {
    int64_t position = 0;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
        const int64_t index = window[axis] * conv.strides[axis] + tap[axis] * conv.dilations[axis] - conv.pads[axis];
        if (index < 0 || index >= sizes[axis]) return -1;
        position = position * sizes[axis] + index;
    }
    return position;
}

Shape outputSizes(const Convolution& conv, const Shape& input, const Shape& kernel) {
    Shape sizes = input;
    for (size_t axis = 0; axis < input.size(); ++axis) {
        const int64_t excess =
            (kernel[axis] - 1) * conv.dilations[axis] + 1 - conv.pads[axis] - conv.pads[input.size() + axis];
        sizes[axis] = conv.transposed ? (input[axis] - 1) * conv.strides[axis] + excess + conv.outputPadding[axis]
                                      : (input[axis] - excess) / conv.strides[axis] + 1;
    }
    return sizes;
}

}  // namespace

Tensor Convolution::operator()(const Tensor& x, const Tensor& w, const Tensor& b) const {
    const size_t rank = x.shape().size();
    const Shape input = sliceOf(x.shape(), 2, rank);
    const Shape kernel = sliceOf(w.shape(), 2, rank);
    const Shape output = outputSizes(*this, input, kernel);
    const int64_t channels = x.shape()[1] / group;
    const int64_t filters = transposed ? w.shape()[1] : w.shape()[0] / group;
    Shape shape{x.shape()[0], filters * group};
    for (const int64_t size : output) shape.push_back(size);

    const Tensor images = x.convertedTo(DataType::Float64);
    const Tensor weights = w.convertedTo(DataType::Float64);
    Tensor y(DataType::Float64, shape);
    double* const sums = y.data<double>();
    const int64_t inputs = input.total();
    const int64_t outputs = output.total();
    const int64_t taps = kernel.total();
    const Shape& windows = transposed ? input : output;
    for (int64_t pair = 0; pair < windows.total() * taps; ++pair) {
        const int64_t window = pair / taps;
        const int64_t position =
            tapPosition(*this, indicesOf(window, windows), indicesOf(pair % taps, kernel), transposed ? output : input);
        for (int64_t part = 0; position >= 0 && part < shape[0] * group; ++part) {
            const double* const from =
                images.data<double>() + part * channels * inputs + (transposed ? window : position);
            const double* const by = weights.data<double>() + part % group * channels * filters * taps + pair % taps;
            for (int64_t m = 0; m < filters; ++m) {
                double sum = 0;
                for (int64_t c = 0; c < channels; ++c)
                    sum += from[c * inputs] * by[(transposed ? c * filters + m : m * channels + c) * taps];
                sums[(part * filters + m) * outputs + (transposed ? position : window)] += sum;
            }
        }
    }
    if (b.empty()) return y;
    const std::vector<double> bias = b.convertedTo(DataType::Float64).toVector<double>();
    for (int64_t k = 0, total = y.total(); k < total; ++k) sums[k] += bias[k / outputs % shape[1]];
    return y;
}

Tensor matMul(const Tensor& a, const Tensor& b) {
    const Shape left = a.shape().size() == 1 ? Shape{1, a.total()} : a.shape();
    const Shape right = b.shape().size() == 1 ? Shape{b.total(), 1} : b.shape();
    const int64_t rows = left[left.size() - 2];
    const int64_t depth = left[left.size() - 1];
    const int64_t columns = right[right.size() - 1];
    const Shape leftBatch = sliceOf(left, 0, left.size() - 2);
    const Shape rightBatch = sliceOf(right, 0, right.size() - 2);
    Shape batch = leftBatch.size() > rightBatch.size() ? leftBatch : rightBatch;
    for (const Shape& own : {leftBatch, rightBatch}) {
        for (size_t axis = 0; axis < own.size(); ++axis) {
            if (own[axis] != 1) batch[batch.size() - own.size() + axis] = own[axis];
        }
    }
    Shape shape = batch;
    if (a.shape().size() > 1) shape.push_back(rows);
    if (b.shape().size() > 1) shape.push_back(columns);

    const Tensor wideA = a.convertedTo(DataType::Float64);
    const Tensor wideB = b.convertedTo(DataType::Float64);
    Tensor y(DataType::Float64, shape);
    double* sum = y.data<double>();
    for (int64_t index = 0; index < batch.total(); ++index) {
        const double* const x =
            wideA.data<double>() + broadcastPosition(indicesOf(index, batch), leftBatch) * rows * depth;
        const double* const w =
            wideB.data<double>() + broadcastPosition(indicesOf(index, batch), rightBatch) * depth * columns;
        for (int64_t row = 0; row < rows; ++row) {
            for (int64_t column = 0; column < columns; ++column, ++sum) {
                for (int64_t k = 0; k < depth; ++k) *sum += x[row * depth + k] * w[k * columns + column];
            }
        }
    }
    return y;
}

Tensor permuted(const Tensor& x, const std::vector<int64_t>& order) {
    Shape shape;
    for (const int64_t axis : order) shape.push_back(x.shape()[axis]);
    Tensor y(x.type(), shape);
    const size_t size = sizeOf(x.type());
    for (int64_t position = 0, total = x.total(); position < total; ++position) {
        const Shape indices = indicesOf(position, x.shape());
        int64_t target = 0;
        for (size_t axis = 0; axis < order.size(); ++axis) target = target * shape[axis] + indices[order[axis]];
        std::memcpy(static_cast<char*>(y.data()) + target * size, static_cast<const char*>(x.data()) + position * size,
                    size);
    }
    return y;
}

}  // namespace gyre::reference
