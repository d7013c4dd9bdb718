#pragma once

#include <cstdint>

namespace gyre::kernels {

/// The floats in a vector of the instruction set that was chosen for this processor: 16, 8, 4 or 1.
int64_t vectorLanes();

}  // namespace gyre::kernels
