#include <gyre/model_info.hpp>

#include "dnn/ports.hpp"
#include "dnn/user_layer.hpp"
#include "importer/onnx.hpp"
#include "layers/builtin_operators.hpp"

namespace gyre {

TensorInfo describePort(const engine::Model& model, const engine::Port& port) {
    return {model.values[port.value].name, port.type, port.shape, port.axisNames};
}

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

ModelInfo inspectONNX(const std::string& path) {
    engine::ImportedModel imported = engine::importOnnxFile(path, engine::builtinOperators(), &userOperators());
    const engine::Model& model = imported.model;
    ModelInfo info;
    for (const engine::Port& port : model.graph.inputs) info.inputs.push_back(describePort(model, port));
    for (const engine::Port& port : model.graph.outputs) info.outputs.push_back(describePort(model, port));
    info.operators = std::move(imported.operatorCounts);
    info.parameters = imported.parameters;
    info.unsupported = std::move(imported.unsupported);
    return info;
}

}  // namespace gyre
