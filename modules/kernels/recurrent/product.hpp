#pragma once

#include "kernels/recurrent/packing.hpp"

#include <span>

namespace gyre::kernels::recurrent {

struct Range {
    int64_t size() const { return last - first; }

    int64_t first = 0;
    int64_t last = 0;
};

/// sums = start + input @ weights. Rows are reached through pointers, so any strides, order and lengths are free.
template <typename T>
struct ProductRow {
    const T* input;
    /// Null is zeros. It may be `sums` itself.
    const T* start;
    T* sums;
};

/// The part of a product that concerns some blocks of units and some elements of the input.
template <typename T>
struct Product {
    const Strips& weights;
    std::span<const ProductRow<T>> rows;
    Range blocks;
    Range depth;
    /// Takes the blocks from the last to the first, which doesn't change the result.
    bool backwards = false;
};

void multiply(const Product<float>& product);
void multiply(const Product<double>& product);

}  // namespace gyre::kernels::recurrent
