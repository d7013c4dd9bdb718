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

/// What a stream with default options would do.
StreamInfo describeStream(const ModelInfo& model, const std::string& path) {
    StreamInfo failed;
    try {
        if (model.unsupported.empty()) return readNetFromONNX(path).openStream().describe();
        failed.obstacle = "gyre can't run the model";
    } catch (const InputError& error) {
        failed.obstacle = error.what();
    }
    return failed;
}

/// An input that has no partner is most likely a constant, for which the caller must give a value.
std::string roleOf(const StreamInfo::Input& input) {
    return input.role == StreamInfo::Role::Frame ? "frame" : input.output.empty() ? "constant" : "state";
}

Json axisToJson(int axis) { return axis < 0 ? Json() : Json(axis); }

Json pairsToJson(const StreamInfo& stream) {
    Json list = Json::array();
    for (const StreamInfo::Input& input : stream.inputs) {
        if (!input.output.empty())
            list.push_back({{"input", input.name}, {"output", input.output}, {"evidence", input.evidence}});
    }
    return list;
}

Json toJson(const StreamInfo& stream) {
    Json inputs = Json::array();
    Json outputs = Json::array();
    for (const StreamInfo::Input& input : stream.inputs) {
        inputs.push_back({{"name", input.name}, {"role", roleOf(input)}, {"time_axis", axisToJson(input.timeAxis)}});
    }
    for (const StreamInfo::Output& output : stream.outputs) {
        outputs.push_back({{"name", output.name},
                           {"is_state", output.isState},
                           {"time_axis", axisToJson(output.timeAxis)},
                           {"rate", output.rate},
                           {"delay", output.delay}});
    }
    return {{"inputs", inputs},
            {"outputs", outputs},
            {"carried_layers", stream.carriedLayers},
            {"buffered_layers", stream.bufferedLayers},
            {"quantizing_layers", stream.quantizingLayers},
            {"equals_whole", stream.equalsWhole},
            {"takes_any_length", stream.takesAnyLength},
            {"obstacle", stream.obstacle.empty() ? Json() : Json(stream.obstacle)}};
}

void printStream(const StreamInfo& stream) {
    fmt::print("stream\n");
    for (const StreamInfo::Input& input : stream.inputs) {
        const std::string detail = !input.output.empty() ? fmt::format(" <- {}, as {}", input.output, input.evidence)
                                   : input.timeAxis >= 0 ? fmt::format(", with time on axis {}", input.timeAxis)
                                                         : "";
        fmt::print("  {:<8}  {}{}\n", roleOf(input), input.name, detail);
    }
    for (const std::string& name : stream.carriedLayers) fmt::print("  carried   {}\n", name);
    for (const std::string& name : stream.bufferedLayers) fmt::print("  buffered  {}\n", name);
    for (const std::string& name : stream.quantizingLayers) {
        fmt::print("  rescaled  {}, which quantises each chunk by its own range\n", name);
    }
    for (const StreamInfo::Output& output : stream.outputs) {
        if (output.timeAxis < 0) continue;
        fmt::print("  result    {}, with time on axis {}, at a rate of {:g} and a delay of {}\n", output.name,
                   output.timeAxis, output.rate, output.delay);
    }
    if (!stream.obstacle.empty()) {
        fmt::print("  with default options: {}\n", stream.obstacle);
    } else if (stream.equalsWhole) {
        fmt::print("  chunks of {} give what the whole sequence gives{}\n",
                   stream.takesAnyLength ? "any length" : "the model's length",
                   stream.quantizingLayers.empty() ? "" : ", but only to the error of quantisation");
    }
}

void printPorts(const char* title, const std::vector<TensorInfo>& ports) {
    std::size_t width = 0;
    for (const TensorInfo& port : ports) width = std::max(width, port.name.size());
    fmt::print("{}\n", title);
    for (const TensorInfo& port : ports) fmt::print("  {:<{}}  {}\n", port.name, width, toString(port));
}

}  // namespace

void info(const Options& options) {
    const ModelInfo found = inspectONNX(options.model.path);
    const StreamInfo stream = describeStream(found, options.model.path);
    if (options.json) {
        return printJson({{"inputs", toJson(found.inputs)},
                          {"optional_inputs", toJson(found.optionalInputs)},
                          {"outputs", toJson(found.outputs)},
                          {"state_pairs", pairsToJson(stream)},
                          {"stream", toJson(stream)},
                          {"operators", found.operators},
                          {"parameters", found.parameters},
                          {"unsupported", found.unsupported}});
    }
    printPorts("inputs", found.inputs);
    if (!found.optionalInputs.empty()) printPorts("inputs with defaults", found.optionalInputs);
    printPorts("outputs", found.outputs);
    printStream(stream);
    fmt::print("operators\n");
    for (const auto& [name, count] : found.operators) fmt::print("  {:>6}  {}\n", count, name);
    fmt::print("parameters\n  {}\nunsupported\n", found.parameters);
    for (const std::string& line : found.unsupported) fmt::print("  {}\n", line);
    if (found.unsupported.empty()) fmt::print("  nothing\n");
}

}  // namespace gyre::command
