#include "random_inputs.hpp"

#include <algorithm>

namespace gyre::command {
namespace {

using NamedSizes = std::map<std::string, std::int64_t>;

std::int64_t guessSize(std::string name, std::size_t axis, std::size_t rank) {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const auto mentions = [&](const char* word) { return name.find(word) != std::string::npos; };
    const bool isTime = name == "t" || mentions("seq") || mentions("time") || mentions("step") || mentions("len");
    if (name == "n" || mentions("batch") || (axis == 0 && !isTime)) return 1;
    return rank == 4 && !isTime ? 224 : 64;
}

Shape chooseShape(const TensorInfo& input, NamedSizes& known) {
    if (!input.shape) throw InputError("the model leaves the shape of '" + input.name + "' free: give it with --input");
    Shape shape = *input.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] >= 0) continue;
        const std::string& name = input.axisNames[axis];
        shape[axis] = guessSize(name, axis, shape.size());
        if (!name.empty()) shape[axis] = known.emplace(name, shape[axis]).first->second;
    }
    return shape;
}

/// Integers are 0 or 1, which suits masks and most indices.
Tensor randomTensor(DataType type, const Shape& shape, cv::RNG& random) {
    const bool isFloat = type == DataType::Float16 || type == DataType::Float32 || type == DataType::Float64;
    Tensor values(DataType::Float32, shape);
    std::generate_n(values.data<float>(), values.total(),
                    [&] { return isFloat ? random.uniform(-1.f, 1.f) : static_cast<float>(random.uniform(0, 2)); });
    return values.convertedTo(type);
}

}  // namespace

void addRandomInputs(const Net& net, std::vector<NamedTensor>& inputs) {
    NamedSizes known;
    std::vector<const TensorInfo*> missing;
    for (const TensorInfo& declared : net.inputs()) {
        const auto given = std::ranges::find(inputs, declared.name, &NamedTensor::name);
        if (given == inputs.end()) {
            missing.push_back(&declared);
            continue;
        }
        const Shape& shape = given->tensor.shape();
        for (std::size_t axis = 0; axis < std::min(shape.size(), declared.axisNames.size()); ++axis) {
            known.emplace(declared.axisNames[axis], shape[axis]);
        }
    }
    cv::RNG random;
    for (const TensorInfo* input : missing) {
        inputs.push_back({input->name, randomTensor(input->type, chooseShape(*input, known), random)});
    }
}

}  // namespace gyre::command
