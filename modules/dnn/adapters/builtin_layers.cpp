// The five classes by their type names, and the small layers of cv::dnn that programs put between them.

#include "dnn/adapters/builtin_layers.hpp"

#include <gyre/all_layers.hpp>
#include <gyre/tensor_io.hpp>

#include "dnn/adapters/layer_adapter.hpp"
#include "dnn/adapters/window_params.hpp"

#include <algorithm>

namespace gyre {

using engine::Attributes;
using engine::failInput;
using engine::failModel;

namespace {

using Values = std::vector<ValueId>;

/// A small layer, with its parameters read.
struct Recipe {
    std::function<Values(GraphBuilder& graph, const Values& inputs, const BlobList& blobs)> describe;
    size_t mostBlobs = 0;
};

class SmallAdapter final : public AdapterOf<Layer> {
public:
    SmallAdapter(const LayerParams& params, ParamReader& reader, Recipe (*readRecipe)(ParamReader&))
        : AdapterOf(params), recipe_(readRecipe(reader)) {}

private:
    Values describe(GraphBuilder& graph, const Values& inputs) const override {
        const std::string_view expected = recipe_.mostBlobs == 0 ? "none" : "the weights and optionally the bias";
        return recipe_.describe(graph, inputs, BlobList(blobs, 0, recipe_.mostBlobs, expected));
    }

    Recipe recipe_;
};

/// One output for each input.
Recipe forEachInput(std::function<ValueId(GraphBuilder&, ValueId)> describe) {
    return {[describe](GraphBuilder& graph, Values values, const BlobList& /*blobs*/) {
        for (ValueId& value : values) value = describe(graph, value);
        return values;
    }};
}

Recipe unary(std::string_view op, const Attributes& attributes = {}, int opset = engine::kNewestOpset) {
    return forEachInput([=](GraphBuilder& graph, ValueId x) { return graph.node({op, {x}, attributes, "", opset}); });
}

Recipe relu(ParamReader& params) {
    const float slope = params.number("negative_slope", 0);
    return slope == 0 ? unary("Relu") : unary("LeakyRelu", {{"alpha", slope}});
}

Recipe relu6(ParamReader& params) {
    constexpr int kOpsetWithLimitAttributes = 10;
    return unary("Clip", {{"min", params.number("min_value", 0)}, {"max", params.number("max_value", 6)}},
                 kOpsetWithLimitAttributes);
}

Recipe softmax(ParamReader& params) {
    constexpr int kOpenCVsDefaultAxis = CV_VERSION_MAJOR >= 5 ? -1 : 1;
    return unary(params.flag("log_softmax") ? "LogSoftmax" : "Softmax",
                 {{"axis", params.integer("axis", kOpenCVsDefaultAxis)}});
}

Recipe permute(ParamReader& params) {
    const std::vector<int64_t> order = params.list<int64_t>("order");
    return order.empty() ? unary("Identity") : unary("Transpose", {{"perm", order}});
}

Shape mergeAxes(const Shape& shape, int64_t firstAxis, int64_t lastAxis) {
    const size_t first = engine::resolveAxis(firstAxis, shape.size());
    const size_t last = engine::resolveAxis(lastAxis, shape.size(), "end_axis");
    if (first > last) failInput("axis is {}, which is after end_axis, {}", firstAxis, lastAxis);
    Shape merged(shape.begin(), shape.begin() + first);
    merged.push_back(engine::totalOf(shape, first, last + 1));
    for (size_t axis = last + 1; axis < shape.size(); ++axis) merged.push_back(shape[axis]);
    return merged;
}

Recipe flatten(ParamReader& params) {
    const int64_t first = params.integer("axis", 1);
    const int64_t last = params.integer("end_axis", -1);
    return forEachInput([=](GraphBuilder& graph, ValueId x) {
        return graph.reshape(x, [=](const Shape& shape) { return mergeAxes(shape, first, last); });
    });
}

Recipe reshape(ParamReader& params) {
    const std::vector<int64_t> sizes = params.list<int64_t>("dim");
    if (sizes.empty()) failModel("the parameter dim is missing");
    return forEachInput([=](GraphBuilder& graph, ValueId x) {
        return graph.node({"Reshape", {x, graph.constant(Tensor({std::ssize(sizes)}, sizes))}});
    });
}

Recipe concat(ParamReader& params) {
    const Attributes attributes{{"axis", params.integer("axis", 1)}};
    return {[=](GraphBuilder& graph, const Values& inputs, const BlobList& /*blobs*/) {
        return graph.node(1, {"Concat", inputs, attributes});
    }};
}

Recipe eltwise(ParamReader& params) {
    constexpr std::pair<std::string_view, std::string_view> kOperations[] = {
        {"sum", "Add"}, {"prod", "Mul"}, {"div", "Div"}, {"max", "Max"}, {"min", "Min"}};
    const std::string name = params.find<std::string>("operation").value_or("sum");
    const auto* found = std::ranges::find_if(kOperations, [&](const auto& entry) { return entry.first == name; });
    if (found == std::end(kOperations)) failModel("operation is '{}', expected sum, prod, div, max or min", name);
    return {[op = found->second](GraphBuilder& graph, const Values& inputs, const BlobList& /*blobs*/) {
        if (inputs.size() < 2) failInput("it has one input, expected two or more");
        ValueId result = inputs[0];
        for (size_t k = 1; k < inputs.size(); ++k) result = graph.node({op, {result, inputs[k]}});
        return Values{result};
    }};
}

Recipe innerProduct(ParamReader& params) {
    const int64_t axis = params.integer("axis", 1);
    const int64_t statedOutputs = params.integer("num_output", 0);
    const bool usesBias = params.flag("bias_term", true);
    const auto describe = [=](GraphBuilder& graph, Values values, const BlobList& blobs) {
        const Tensor& given = blobs.get(0, "the weights");
        const int64_t outputs = statedOutputs > 0 || given.shape().empty() ? statedOutputs : given.shape()[0];
        if (outputs <= 0 || given.total() % outputs != 0) {
            failModel("the weights are {}, expected [num_output, input] with num_output = {}", given.shape(), outputs);
        }
        const int64_t features = given.total() / outputs;
        const ValueId weights = graph.constant(toTensor(toMat(given.reshaped({outputs, features})).t()));
        const ValueId bias =
            graph.constant(usesBias && blobs.has(1) ? blobs.values(1, "the bias", outputs, "num_output") : Tensor());
        for (ValueId& value : values) {
            value = graph.reshape(value, [=](const Shape& shape) { return mergeAxes(shape, axis, -1); });
            value = graph.node({"MatMul", {value, weights}});
            if (bias != kNoValue) value = graph.node({"Add", {value, bias}});
        }
        return values;
    };
    return {describe, 2};
}

Recipe pooling(ParamReader& params) {
    const std::string kind = cv::toLowerCase(params.find<std::string>("pool").value_or("max"));
    if (kind != "max" && kind != "ave") failModel("pool is '{}', expected max or ave", kind);
    if (params.flag("global_pooling")) return unary(kind == "max" ? "GlobalMaxPool" : "GlobalAveragePool");
    WindowParams window(params);
    window.expand(window.impliedRank());
    Attributes attributes = window.attributes();
    attributes.push_back({"ceil_mode", int64_t{params.flag("ceil_mode", true) && window.padMode.empty()}});
    const bool countsPadding = params.flag("ave_pool_padded_area", true);
    if (kind == "ave") attributes.push_back({"count_include_pad", int64_t{countsPadding}});
    return unary(kind == "max" ? "MaxPool" : "AveragePool", attributes);
}

struct SmallType {
    std::string_view type;
    Recipe (*read)(ParamReader&);
};

constexpr SmallType kSmallTypes[] = {
    {"AbsVal", [](ParamReader&) { return unary("Abs"); }},
    {"Concat", concat},
    {"ELU",
     [](ParamReader& params) {
         return unary("Elu", {{"alpha", params.number("alpha", 1)}});
     }},
    {"Eltwise", eltwise},
    {"Flatten", flatten},
    {"InnerProduct", innerProduct},
    {"Mish", [](ParamReader&) { return unary("Mish"); }},
    {"Permute", permute},
    {"Pooling", pooling},
    {"ReLU", relu},
    {"ReLU6", relu6},
    {"Reshape", reshape},
    {"Sigmoid", [](ParamReader&) { return unary("Sigmoid"); }},
    {"SoftMax", softmax},
    {"Softmax", softmax},
    {"Swish", [](ParamReader&) { return unary("Swish"); }},
    {"TanH", [](ParamReader&) { return unary("Tanh"); }},
};

/// No parameter or blob can change what it does, so it takes any.
cv::Ptr<Layer> createIdentity(const LayerParams& params) {
    LayerParams bare;
    bare.name = params.name;
    bare.type = params.type;
    return createAdapter<SmallAdapter>(
        "Identity", bare, +[](ParamReader&) { return unary("Identity"); });
}

template <typename Class>
cv::Ptr<Layer> createClass(const LayerParams& params) {
    return Class::create(params);
}

struct ClassType {
    std::string_view type;
    cv::Ptr<Layer> (*create)(const LayerParams&);
};

constexpr ClassType kClassTypes[] = {
    {"Convolution", createClass<ConvolutionLayer>},
    {"Dropout", createIdentity},
    {"GRU", createClass<GRULayer>},
    {"Identity", createIdentity},
    {"LSTM", createClass<LSTMLayer>},
    {"RNN", createClass<RNNLayer>},
    {"SRU", createClass<SRULayer>},
};

template <typename Entry, size_t N>
const Entry* findType(const Entry (&entries)[N], std::string_view type) {
    const Entry* found = std::ranges::find(entries, type, &Entry::type);
    return found == entries + N ? nullptr : found;
}

}  // namespace

bool isBuiltinLayer(const std::string& type) {
    return findType(kClassTypes, type) != nullptr || findType(kSmallTypes, type) != nullptr;
}

cv::Ptr<Layer> createBuiltinLayer(const std::string& type, const LayerParams& params) {
    if (const ClassType* entry = findType(kClassTypes, type)) return entry->create(params);
    if (const SmallType* entry = findType(kSmallTypes, type))
        return createAdapter<SmallAdapter>(type, params, entry->read);
    return {};
}

}  // namespace gyre
