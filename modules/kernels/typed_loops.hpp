#pragma once

// Loops over runs of masks, indices and pixels in their own types, on this processor's vectors. A result may take the
// place of an operand of its type, and nothing past the end of a run is touched.

#include <gyre/data_type.hpp>

#include "core/element_step.hpp"

#include <cstddef>

namespace gyre::kernels {

/// result[k] = left[k] op right[k]. A test gives bools.
using StepLoop = void (*)(const void* left, const void* right, void* result, int64_t count);
/// Null except for the commonest steps of each type. Arithmetic on float32 belongs to floatChainKernel.
StepLoop findStepLoop(engine::ElementOp op, DataType type);

/// result[k] = flags[k] ? ifTrue[k] : ifFalse[k].
using SelectionLoop = void (*)(const void* flags, const void* ifTrue, const void* ifFalse, void* result, int64_t count);
SelectionLoop findSelectionLoop(size_t elementSize);

/// As engine::convertElements.
using ConversionLoop = void (*)(const void* source, void* target, int64_t count);
/// Null except between the commonest types.
ConversionLoop findConversionLoop(DataType source, DataType target);

}  // namespace gyre::kernels
