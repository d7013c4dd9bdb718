#include "cases/case_folder.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

#include <cmath>

namespace gyre::test {
namespace {

TEST_CASE("The judge of cases counts each value beyond the tolerance, NaN included", "[cases]") {
    const Tensor expected({5}, std::vector<float>{100, 100, NAN, 1, INFINITY});
    const Tensor actual({5}, std::vector<float>{100.05F, 100.2F, NAN, NAN, INFINITY});
    CHECK(countDifferences(expected, expected, {}) == 0);
    CHECK(countDifferences(actual, expected, {}) == 2);
}

TEST_CASE("Each case's data sets run in turn, twice, through one Net", "[cases][shared]") {
    const std::string suite = GENERATE("real", "reported", "layers", "gradients");
    const auto root = sharedPath("cases/" + suite);
    if (!root) return;
    for (const std::string& folder : caseFoldersIn(*root)) {
        DYNAMIC_SECTION(folder) {
            Net net = readNetFromONNX(folder + "/model.onnx");
            checkCase(net, folder);
        }
    }
}

}  // namespace
}  // namespace gyre::test
