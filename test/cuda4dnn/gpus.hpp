#pragma once

// The tests of this folder are linked twice: for the machine's GPUs, and for emulated ones.

#include <vector>

namespace gyre::test {

/// The numbers of the GPUs to test. If there is none, the run is marked as skipped.
std::vector<int> gpusToTest();

}  // namespace gyre::test
