#include "cases/case_folder.hpp"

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

Tolerance toleranceOf(const fs::path& folder, DataType type, Tolerance usual) {
    if (type == DataType::Float16) usual = {4e-3, 1e-3};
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

}  // namespace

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

std::vector<std::string> caseFoldersIn(const std::string& root) {
    std::vector<std::string> folders;
    for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
        if (entry.is_directory()) folders.push_back(entry.path());
    }
    std::sort(folders.begin(), folders.end());
    return folders;
}

void checkCase(Net& net, const std::string& folder, Tolerance usual) {
    CAPTURE(folder);
    std::vector<std::pair<fs::path, std::vector<Tensor>>> results;
    for (int round = 0; round < 2; ++round) {
        fs::path dataSet;
        for (int set = 0; fs::exists(dataSet = folder + "/test_data_set_" + std::to_string(set)); ++set) {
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
            const Tolerance tolerance = toleranceOf(folder, expected[output].type(), usual);
            CHECK(countDifferences(result.second[output], expected[output], tolerance) == 0);
        }
    }
}

}  // namespace gyre::test
