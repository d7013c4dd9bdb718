// Folders in ONNX's test layout. Each case's data sets go through one Net, in order and twice, and are judged only at
// the end: a stale plan, stale packed weights or an overwritten result shows nowhere else.

#include <gyre/net.hpp>
#include <gyre/tensor_io.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"

#include <nlohmann/json.hpp>

#include <cmath>
#include <filesystem>

namespace gyre::test {
namespace {

namespace fs = std::filesystem;

struct Tolerance {
    double relative = 1e-3;
    double absolute = 1e-5;
};

Tolerance toleranceOf(const fs::path& folder, DataType type) {
    const Tolerance usual = type == DataType::Float16 ? Tolerance{4e-3, 1e-3} : Tolerance{};
    if (type != DataType::Float16 && type != DataType::Float32 && type != DataType::Float64) return {0, 0};
    if (!fs::exists(folder / "data.json")) return usual;
    const auto stated = nlohmann::json::parse(readFile(folder / "data.json"));
    return {stated.value("rtol", usual.relative), stated.value("atol", usual.absolute)};
}

std::vector<Tensor> readNumbered(const fs::path& dataSet, const std::string& prefix) {
    std::vector<Tensor> tensors;
    for (fs::path file; fs::exists(file = dataSet / (prefix + std::to_string(tensors.size()) + ".pb"));) {
        tensors.push_back(readTensor(file));
    }
    return tensors;
}

int64_t countDifferences(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
    const std::vector<double> got = actual.convertedTo(DataType::Float64).toVector<double>();
    const std::vector<double> want = expected.convertedTo(DataType::Float64).toVector<double>();
    int64_t count = 0;
    for (size_t k = 0; k < want.size(); ++k) {
        const bool isClose = std::isfinite(want[k]) &&
                             std::abs(got[k] - want[k]) <= tolerance.absolute + tolerance.relative * std::abs(want[k]);
        count += isClose || got[k] == want[k] || (std::isnan(got[k]) && std::isnan(want[k])) ? 0 : 1;
    }
    return count;
}

void checkCase(const fs::path& folder) {
    Net net = readNetFromONNX(folder / "model.onnx");
    std::vector<std::pair<fs::path, std::vector<Tensor>>> results;
    for (int round = 0; round < 2; ++round) {
        fs::path dataSet;
        for (int set = 0; fs::exists(dataSet = folder / ("test_data_set_" + std::to_string(set))); ++set) {
            results.emplace_back(dataSet, run(net, readNumbered(dataSet, "input_")));
        }
    }
    REQUIRE(!results.empty());
    for (const auto& result : results) {
        const std::vector<Tensor> expected = readNumbered(result.first, "output_");
        REQUIRE(result.second.size() == expected.size());
        for (size_t output = 0; output < expected.size(); ++output) {
            CAPTURE(result.first.string(), output);
            REQUIRE(toString(result.second[output]) == toString(expected[output]));
            const Tolerance tolerance = toleranceOf(folder, expected[output].type());
            CHECK(countDifferences(result.second[output], expected[output], tolerance) == 0);
        }
    }
}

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
    for (const fs::directory_entry& entry : fs::directory_iterator(*root)) {
        if (!entry.is_directory()) continue;
        DYNAMIC_SECTION(entry.path().filename().string()) { checkCase(entry.path()); }
    }
}

}  // namespace
}  // namespace gyre::test
