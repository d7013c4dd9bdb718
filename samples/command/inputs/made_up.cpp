#include "inputs/made_up.hpp"

#include <algorithm>

namespace gyre::command {
namespace {

std::int64_t guessSize(std::string name, std::size_t axis, std::size_t rank) {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const auto mentions = [&](const char* word) { return name.find(word) != std::string::npos; };
    const bool isTime = name == "t" || mentions("seq") || mentions("time") || mentions("step") || mentions("len");
    if (name == "n" || mentions("batch") || (axis == 0 && !isTime)) return 1;
    return rank == 4 && !isTime ? 224 : 64;
}

}  // namespace

void FreeSizes::learn(const TensorInfo& input, const Shape& shape) {
    for (std::size_t axis = 0; axis < std::min(shape.size(), input.axisNames.size()); ++axis) {
        known_.emplace(input.axisNames[axis], shape[axis]);
    }
}

Shape FreeSizes::choose(const TensorInfo& input, std::int64_t otherwise) {
    return complete(input, [&](std::size_t /*axis*/) { return otherwise; });
}

Shape FreeSizes::guess(const TensorInfo& input) {
    return complete(input,
                    [&](std::size_t axis) { return guessSize(input.axisNames[axis], axis, input.shape->size()); });
}

Shape FreeSizes::complete(const TensorInfo& input, const std::function<std::int64_t(std::size_t axis)>& size) {
    if (!input.shape) {
        failInput("the model leaves the shape of '{}' free: give it with --shape or --input", input.name);
    }
    Shape shape = *input.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] >= 0) continue;
        const std::string& name = input.axisNames[axis];
        shape[axis] = name.empty() ? size(axis) : known_.emplace(name, size(axis)).first->second;
    }
    return shape;
}

Tensor randomTensor(DataType type, const Shape& shape, cv::RNG& random) {
    Tensor values(DataType::Float32, shape);
    std::generate_n(values.data<float>(), values.total(), [&] {
        return isFloat(type) ? random.uniform(-1.f, 1.f) : static_cast<float>(random.uniform(0, 2));
    });
    return values.convertedTo(type);
}

}  // namespace gyre::command
