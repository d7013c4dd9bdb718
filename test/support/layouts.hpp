#pragma once

// Inputs that reach a layer in other layouts than the dense one.

#include "support/model_builder.hpp"

namespace gyre::test {

Shape randomShape(int64_t rank, int64_t smallest, int64_t largest);
Ints randomPermutation(size_t count);
/// One type of each size, and bool.
DataType randomType();

/// Like runNode, but each input that arrives at run time is a view with its axes in a random order, often
/// channels-last, and now and then with gaps. The number of threads is random too. The opset must be 10 or later.
std::vector<Tensor> runInRandomLayouts(const NodeCase& node);

}  // namespace gyre::test
