#include "samples/run_sample.hpp"

namespace gyre::test {
namespace {

TEST_CASE("gyre-train learns the adding problem, which needs memory", "[samples]") {
    const std::string output = outputOf("train", {"--steps", "20", "--updates", "400"});
    const std::string label = "held-out error ";
    CAPTURE(output);
    REQUIRE(output.find(label) != std::string::npos);
    // Without memory the least error is about 1 / 6.
    CHECK(std::stod(output.substr(output.find(label) + label.size())) < 0.01);
}

}  // namespace
}  // namespace gyre::test
