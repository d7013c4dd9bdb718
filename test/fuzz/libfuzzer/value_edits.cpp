#include "core/types.hpp"
#include "fuzz/libfuzzer/edits.hpp"
#include "support/fuzz_seed.hpp"
#include "support/wire.hpp"

#include <cfloat>
#include <cmath>
#include <cstring>

namespace gyre::fuzz {
namespace {

using test::randomChoice;
using test::randomInt;
namespace wire = test::wire;

constexpr double kMaxTensorBytes = 4096;

int64_t edgeInteger(int64_t old) {
    if (oneIn(2)) return randomInt(-3, 6);
    if (oneIn(3)) return static_cast<int64_t>(static_cast<uint64_t>(old) + randomInt(-2, 2));
    if (oneIn(2))
        return randomChoice<int64_t>({INT64_MIN, INT64_MIN + 1, INT64_MAX, INT64_MAX - 1, INT32_MIN, INT32_MAX});
    return ((int64_t{1} << randomInt(3, 62)) + randomInt(-1, 1)) * (oneIn(4) ? -1 : 1);
}

float edgeFloat() {
    if (oneIn(2)) return static_cast<float>(randomInt(-8, 16)) / 4;
    return randomChoice<float>({NAN, INFINITY, FLT_MAX, FLT_MIN, 1e-45f, 1e-9f, 1e4f, 0x1p31f, 0x1p63f, 0}) *
           (oneIn(3) ? -1 : 1);
}

int64_t edgeSize() {
    return oneIn(40) ? edgeInteger(0)
                     : randomChoice<int64_t>({0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 65, 130});
}

DataType anyType() {
    const auto type = static_cast<DataType>(randomInt(1, 13));
    return sizeOf(type) > 0 ? type : DataType::Float32;
}

DataType typeOf(Field& tensor) {
    const Field* type = tensor.find(OfTensor::Type);
    return type != nullptr && type->integer >= 0 && type->integer < 32 ? DataType(type->integer) : DataType::Undefined;
}

/// Repeats or cuts the elements to suit the shape, unless that is too large.
void fitData(Field& tensor) {
    double size = static_cast<double>(sizeOf(typeOf(tensor)));
    for (const Field* axis : tensor.all(OfTensor::Dims)) size *= static_cast<double>(axis->integer);
    Field* data = tensor.find(OfTensor::RawData);
    if (data == nullptr || !(size >= 0 && size <= kMaxTensorBytes)) return;
    const size_t period = data->bytes.size();
    data->bytes.resize(static_cast<size_t>(size));
    for (size_t k = period; period > 0 && k < data->bytes.size(); ++k) data->bytes[k] = data->bytes[k - period];
}

void convert(Field& tensor, DataType type) {
    Field* data = tensor.find(OfTensor::RawData);
    const DataType old = typeOf(tensor);
    if (data == nullptr || sizeOf(old) == 0) return;
    Tensor elements(old == DataType::Bool ? DataType::UInt8 : old,
                    {static_cast<int64_t>(data->bytes.size() / sizeOf(old))});
    std::memcpy(elements.data(), data->bytes.data(), elements.byteSize());
    data->bytes = wire::rawData(elements.convertedTo(type));
    tensor.find(OfTensor::Type)->integer = static_cast<int>(type);
}

}  // namespace

void changeAttributeValue(Field& model) {
    Field* attribute = anyOf(model.descendants(Kind::Attribute));
    if (attribute == nullptr) return;
    std::vector<Field*> values;
    for (Field& child : attribute->children) {
        if (child.number != OfAttribute::Type && child.wireType != Field::Delimited) values.push_back(&child);
    }
    Field* value = anyOf(values);
    if (value == nullptr) return;
    const float real = edgeFloat();
    if (value->wireType == Field::Varint) value->integer = edgeInteger(value->integer);
    if (value->wireType == Field::Fixed32) std::memcpy(value->bytes.data(), &real, sizeof real);
    if (!oneIn(5)) return;
    for (Field* other : values) *other = Field(*value);
}

void changeElement(Field& model) {
    // Small tensors are the ones that hold sizes, axes and indices.
    Field* tensor = anyOf(model.descendants(Kind::Tensor));
    Field* other = anyOf(model.descendants(Kind::Tensor));
    if (tensor == nullptr) return;
    if (other->text(OfTensor::RawData).size() < tensor->text(OfTensor::RawData).size()) tensor = other;
    const DataType type = typeOf(*tensor);
    const size_t width = sizeOf(type);
    Field* data = tensor->find(OfTensor::RawData);
    if (data == nullptr || width == 0 || data->bytes.size() < width) return;

    const size_t count = data->bytes.size() / width;
    const size_t chosen = randomIndex(count);
    int64_t old = 0;
    std::memcpy(&old, &data->bytes[chosen * width], width);
    const Tensor value =
        (engine::contains(engine::kFloats, type) ? test::scalar(edgeFloat()) : test::scalar(edgeInteger(old)))
            .convertedTo(type);
    const bool everywhere = oneIn(6);
    for (size_t k = 0; k < count; ++k) {
        if (everywhere || k == chosen) std::memcpy(&data->bytes[k * width], value.data(), width);
    }
}

void changeShape(Field& model) {
    Field* tensor = anyOf(model.descendants(Kind::Tensor));
    if (tensor == nullptr) return;
    Field* axis = anyOf(tensor->all(OfTensor::Dims));
    if (axis == nullptr || oneIn(4)) {
        const Field added = Field::ofInteger(OfTensor::Dims, oneIn(2) ? 1 : edgeSize());
        tensor->children.insert(oneIn(2) ? tensor->children.begin() : tensor->children.end(),
                                oneIn(8) ? randomInt(2, 10) : 1, added);
    } else if (oneIn(3)) {
        tensor->children.erase(tensor->children.begin() + (axis - tensor->children.data()));
    } else {
        axis->integer = edgeSize();
    }
    fitData(*tensor);
    matchInputsToTensors(model);
}

void changeSizeEverywhere(Field& model) {
    const std::vector<Field*> tensors = model.descendants(Kind::Tensor);
    const Field* sample = tensors.empty() ? nullptr : anyOf(anyOf(tensors)->all(OfTensor::Dims));
    if (sample == nullptr) return;
    const int64_t old = sample->integer;
    const int64_t size = edgeSize();
    for (Field* tensor : tensors) {
        if (typeOf(*tensor) == DataType::Int64 && tensor->all(OfTensor::Dims).size() == 1 && oneIn(2)) continue;
        for (Field* axis : tensor->all(OfTensor::Dims)) axis->integer = axis->integer == old ? size : axis->integer;
        fitData(*tensor);
    }
    matchInputsToTensors(model);
}

void changeTypeEverywhere(Field& model) {
    const std::vector<Field*> tensors = model.descendants(Kind::Tensor);
    if (tensors.empty()) return;
    Field* sample = anyOf(tensors);
    const DataType old = typeOf(*sample);
    const DataType type =
        oneIn(2) ? anyType() : randomChoice({DataType::Float16, DataType::Float32, DataType::Float64});
    const bool everywhere = !oneIn(3);
    for (Field* tensor : tensors) {
        if (tensor == sample || (everywhere && typeOf(*tensor) == old)) convert(*tensor, type);
    }
    matchInputsToTensors(model);
}

void changeOpset(Field& model) {
    const int64_t version = randomInt(6, 27);
    for (Field* opset : model.descendants(Kind::Opset)) {
        Field* field = opset->find(OfOpset::Version);
        if (field != nullptr && opset->text(OfOpset::Domain).empty()) field->integer = version;
    }
}

void matchInputsToTensors(Field& model) {
    Field* graph = model.find(OfModel::Graph);
    if (graph == nullptr) return;
    const std::vector<Field*> inputs = graph->all(OfGraph::Input);
    const std::vector<Field*> tensors = model.all(test::kFuzzInputField);
    for (size_t k = 0; k < std::min(inputs.size(), tensors.size()); ++k) {
        const std::string declaration = wire::valueInfo(inputs[k]->text(OfValueInfo::Name), typeOf(*tensors[k]), {});
        *inputs[k] = Field::ofMessage(OfGraph::Input, Kind::ValueInfo, declaration);
    }
    for (Field* output : graph->all(OfGraph::Output)) output->erase(OfValueInfo::Type);
}

}  // namespace gyre::fuzz
