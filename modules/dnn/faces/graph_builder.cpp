#include "dnn/faces/graph_builder.hpp"

#include "layers/builtin_operators.hpp"

#include <map>
#include <mutex>

namespace gyre {

using namespace engine;

namespace {

class ReshapeLayer final : public LayerWithoutForward {
public:
    explicit ReshapeLayer(GraphBuilder::Reshaper reshaper) : reshaper_(std::move(reshaper)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const Shape shape = reshaper_(in[0].shape);
        if (shape == in[0].shape) return {.outputs = {in[0]}, .access = {Access::Strided}, .viewOffsets = {0}};
        return {.outputs = {TensorSpec(in[0].type, shape)}, .viewOffsets = {0}};
    }

private:
    GraphBuilder::Reshaper reshaper_;
};

}  // namespace

const Operator& namedOperator(const std::string& type, bool isUsers) {
    static std::mutex mutex;
    static std::map<std::pair<std::string, bool>, Operator> operators;
    const std::scoped_lock lock(mutex);
    const auto [entry, isNew] = operators.try_emplace({type, isUsers});
    if (isNew) {
        entry->second.info = {.name = entry->first.first,
                              .inputs = "inputs...?",
                              .outputs = "outputs...?",
                              .types = kAllTypes,
                              .domain = "gyre.layer",
                              .takesFloat16 = !isUsers,
                              .isRandom = isUsers};
    }
    return entry->second;
}

ValueId GraphBuilder::input(std::string name) {
    model_.graph.inputs.push_back({model_.addValue(std::move(name))});
    return model_.graph.inputs.back().value;
}

ValueId GraphBuilder::constant(const Tensor& tensor) {
    return tensor.type() == DataType::Undefined ? kNoValue : addValue(makeWeight(tensor));
}

std::vector<ValueId> GraphBuilder::node(size_t outputCount, Call call) {
    Node added{.name = name_,
               .op = builtinOperators().find(call.domain, call.op, call.opset),
               .opset = call.opset,
               .inputs = std::move(call.inputs),
               .attributes = std::move(call.attributes)};
    if (added.op == nullptr) failUnsupported("it needs the operator {}", call.op);
    for (size_t k = 0; k < outputCount; ++k) added.outputs.push_back(addValue());
    prepareLayer(added);
    return model_.graph.nodes.emplace_back(std::move(added)).outputs;
}

ValueId GraphBuilder::reshape(ValueId value, Reshaper reshaper) {
    if (value == kNoValue) return value;
    model_.graph.nodes.push_back(
        {.name = name_,
         .op = &namedOperator(type_, false),
         .inputs = {value},
         .outputs = {addValue()},
         .prototype = std::make_shared<PrototypeOf<ReshapeLayer>>(ReshapeLayer(std::move(reshaper)))});
    return model_.graph.nodes.back().outputs[0];
}

Model GraphBuilder::finish(const std::vector<ValueId>& outputs) && {
    for (const ValueId output : outputs) model_.graph.outputs.push_back({output});
    return std::move(model_);
}

ValueId GraphBuilder::addValue(WeightPtr constant) {
    return model_.addValue(fmt::format("{}#{}", name_, model_.values.size()), std::move(constant));
}

}  // namespace gyre
