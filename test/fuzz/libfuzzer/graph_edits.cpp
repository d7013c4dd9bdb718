#include "fuzz/libfuzzer/edits.hpp"
#include "layers/builtin_operators.hpp"
#include "support/fuzz_seed.hpp"
#include "support/wire.hpp"

#include <map>

namespace gyre::fuzz {
namespace {

using test::randomInt;
namespace wire = test::wire;

constexpr size_t kExamplesPerOperator = 32;

/// A node that was seen in the corpus, with the constants that it read.
struct Example {
    Field node;
    std::map<std::string, Field> constants;
};

std::map<std::string, std::vector<Example>> examples;

Example* anyExample(const std::string& op) {
    const auto found = examples.find(op);
    return found == examples.end() ? nullptr : &found->second[randomIndex(found->second.size())];
}

const engine::OperatorInfo& anyOperator() {
    static const std::vector<const engine::Operator*> operators = engine::builtinOperators().operators();
    return operators[randomIndex(operators.size())]->info;
}

std::string freshName() { return "v" + std::to_string(randomInt(0, 999'999)); }

/// Most often the model's own graph.
Field* anyGraph(Field& model) { return oneIn(2) ? model.find(OfModel::Graph) : anyOf(model.descendants(Kind::Graph)); }

std::string anyValue(Field& graph) {
    std::vector<Field*> names;
    for (Field& child : graph.children) {
        if (child.kind == Kind::Node) {
            for (Field* output : child.all(OfNode::Output)) names.push_back(output);
        } else if (Field* name =
                       child.find(child.kind == Kind::Tensor ? int{OfTensor::Name} : int{OfValueInfo::Name})) {
            names.push_back(name);
        }
    }
    return names.empty() ? "" : anyOf(names)->bytes;
}

/// The name by which a node or the graph's outputs read some value.
Field* anyUse(Field& graph) {
    Field* reader = anyOf(graph.all(oneIn(2) ? OfGraph::Node : OfGraph::Output));
    if (reader == nullptr) return nullptr;
    return reader->kind == Kind::Node ? anyOf(reader->all(OfNode::Input)) : reader->find(OfValueInfo::Name);
}

Field named(Field tensor, int number, const std::string& name) {
    tensor.number = number;
    tensor.erase(OfTensor::Name);
    tensor.children.push_back(Field::ofBytes(OfTensor::Name, name));
    return tensor;
}

std::string addConstant(Field& graph, const Tensor& value) {
    std::string name = freshName();
    graph.children.push_back(Field::ofMessage(OfGraph::Initializer, Kind::Tensor, wire::tensor(value, name)));
    return name;
}

Field declaration(int number, const std::string& name) {
    return Field::ofMessage(number, Kind::ValueInfo, wire::bytes(OfValueInfo::Name, name));
}

void remove(Field& parent, const Field* child) {
    parent.children.erase(parent.children.begin() + (child - parent.children.data()));
}

}  // namespace

void learnNodes(Field& model) {
    Field* graph = model.find(OfModel::Graph);
    Field* node = graph != nullptr ? anyOf(graph->all(OfGraph::Node)) : nullptr;
    constexpr size_t kLongestName = 32;
    if (node == nullptr || node->text(OfNode::Operator).size() > kLongestName) return;
    Example example{*node, {}};
    for (const Field* input : node->all(OfNode::Input)) {
        for (Field* tensor : graph->all(OfGraph::Initializer)) {
            if (tensor->text(OfTensor::Name) == input->bytes) example.constants[input->bytes] = *tensor;
        }
    }
    std::vector<Example>& known = examples[node->text(OfNode::Operator)];
    (known.size() < kExamplesPerOperator ? known.emplace_back() : known[randomIndex(known.size())]) = example;
}

void borrowAttribute(Field& model) {
    Field* node = anyOf(model.descendants(Kind::Node));
    if (node == nullptr) return;
    Example* example = anyExample(oneIn(10) ? std::string(anyOperator().name) : node->text(OfNode::Operator));
    Field* attribute = example != nullptr ? anyOf(example->node.all(OfNode::Attribute)) : nullptr;
    if (attribute == nullptr) return;
    std::erase_if(node->children, [&](Field& child) {
        return child.kind == Kind::Attribute && child.text(OfAttribute::Name) == attribute->text(OfAttribute::Name);
    });
    node->children.push_back(*attribute);
}

void insertNode(Field& model) {
    Field* graph = anyGraph(model);
    Field* use = graph != nullptr ? anyUse(*graph) : nullptr;
    // Those that layers absorb are chosen more often.
    const auto fusable = test::randomChoice<std::string_view>({"Add", "Mul", "Relu", "Sigmoid", "Concat", "Clip"});
    Example* example = anyExample(std::string(oneIn(4) ? fusable : anyOperator().name));
    if (use == nullptr || example == nullptr || example->node.find(OfNode::Output) == nullptr) return;

    Field node = example->node;
    const std::string source = use->bytes;
    for (Field* output : node.all(OfNode::Output)) output->bytes = freshName();
    use->bytes = node.all(OfNode::Output)[0]->bytes;
    for (Field* input : node.all(OfNode::Input)) {
        const auto constant = example->constants.find(input->bytes);
        if (constant != example->constants.end() && !oneIn(8)) {
            input->bytes = freshName();
            graph->children.push_back(named(constant->second, OfGraph::Initializer, input->bytes));
        } else if (!input->bytes.empty()) {
            input->bytes = source;
        }
    }
    graph->children.push_back(node);
}

void insertView(Field& model) {
    Field* graph = anyGraph(model);
    Field* use = graph != nullptr ? anyUse(*graph) : nullptr;
    if (use == nullptr) return;
    const std::string source = std::exchange(use->bytes, freshName());
    const std::string result = use->bytes;
    const auto add = [&](const std::string& op, const std::vector<std::string>& inputs, const std::string& output) {
        graph->children.push_back(makeNode(OfGraph::Node, op, inputs, output));
        return output;
    };
    const auto constant = [&](int64_t value) { return addConstant(*graph, test::ints({value})); };
    if (oneIn(2)) {
        // The same shape, with a negative stride.
        add("Slice", {source, constant(-1), constant(INT64_MIN), constant(randomInt(-2, 1)), constant(-1)}, result);
    } else if (oneIn(2)) {
        // The same shape, with a stride of 0.
        const std::string part =
            add("Slice", {source, constant(0), constant(1), constant(randomInt(-2, 1))}, freshName());
        add("Expand", {part, add("Shape", {source}, freshName())}, result);
    } else {
        // The same shape, with the axes stored in reverse order.
        const std::string reversed = add("Transpose", {source}, freshName());
        add("Transpose",
            {add("Tile", {reversed, add("Sign", {add("Shape", {source}, freshName())}, freshName())}, freshName())},
            result);
    }
}

void changeOperator(Field& model) {
    Field* node = anyOf(model.descendants(Kind::Node));
    if (node == nullptr) return;
    const engine::OperatorInfo& info = anyOperator();
    node->erase(OfNode::Operator);
    node->erase(OfNode::Domain);
    if (!oneIn(3)) node->erase(OfNode::Attribute);
    node->children.push_back(Field::ofBytes(OfNode::Operator, std::string(info.name)));
    node->children.push_back(Field::ofBytes(OfNode::Domain, std::string(info.domain)));
}

void rewireInput(Field& model) {
    Field* graph = anyGraph(model);
    Field* node = graph != nullptr ? anyOf(graph->all(OfGraph::Node)) : nullptr;
    if (node == nullptr) return;
    const bool isNew = oneIn(3);
    const std::string name = isNew ? freshName() : oneIn(4) ? "" : anyValue(*graph);
    Field* input = oneIn(3) ? nullptr : anyOf(node->all(OfNode::Input));
    (input != nullptr ? *input : node->children.emplace_back()) = Field::ofBytes(OfNode::Input, name);
    if (!isNew) return;
    const Tensor value = test::randomTensor(oneIn(2) ? Shape() : Shape{randomInt(0, 4)},
                                            oneIn(2) ? DataType::Int64 : DataType::Float32, -2, 4);
    graph->children.push_back(Field::ofMessage(OfGraph::Initializer, Kind::Tensor, wire::tensor(value, name)));
}

void addOutput(Field& model) {
    Field* graph = anyGraph(model);
    Field* node = graph != nullptr ? anyOf(graph->all(OfGraph::Node)) : nullptr;
    if (node == nullptr) return;
    const bool isNew = oneIn(2);
    const std::string name = isNew ? freshName() : anyValue(*graph);
    if (isNew) node->children.push_back(Field::ofBytes(OfNode::Output, name));
    if (oneIn(3)) graph->erase(OfGraph::Output);
    graph->children.push_back(declaration(OfGraph::Output, name));
}

void swapConstantAndInput(Field& model) {
    Field* graph = model.find(OfModel::Graph);
    if (graph == nullptr) return;
    const std::vector<Field*> inputs = graph->all(OfGraph::Input);
    const std::vector<Field*> tensors = model.all(test::kFuzzInputField);
    if (inputs.size() != tensors.size()) return;
    if (Field* constant = anyOf(graph->all(OfGraph::Initializer)); constant != nullptr && oneIn(2)) {
        const Field tensor = named(*constant, test::kFuzzInputField, "");
        const Field input = declaration(OfGraph::Input, constant->text(OfTensor::Name));
        remove(*graph, constant);
        graph->children.push_back(input);
        model.children.push_back(tensor);
        matchInputsToTensors(model);
    } else if (!inputs.empty()) {
        const size_t k = randomIndex(inputs.size());
        *inputs[k] = named(*tensors[k], OfGraph::Initializer, inputs[k]->text(OfValueInfo::Name));
        remove(model, tensors[k]);
    }
}

void dropOrRepeatField(Field& model) {
    const Kind kind =
        test::randomChoice({Kind::Node, Kind::Node, Kind::Attribute, Kind::Attribute, Kind::Graph, Kind::Function});
    Field* parent = anyOf(model.descendants(kind));
    if (parent == nullptr || parent->children.empty()) return;
    const Field* child = &parent->children[randomIndex(parent->children.size())];
    if (oneIn(2)) return remove(*parent, child);
    parent->children.push_back(Field(*child));
}

}  // namespace gyre::fuzz
