// Models as PyTorch's and Keras's exporters write them, against ONNX Runtime's results. See export_models.py.

#include <gyre/dnn.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"

#include <cstdlib>
#include <filesystem>

namespace gyre::test {
namespace {

std::vector<std::string> caseFolders() {
    const char* chosen = std::getenv("GYRE_EXPORTS");
    std::vector<std::string> folders;
    for (const auto& entry : std::filesystem::directory_iterator(chosen ? chosen : sourcePath("test/exports/cases"))) {
        folders.push_back(entry.path());
    }
    std::sort(folders.begin(), folders.end());
    return folders;
}

/// The paths `stem`0`ending`, `stem`1`ending` ... for as long as they exist.
std::vector<std::string> numbered(const std::string& stem, const std::string& ending = "") {
    std::vector<std::string> paths;
    while (std::filesystem::exists(stem + std::to_string(paths.size()) + ending)) {
        paths.push_back(stem + std::to_string(paths.size()) + ending);
    }
    return paths;
}

std::vector<Tensor> readTensors(const std::string& stem) {
    std::vector<Tensor> tensors;
    for (const std::string& path : numbered(stem, ".pb")) tensors.push_back(readTensor(path));
    return tensors;
}

}  // namespace

TEST_CASE("Exported models give ONNX Runtime's results, with the passes and without", "[exports]") {
    const std::string folder = GENERATE(from_range(caseFolders()));
    const bool fusion = GENERATE(true, false);
    CAPTURE(folder, fusion);
    Net net = readNetFromONNX(folder + "/model.onnx");
    net.enableFusion(fusion);
    const std::vector<std::string> dataSets = numbered(folder + "/test_data_set_");
    REQUIRE(!dataSets.empty());
    for (const std::string& dataSet : dataSets) {
        CAPTURE(dataSet);
        const std::vector<Tensor> expected = readTensors(dataSet + "/output_");
        const std::vector<Tensor> outputs = run(net, readTensors(dataSet + "/input_"));
        REQUIRE(outputs.size() == expected.size());
        for (size_t k = 0; k < outputs.size(); ++k) CHECK_THAT(outputs[k], IsCloseTo(expected[k], 1e-4));
    }
}

}  // namespace gyre::test
