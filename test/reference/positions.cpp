#include "reference/positions.hpp"

#include <stdexcept>

namespace gyre::reference {

void forEachPosition(const Shape& shape, const std::function<void(const Position&)>& visit) {
    Position position = shape;
    for (int64_t index = 0; index < shape.total(); ++index) {
        int64_t rest = index;
        for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) position[axis] = rest % shape[axis];
        visit(position);
    }
}

Tensor tabulate(DataType type, const Shape& shape, const std::function<double(const Position&)>& valueAt) {
    Tensor result(DataType::Float64, shape);
    auto* next = result.data<double>();
    forEachPosition(shape, [&](const Position& position) { *next++ = valueAt(position); });
    return result.convertedTo(type);
}

bool Elements::contains(const Position& position) const {
    if (position.size() != values_.shape().size()) return false;
    for (size_t axis = 0; axis < position.size(); ++axis) {
        if (position[axis] < 0 || position[axis] >= values_.shape()[axis]) return false;
    }
    return true;
}

int64_t Elements::indexOf(const Position& position) const {
    if (!contains(position)) throw std::out_of_range(toString(position) + " is outside " + toString(values_));
    int64_t index = 0;
    for (size_t axis = 0; axis < position.size(); ++axis) index = index * values_.shape()[axis] + position[axis];
    return index;
}

double Elements::broadcast(const Position& position) const {
    const Shape& shape = values_.shape();
    Position own(position.end() - shape.size(), position.end());
    for (size_t axis = 0; axis < own.size(); ++axis) own[axis] = shape[axis] == 1 ? 0 : own[axis];
    return (*this)[own];
}

}  // namespace gyre::reference
