#include "importer/declarations.hpp"

#include "core/narrow_types.hpp"

namespace gyre::engine {

void readPortType(const proto::TypeProto& type, Port& port) {
    switch (type.value_case()) {
        case proto::TypeProto::kTensorType: break;
        case proto::TypeProto::VALUE_NOT_SET: return;
        case proto::TypeProto::kSequenceType: failUnsupported("a value that is a sequence");
        case proto::TypeProto::kMapType: failUnsupported("a value that is a map");
        case proto::TypeProto::kOptionalType: failUnsupported("a value that is optional");
        default: failUnsupported("a value that is not a dense tensor");
    }
    const proto::TypeProto::Tensor& tensor = type.tensor_type();
    if (tensor.has_shape()) {
        std::vector<int64_t> sizes;
        std::vector<std::string> names;
        for (const auto& axis : tensor.shape().dim()) {
            sizes.push_back(axis.has_dim_value() && axis.dim_value() >= 0 ? axis.dim_value() : -1);
            names.push_back(axis.dim_param() == "?" ? "" : axis.dim_param());
        }
        port.shape = Shape(sizes);
        port.axisNames = std::move(names);
    }
    if (const NarrowType* narrow = findNarrowType(tensor.elem_type())) {
        port.type = narrow->heldAs();
    } else if (tensor.elem_type() != 0) {
        port.type = dataTypeFromOnnx(tensor.elem_type());
    }
}

const proto::TypeProto& elementTypeOf(const proto::TypeProto& type) {
    const proto::TypeProto& held = type.has_optional_type() ? type.optional_type().elem_type() : type;
    return held.has_sequence_type() ? held.sequence_type().elem_type() : held;
}

proto::AttributeProto::AttributeType typeOf(const proto::AttributeProto& attribute) {
    using Proto = proto::AttributeProto;
    if (attribute.type() != Proto::UNDEFINED) return attribute.type();
    if (attribute.has_f()) return Proto::FLOAT;
    if (attribute.has_i()) return Proto::INT;
    if (attribute.has_s()) return Proto::STRING;
    if (attribute.has_t()) return Proto::TENSOR;
    if (attribute.has_g()) return Proto::GRAPH;
    if (!attribute.floats().empty()) return Proto::FLOATS;
    if (!attribute.ints().empty()) return Proto::INTS;
    return attribute.strings().empty() ? Proto::UNDEFINED : Proto::STRINGS;
}

AttributeValue readAttribute(const proto::AttributeProto& attribute, TensorReader& tensors) {
    using Proto = proto::AttributeProto;
    switch (typeOf(attribute)) {
        case Proto::FLOAT: return attribute.f();
        case Proto::INT: return int64_t{attribute.i()};
        case Proto::STRING: return attribute.s();
        case Proto::TENSOR: return tensors.read(attribute.t());
        case Proto::SPARSE_TENSOR: return tensors.read(attribute.sparse_tensor());
        case Proto::FLOATS: return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
        case Proto::INTS: return std::vector<int64_t>(attribute.ints().begin(), attribute.ints().end());
        case Proto::STRINGS: return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
        case Proto::TYPE_PROTO: {
            Port checked;
            readPortType(elementTypeOf(attribute.tp()), checked);
            const proto::TypeProto& type =
                attribute.tp().has_optional_type() ? attribute.tp().optional_type().elem_type() : attribute.tp();
            return type.has_sequence_type() ? "sequence" : "tensor";
        }
        case Proto::UNDEFINED: failModel("the attribute {} has no value", attribute.name());
        default:
            failUnsupported("the attribute {} is of type {}", attribute.name(),
                            Proto::AttributeType_Name(attribute.type()));
    }
}

Tensor readConstant(std::string_view name, const AttributeValue& value) {
    const Attributes attributes = {{std::string(name), value}};
    NodeReader node(attributes, kNewestOpset, {}, {});
    if (name == "value" || name == "sparse_value") return node.required<Tensor>(name);
    if (name == "value_float") return {Shape(), std::vector{node.required<float>(name)}};
    if (name == "value_int") return {Shape(), std::vector{node.required<int64_t>(name)}};
    if (name == "value_floats") {
        const std::vector<float> values = node.numbers(name);
        return {Shape{std::ssize(values)}, values};
    }
    if (name == "value_ints") {
        const std::vector<int64_t> values = node.ints(name);
        return {Shape{std::ssize(values)}, values};
    }
    if (name == "value_string" || name == "value_strings") failUnsupported("the element type string is not supported");
    failUnsupported("unknown attribute '{}'", name);
}

}  // namespace gyre::engine
