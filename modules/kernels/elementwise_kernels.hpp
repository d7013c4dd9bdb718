#pragma once

// The kernels among which an ElementwiseChain chooses.

#include "kernels/elementwise.hpp"

namespace gyre::kernels {

/// For tensors that are all float32, on this processor's vectors.
ElementwiseChain::Kernel floatChainKernel();

/// For one step on operands of one type, if that has a loop of its own; else null.
ElementwiseChain::Kernel nativeStepKernel(const ElementStep& step, DataType type);

/// For tensors of any types, which are computed as `wide`: Float64, Int64 or UInt64.
ElementwiseChain::Kernel wideChainKernel(DataType wide);

/// Whether the step means something on integers themselves, rather than on their values as float64.
bool isIntegerStep(const ElementStep& step);

/// Any step that has a meaning in floating point, on one element.
double evaluateStep(const ElementStep& step, double x, double y = 0);

}  // namespace gyre::kernels
