#include "fuzz/message_tree.hpp"

#include "support/fuzz_seed.hpp"
#include "support/wire.hpp"

namespace gyre::fuzz {
namespace {

namespace wire = test::wire;

constexpr int kMaxDepth = 300;

struct Nesting {
    Kind parent;
    int number;
    Kind child;
};

constexpr Nesting kNestings[] = {
    {Kind::Model, OfModel::Graph, Kind::Graph},
    {Kind::Model, OfModel::Opset, Kind::Opset},
    {Kind::Model, OfModel::Function, Kind::Function},
    {Kind::Model, test::kFuzzInputField, Kind::Tensor},
    {Kind::Function, OfFunction::Node, Kind::Node},
    {Kind::Function, OfFunction::Opset, Kind::Opset},
    {Kind::Function, OfFunction::Default, Kind::Attribute},
    {Kind::Graph, OfGraph::Node, Kind::Node},
    {Kind::Graph, OfGraph::Initializer, Kind::Tensor},
    {Kind::Graph, OfGraph::Input, Kind::ValueInfo},
    {Kind::Graph, OfGraph::Output, Kind::ValueInfo},
    {Kind::Graph, OfGraph::Sparse, Kind::Sparse},
    {Kind::Node, OfNode::Attribute, Kind::Attribute},
    {Kind::Attribute, OfAttribute::Tensor, Kind::Tensor},
    {Kind::Attribute, OfAttribute::Graph, Kind::Graph},
    {Kind::Attribute, OfAttribute::Sparse, Kind::Sparse},
    {Kind::Sparse, OfSparse::Values, Kind::Tensor},
    {Kind::Sparse, OfSparse::Indices, Kind::Tensor},
};

std::optional<uint64_t> takeVarint(std::string_view& rest) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
        const auto byte = static_cast<uint8_t>(rest[0]);
        rest.remove_prefix(1);
        value |= static_cast<uint64_t>(byte & 127) << shift;
        if (byte < 128) return value;
    }
    return std::nullopt;
}

bool parseChildren(std::string_view rest, Field& parent, int depth) {
    while (!rest.empty()) {
        const std::optional<uint64_t> tag = takeVarint(rest);
        if (!tag || *tag > INT32_MAX || depth > kMaxDepth) return false;
        Field& field = parent.children.emplace_back();
        field.number = static_cast<int>(*tag >> 3);
        field.wireType = static_cast<Field::WireType>(*tag & 7);
        std::optional<uint64_t> size;
        if (field.wireType == Field::Varint || field.wireType == Field::Delimited) size = takeVarint(rest);
        if (field.wireType == Field::Fixed32) size = 4;
        if (field.wireType == Field::Fixed64) size = 8;
        if (!size) return false;
        if (field.wireType == Field::Varint) {
            field.integer = static_cast<int64_t>(*size);
            continue;
        }
        if (*size > rest.size()) return false;
        for (const Nesting& nesting : kNestings) {
            const bool matches = nesting.parent == parent.kind && nesting.number == field.number;
            if (matches && field.wireType == Field::Delimited) field.kind = nesting.child;
        }
        if (field.kind == Kind::Leaf) field.bytes = rest.substr(0, *size);
        if (field.kind != Kind::Leaf && !parseChildren(rest.substr(0, *size), field, depth + 1)) return false;
        rest.remove_prefix(*size);
    }
    return true;
}

void collect(Field& field, Kind kind, std::vector<Field*>& found) {
    if (field.kind == kind) found.push_back(&field);
    for (Field& child : field.children) collect(child, kind, found);
}

}  // namespace

Field Field::ofInteger(int number, int64_t value) { return {.number = number, .wireType = Varint, .integer = value}; }

Field Field::ofBytes(int number, std::string bytes) { return {.number = number, .bytes = std::move(bytes)}; }

Field Field::ofMessage(int number, Kind kind, std::string_view content) {
    Field field{.number = number, .kind = kind};
    parseChildren(content, field, 0);
    return field;
}

std::vector<Field*> Field::all(int childNumber) {
    std::vector<Field*> found;
    for (Field& child : children) {
        if (child.number == childNumber) found.push_back(&child);
    }
    return found;
}

Field* Field::find(int childNumber) {
    const std::vector<Field*> found = all(childNumber);
    return found.empty() ? nullptr : found.back();
}

std::string Field::text(int childNumber) {
    const Field* child = find(childNumber);
    return child != nullptr ? child->bytes : "";
}

void Field::erase(int childNumber) {
    std::erase_if(children, [&](const Field& child) { return child.number == childNumber; });
}

std::vector<Field*> Field::descendants(Kind wanted) {
    std::vector<Field*> found;
    collect(*this, wanted, found);
    return found;
}

std::string Field::encodeChildren() const {
    std::string encoded;
    for (const Field& child : children) {
        if (child.wireType == Varint) {
            encoded += wire::integer(child.number, child.integer);
        } else if (child.wireType == Delimited) {
            encoded += wire::bytes(child.number, child.kind == Kind::Leaf ? child.bytes : child.encodeChildren());
        } else {
            encoded += wire::varint(child.number << 3 | child.wireType) + child.bytes;
        }
    }
    return encoded;
}

std::optional<Field> parseModel(std::string_view bytes) {
    Field model{.kind = Kind::Model};
    if (!parseChildren(bytes, model, 0)) return std::nullopt;
    return model;
}

Field makeNode(int number, const std::string& op, const std::vector<std::string>& inputs, const std::string& output,
               const std::string& attributes) {
    std::string content;
    for (const std::string& input : inputs) content += wire::bytes(OfNode::Input, input);
    content += wire::bytes(OfNode::Output, output) + wire::bytes(OfNode::Operator, op) + attributes;
    return Field::ofMessage(number, Kind::Node, content);
}

}  // namespace gyre::fuzz
