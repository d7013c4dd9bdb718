#include "inference/loading.hpp"

#include "inference/ports.hpp"
#include "layers/builtin_operators.hpp"

namespace gyre::engine {
namespace {

ImportedModel requireSupported(ImportedModel imported, std::string_view source) {
    if (imported.unsupported.empty()) return imported;
    std::string message = fmt::format("{} needs what gyre doesn't support:", source);
    for (const std::string& line : imported.unsupported) message += "\n  " + line;
    fail(Fault::Unsupported, message);
}

std::vector<InnerTensor> listInnerTensors(const Model& model) {
    std::vector<InnerTensor> tensors;
    for (const Node& node : model.graph.nodes) {
        for (const ValueId value : node.outputs) {
            if (value != kNoValue)
                tensors.push_back({model.values[value].name, node.name, std::string(node.op->info.name)});
        }
    }
    return tensors;
}

}  // namespace

ImportedModel readModelFile(const std::string& path, const ExtraOperators* extras) {
    return requireSupported(importOnnxFile(path, builtinOperators(), extras), path);
}

ImportedModel readModelBytes(std::string_view bytes, const ExtraOperators* extras) {
    return requireSupported(importOnnxBytes(bytes, builtinOperators(), extras), "the model");
}

ModelInfo inspectModelFile(const std::string& path, const ExtraOperators* extras) {
    ImportedModel imported = importOnnxFile(path, builtinOperators(), extras);
    const Model& model = imported.model;
    std::vector<InnerTensor> inner =
        imported.unsupported.empty() ? listInnerTensors(model) : std::vector<InnerTensor>();
    return {.inputs = describePorts(model, model.graph.inputs),
            .outputs = describePorts(model, model.graph.outputs),
            .operators = std::move(imported.operatorCounts),
            .parameters = imported.parameters,
            .unsupported = std::move(imported.unsupported),
            .optionalInputs = describePorts(model, imported.optionalInputs),
            .innerTensors = std::move(inner)};
}

}  // namespace gyre::engine
