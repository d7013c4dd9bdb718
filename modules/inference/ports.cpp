#include "inference/ports.hpp"

#include <algorithm>

namespace gyre {

std::string toString(const TensorInfo& info) {
    const std::string type = info.type == DataType::Undefined ? "?" : toString(info.type);
    if (!info.shape) return type + "[...]";
    std::string sizes;
    for (size_t axis = 0; axis < info.shape->size(); ++axis) {
        const int64_t size = (*info.shape)[axis];
        const bool isNamed = axis < info.axisNames.size() && !info.axisNames[axis].empty();
        sizes += axis == 0 ? "" : ", ";
        sizes += size >= 0 ? std::to_string(size) : isNamed ? info.axisNames[axis] : "?";
    }
    return type + "[" + sizes + "]";
}

namespace engine {

std::vector<TensorInfo> describePorts(const Model& model, std::span<const Port> ports) {
    std::vector<TensorInfo> infos;
    for (const Port& port : ports)
        infos.push_back({model.values[port.value].name, port.type, port.shape, port.axisNames});
    return infos;
}

std::string listNames(std::span<const TensorInfo> ports) {
    constexpr size_t kMostShown = 20;
    std::string list = ports.empty() ? "none" : "";
    for (size_t k = 0; k < std::min(ports.size(), kMostShown); ++k) {
        list += fmt::format("{}'{}'", k == 0 ? "" : ", ", ports[k].name);
    }
    return ports.size() > kMostShown ? list + " ..." : list;
}

size_t findInput(const std::string& name, std::span<const TensorInfo> inputs,
                 std::span<const TensorInfo> optionalInputs) {
    const auto found = name.empty() ? inputs.begin() : std::ranges::find(inputs, name, &TensorInfo::name);
    if (found == inputs.end()) {
        failInput("the model has no input '{}'; its inputs: {}{}", name, listNames(inputs),
                  optionalInputs.empty() ? "" : "; with defaults: " + listNames(optionalInputs));
    }
    return static_cast<size_t>(found - inputs.begin());
}

void declareShape(Port& port, const Shape& shape) {
    port.shape = shape;
    port.axisNames.resize(shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] >= 0) port.axisNames[axis].clear();
    }
}

Model withConstantsAsInputs(Model model, std::span<const Port> constants) {
    for (const Port& port : constants) {
        model.values[port.value].constant = nullptr;
        model.graph.inputs.push_back(port);
    }
    return model;
}

}  // namespace engine
}  // namespace gyre
