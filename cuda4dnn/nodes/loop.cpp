#include "cuda4dnn/nodes/loop.hpp"

#include <algorithm>
#include <cstdlib>

namespace gyre::cuda4dnn {

void expectWithinReach(const TensorSpec& tensor) {
    if (tensor.total() == 0) return;
    int64_t reach = 0;
    for (size_t axis = 0; axis < tensor.rank(); ++axis)
        reach += (tensor.shape[axis] - 1) * std::abs(tensor.strides[axis]);
    if (std::max(reach, tensor.total()) >= kMostElements) {
        throw Declined{fmt::format("{} spans 2^30 elements or more", tensor)};
    }
}

void expectFloats(const TensorSpec& tensor) {
    if (!isFloat32Or16(tensor.type)) throw Declined{fmt::format("the CUDA node doesn't compute in {}", tensor.type)};
}

Strides broadcastStrides(const TensorSpec& tensor, size_t rank) {
    Strides strides = engine::filledShape(rank, 0);
    for (size_t distance = 1; distance <= std::min(rank, tensor.rank()); ++distance) {
        const size_t axis = tensor.rank() - distance;
        if (tensor.shape[axis] != 1) strides[rank - distance] = tensor.strides[axis];
    }
    return strides;
}

Loop::Loop(const Shape& shape, std::span<const Strides> tensors, const Options& options) : tensors_(tensors.size()) {
    std::vector<size_t> order;
    for (size_t axis = shape.size(); axis-- > 0;) {
        if (shape[axis] != 1 || options.keptApart[axis]) order.push_back(axis);
    }
    std::stable_sort(order.begin(), order.end(),
                     [&](size_t a, size_t b) { return std::abs(tensors[0][a]) < std::abs(tensors[0][b]); });

    Shape sizes;
    for (const size_t axis : order) {
        const auto continues = [&](const Strides& strides) {
            return strides[axis] == strides[axes_.back()] * sizes[sizes.size() - 1];
        };
        if (!axes_.empty() && !options.keptApart[axis] && !options.keptApart[axes_.back()] &&
            std::all_of(tensors.begin(), tensors.end(), continues)) {
            sizes[sizes.size() - 1] *= shape[axis];
        } else {
            axes_.push_back(axis);
            sizes.push_back(shape[axis]);
        }
    }
    if (sizes.size() > kMaxAxes) throw Declined{fmt::format("the layout has more than {} separate axes", kMaxAxes)};

    isWide_ = options.mayBeWide && !sizes.empty() && sizes[0] % kWide == 0;
    if (isWide_) sizes[0] /= kWide;
    walk_.count = static_cast<int>(sizes.total());
    walk_.rank = static_cast<int>(sizes.size());
    for (size_t place = 0; place < sizes.size(); ++place) {
        walk_.sizes[place] = Divisor(sizes[place]);
        for (size_t k = 0; k < tensors.size(); ++k) {
            Layout& layout = tensors_[k];
            int64_t step = tensors[k][axes_[place]];
            if (place == 0 && isWide_) {
                layout.laneStride = static_cast<int>(step);
                step *= kWide;
            }
            layout.steps.along[place] = static_cast<int>(step);
            layout.keepsAlignment = layout.keepsAlignment && step % kWide == 0;
        }
    }
}

}  // namespace gyre::cuda4dnn
