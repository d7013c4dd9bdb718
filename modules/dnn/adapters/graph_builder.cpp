#include "dnn/adapters/graph_builder.hpp"

#include "core/axes.hpp"
#include "layers/builtin_operators.hpp"

#include <algorithm>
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

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        Regrouping regrouping;
        for (size_t axis = 0; axis < in[0].rank(); ++axis) {
            regrouping.growsInto.push_back(growingAxis(in[0].shape, axis, out[0].shape));
        }
        return {.kind = regrouping, .movedInputs = 1};
    }

private:
    /// The axis of `result` that grows when this axis of the input is doubled. kMixed if the reshaper refuses that.
    int64_t growingAxis(Shape input, size_t axis, const Shape& result) const {
        input[axis] *= 2;
        try {
            const Shape longer = reshaper_(input);
            const int64_t* changed = std::ranges::mismatch(result, longer).in1;
            return changed == result.end() ? kMixed : changed - result.begin();
        } catch (...) {
            caughtFault();
            return kMixed;
        }
    }

    GraphBuilder::Reshaper reshaper_;
};

class ReshapeLikeLayer final : public LayerWithoutForward {
public:
    explicit ReshapeLikeLayer(std::string checkedName) : checkedName_(std::move(checkedName)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        if (in[0].type == in[1].type && in[0].shape == in[1].shape) {
            return {.outputs = {in[0]}, .access = {Access::Strided, Access::None}, .viewOffsets = {0}};
        }
        if (!checkedName_.empty()) failInput("{} is {}, expected {}", checkedName_, in[0], in[1]);
        return {.outputs = {{in[0].type, in[1].shape}}, .access = {Access::Dense, Access::None}, .viewOffsets = {0}};
    }

private:
    std::string checkedName_;
};

constexpr std::string_view kLayerDomain = "gyre.layer";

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
                              .domain = kLayerDomain,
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

ValueId GraphBuilder::fromBlob(size_t index, ValueId value, std::function<Tensor(const Tensor&)> toBlobOrder,
                               std::vector<int64_t> permutation) {
    if (value != kNoValue && model_.values[value].constant) {
        blobUses_.push_back({index, value, std::move(toBlobOrder), std::move(permutation)});
    }
    return value;
}

std::vector<ValueId> GraphBuilder::nodeGiving(const std::vector<bool>& isWanted, Call call) {
    Node added{.name = name_,
               .op = builtinOperators().find(call.domain, call.op, call.opset),
               .opset = call.opset,
               .inputs = std::move(call.inputs),
               .attributes = std::move(call.attributes)};
    if (added.op == nullptr) failUnsupported("it needs the operator {}", call.op);
    for (const bool wanted : isWanted) added.outputs.push_back(wanted ? addValue() : kNoValue);
    prepareLayer(added);
    return model_.graph.nodes.emplace_back(std::move(added)).outputs;
}

ValueId GraphBuilder::reshape(ValueId value, Reshaper reshaper) {
    if (value == kNoValue) return value;
    return addView({value}, std::make_shared<PrototypeOf<ReshapeLayer>>(ReshapeLayer(std::move(reshaper))));
}

ValueId GraphBuilder::expectLike(ValueId value, ValueId model, std::string name) {
    return addView({value, model}, std::make_shared<PrototypeOf<ReshapeLikeLayer>>(ReshapeLikeLayer(std::move(name))));
}

bool GraphBuilder::isReshape(const Node& node) { return node.op->info.domain == kLayerDomain; }

ValueId GraphBuilder::addView(std::vector<ValueId> inputs, PrototypePtr prototype) {
    model_.graph.nodes.push_back({.name = name_,
                                  .op = &namedOperator(type_, false),
                                  .inputs = std::move(inputs),
                                  .outputs = {addValue()},
                                  .prototype = std::move(prototype)});
    return model_.graph.nodes.back().outputs[0];
}

engine::Model GraphBuilder::finish(const std::vector<ValueId>& outputs) && {
    for (const ValueId output : outputs) model_.graph.outputs.push_back({output});
    return std::move(model_);
}

ValueId GraphBuilder::addValue(WeightPtr constant) {
    return model_.addValue(fmt::format("{}#{}", name_, model_.values.size()), std::move(constant));
}

}  // namespace gyre
