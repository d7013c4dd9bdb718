#pragma once

// Tensors element by element, for references that read like their formulas.

#include <gyre/tensor.hpp>

#include <functional>

namespace gyre::reference {

/// One index for each axis.
using Position = Shape;

/// In row-major order.
void forEachPosition(const Shape& shape, const std::function<void(const Position&)>& visit);

Tensor tabulate(DataType type, const Shape& shape, const std::function<double(const Position&)>& valueAt);

/// A float64 copy of a tensor.
class Elements {
public:
    explicit Elements(const Tensor& tensor) : values_(tensor.convertedTo(DataType::Float64).clone()) {}

    bool contains(const Position& position) const;
    int64_t indexOf(const Position& position) const;
    /// A position outside throws std::out_of_range.
    double& operator[](const Position& position) { return values_.data<double>()[indexOf(position)]; }
    double operator[](const Position& position) const { return values_.data<double>()[indexOf(position)]; }
    double valueOr(const Position& position, double outside) const {
        return contains(position) ? (*this)[position] : outside;
    }
    /// At a position in a shape that this one broadcasts to.
    double broadcast(const Position& position) const;

    Tensor as(DataType type) const { return values_.convertedTo(type); }

private:
    Tensor values_;
};

}  // namespace gyre::reference
