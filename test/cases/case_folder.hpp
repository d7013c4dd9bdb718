#pragma once

// Folders in ONNX's test layout.

#include <gyre/net.hpp>

#include <string>
#include <vector>

namespace gyre::test {

struct Tolerance {
    double relative = 1e-3;
    double absolute = 1e-5;
};

/// What the cases in test/exports are held to.
inline constexpr Tolerance kExportTolerance{1e-4, 1e-4};

int64_t countDifferences(const Tensor& actual, const Tensor& expected, Tolerance tolerance);

/// In order of name.
std::vector<std::string> caseFoldersIn(const std::string& root);

/// The case's data sets go through the Net, in order and twice, and are judged only at the end: a stale plan, stale
/// packed weights or an overwritten result shows nowhere else. A case may state a tolerance of its own.
void checkCase(Net& net, const std::string& folder, Tolerance usual = {});

}  // namespace gyre::test
