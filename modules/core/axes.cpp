#include "core/axes.hpp"

#include <algorithm>

namespace gyre::engine {

Labels countedLabels(size_t rank, int64_t first) {
    Labels labels;
    while (labels.size() < rank) labels.push_back(first++);
    return labels;
}

Labels mixedAt(size_t rank, size_t axis) {
    Labels labels = countedLabels(rank);
    if (axis < rank) labels[axis] = kMixed;
    return labels;
}

Labels mixedFrom(size_t rank, size_t first) {
    Labels labels = countedLabels(rank);
    for (size_t axis = first; axis < rank; ++axis) labels[axis] = kMixed;
    return labels;
}

Labels broadcastLabels(size_t inputRank, size_t outputRank) {
    return inputRank > outputRank ? Labels() : countedLabels(inputRank, static_cast<int64_t>(outputRank - inputRank));
}

size_t axisLabelled(const Labels& labels, int64_t label) {
    const int64_t* found = std::ranges::find(labels, label);
    return label == kMixed || found == labels.end() ? kNoPosition : static_cast<size_t>(found - labels.begin());
}

const SlidingWindow* AxisMap::windowAlong(size_t axis) const {
    const auto found = std::ranges::find(windows, axis, &SlidingWindow::axis);
    return found == windows.end() ? nullptr : &*found;
}

AxisMap elementwiseAxes(const Inputs& in, const Outputs& out) {
    AxisMap axes{.outputs = std::vector(out.size(), countedLabels(out[0].rank()))};
    for (const TensorView& input : in) axes.inputs.push_back(broadcastLabels(input.rank(), out[0].rank()));
    return axes;
}

AxisMap keptAxes(const Labels& labels, const Outputs& out) {
    return {.inputs = {labels}, .outputs = std::vector(out.size(), labels)};
}

AxisMap reductionAxes(const Labels& labels, const Outputs& out) {
    Labels kept;
    for (const int64_t label : labels) {
        if (label != kMixed || out[0].rank() == labels.size()) kept.push_back(label);
    }
    return {.inputs = {labels}, .outputs = {kept}};
}

std::pair<Labels, Labels> matMulLabels(size_t leftRank, size_t rightRank, size_t outputRank) {
    const auto depth = static_cast<int64_t>(outputRank);
    const int64_t batchAxes = depth - (leftRank > 1 ? 1 : 0) - (rightRank > 1 ? 1 : 0);
    const auto labelsOf = [&](size_t rank, int64_t rows, int64_t columns) -> Labels {
        if (rank == 1) return {depth};
        Labels labels = countedLabels(rank - 2, batchAxes - static_cast<int64_t>(rank - 2));
        labels.push_back(rows);
        labels.push_back(columns);
        return labels;
    };
    return {labelsOf(leftRank, batchAxes, depth), labelsOf(rightRank, depth, depth - 1)};
}

}  // namespace gyre::engine
