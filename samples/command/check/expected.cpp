#include "check/expected.hpp"

#include "inputs/input_file.hpp"

#include <filesystem>

namespace gyre::command {
namespace {

std::vector<NamedTensor> readFolder(const std::vector<std::string>& outputs, const std::string& folder) {
    std::vector<NamedTensor> tensors;
    for (std::size_t number = 0; number < outputs.size(); ++number) {
        for (const char* ending : {"npy", "pb"}) {
            const std::string path = fmt::format("{}/output_{}.{}", folder, number, ending);
            if (std::filesystem::exists(path)) tensors.push_back({outputs[number], InputFile(path).readTensor("")});
        }
    }
    if (tensors.empty()) failInput("{}: has no output_N.npy or output_N.pb for any of the model's outputs", folder);
    return tensors;
}

std::vector<NamedTensor> readFile(const Net& net, const Argument& argument) {
    const InputFile file(argument.value);
    if (!argument.name.empty()) return {{argument.name, file.readTensor(argument.name)}};
    const std::vector<std::string> outputs = namesOf(net.outputs());
    if (file.kind() == InputFile::Kind::Archive) {
        const NpzReader archive = file.openArchive();
        // numpy.savez gives this name to an array that has none.
        if (archive.names() != std::vector<std::string>{"arr_0"}) {
            std::vector<NamedTensor> tensors;
            for (const std::string& name : archive.names()) tensors.push_back({name, archive.read(name)});
            return tensors;
        }
    }
    if (outputs.size() != 1) {
        failInput("say which output {} is for, as NAME=FILE; the outputs: {}", file.name(), listNames(outputs));
    }
    return {{outputs[0], file.readTensor(outputs[0])}};
}

}  // namespace

std::map<std::string, Tensor> readExpected(const Net& net, const std::vector<Argument>& files) {
    std::map<std::string, Tensor> expected;
    for (const Argument& file : files) {
        std::error_code unknown;
        const bool isFolder = file.name.empty() && std::filesystem::is_directory(file.value, unknown);
        for (const auto& [name, tensor] :
             isFolder ? readFolder(namesOf(net.outputs()), file.value) : readFile(net, file)) {
            if (!expected.emplace(name, tensor).second) failInput("--expect gives '{}' twice", name);
        }
    }
    return expected;
}

}  // namespace gyre::command
