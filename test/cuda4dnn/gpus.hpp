#pragma once

// The tests of this folder are linked twice: for the machine's GPUs, and for emulated ones.

#include <cstddef>
#include <vector>

namespace gyre::test {

/// The numbers of the GPUs to test. If there is none, the run is marked as skipped.
std::vector<int> gpusToTest();

/// The graphs that gyre has launched on a GPU so far.
size_t replaysOn(int gpu);

}  // namespace gyre::test
