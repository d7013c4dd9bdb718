#include <gyre/model_info.hpp>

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

void printPorts(const char* title, const std::vector<TensorInfo>& ports) {
    std::size_t width = 0;
    for (const TensorInfo& port : ports) width = std::max(width, port.name.size());
    fmt::print("{}\n", title);
    for (const TensorInfo& port : ports) fmt::print("  {:<{}}  {}\n", port.name, width, toString(port));
}

}  // namespace

void info(const ModelOptions& model, const InfoOptions& options) {
    const ModelInfo found = inspectONNX(model.path);
    if (options.json) {
        return printJson({{"inputs", toJson(found.inputs)},
                          {"outputs", toJson(found.outputs)},
                          {"operators", found.operators},
                          {"parameters", found.parameters},
                          {"unsupported", found.unsupported}});
    }
    printPorts("inputs", found.inputs);
    printPorts("outputs", found.outputs);
    fmt::print("operators\n");
    for (const auto& [name, count] : found.operators) fmt::print("  {:>6}  {}\n", count, name);
    fmt::print("parameters\n  {}\nunsupported\n", found.parameters);
    for (const std::string& line : found.unsupported) fmt::print("  {}\n", line);
    if (found.unsupported.empty()) fmt::print("  nothing\n");
}

}  // namespace gyre::command
