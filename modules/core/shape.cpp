#include <gyre/shape.hpp>

#include "core/fail.hpp"

#include <algorithm>

namespace gyre {
namespace {

void checkRank(std::size_t rank) {
    if (rank > Shape::kMaxRank) {
        engine::failUnsupported("a tensor of rank {} is past the limit of {} axes", rank, Shape::kMaxRank);
    }
}

}  // namespace

Shape::Shape(const std::int64_t* first, const std::int64_t* last) : rank_(static_cast<std::size_t>(last - first)) {
    checkRank(rank_);
    std::copy(first, last, sizes_.begin());
}

void Shape::push_back(std::int64_t size) {
    checkRank(rank_ + 1);
    sizes_[rank_++] = size;
}

bool operator==(const Shape& left, const Shape& right) {
    if (left.size() != right.size()) return false;
    for (std::size_t axis = 0; axis < left.size(); ++axis) {
        if (left[axis] != right[axis]) return false;
    }
    return true;
}

std::string toString(const Shape& shape) {
    std::string text = "[";
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        text += (axis == 0 ? "" : ", ") + std::to_string(shape[axis]);
    }
    return text + "]";
}

}  // namespace gyre
