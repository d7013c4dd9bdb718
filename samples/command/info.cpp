#include <gyre/model_info.hpp>
#include <gyre/stream.hpp>

#include "json.hpp"
#include "options.hpp"

namespace gyre::command {
namespace {

Json toJson(const std::vector<TensorInfo>& ports) {
    Json list = Json::array();
    for (const TensorInfo& port : ports) {
        list.push_back({{"name", port.name},
                        {"type", toString(port.type)},
                        {"shape", port.shape ? command::toJson(*port.shape) : Json()},
                        {"axis_names", port.axisNames}});
    }
    return list;
}

Json toJson(const std::vector<StatePair>& pairs) {
    Json list = Json::array();
    for (const StatePair& pair : pairs) list.push_back({{"input", pair.input}, {"output", pair.output}});
    return list;
}

void printPorts(const char* title, const std::vector<TensorInfo>& ports) {
    std::size_t width = 0;
    for (const TensorInfo& port : ports) width = std::max(width, port.name.size());
    fmt::print("{}\n", title);
    for (const TensorInfo& port : ports) fmt::print("  {:<{}}  {}\n", port.name, width, toString(port));
}

}  // namespace

void info(const ModelOptions& model, const InfoOptions& options) {
    const ModelInfo found = inspectONNX(model.path);
    const bool mayHaveState = found.inputs.size() > 1 && found.unsupported.empty();
    const auto pairs = mayHaveState ? findStatePairs(readNetFromONNX(model.path)) : std::vector<StatePair>();
    if (options.json) {
        return printJson({{"inputs", toJson(found.inputs)},
                          {"optional_inputs", toJson(found.optionalInputs)},
                          {"outputs", toJson(found.outputs)},
                          {"state_pairs", toJson(pairs)},
                          {"operators", found.operators},
                          {"parameters", found.parameters},
                          {"unsupported", found.unsupported}});
    }
    printPorts("inputs", found.inputs);
    if (!found.optionalInputs.empty()) printPorts("inputs with defaults", found.optionalInputs);
    printPorts("outputs", found.outputs);
    if (!pairs.empty()) fmt::print("state pairs\n");
    for (const StatePair& pair : pairs) fmt::print("  {} <- {}\n", pair.input, pair.output);
    fmt::print("operators\n");
    for (const auto& [name, count] : found.operators) fmt::print("  {:>6}  {}\n", count, name);
    fmt::print("parameters\n  {}\nunsupported\n", found.parameters);
    for (const std::string& line : found.unsupported) fmt::print("  {}\n", line);
    if (found.unsupported.empty()) fmt::print("  nothing\n");
}

}  // namespace gyre::command
