#include "inputs/constants.hpp"

#include "arguments.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace gyre::command {
namespace {

std::vector<std::string_view> numbersIn(const std::string& word) {
    std::vector<std::string_view> numbers = split(word, ",");
    for (std::string_view& number : numbers) {
        if (number == "true" || number == "True") number = "1";
        if (number == "false" || number == "False") number = "0";
    }
    return numbers;
}

/// Tensor() if the number doesn't fit the type. Integers don't pass through a double, which would round large ones.
Tensor toScalar(std::string_view number, DataType type) {
    if (isFloat(type)) {
        const double value = toNumber<double>(number).value();
        const Tensor scalar = Tensor({}, std::vector{value}).convertedTo(type);
        const bool overflows =
            std::isfinite(value) && std::isinf(*scalar.convertedTo(DataType::Float64).data<double>());
        return overflows ? Tensor() : scalar;
    }
    const std::optional<std::int64_t> value = toNumber<std::int64_t>(number);
    if (!value || (*value < 0 && type == DataType::UInt64)) return {};
    const Tensor scalar = Tensor({}, std::vector{*value}).convertedTo(type);
    return *scalar.convertedTo(DataType::Int64).data<std::int64_t>() == *value ? scalar : Tensor();
}

void setElement(Tensor& tensor, std::int64_t index, const Tensor& source) {
    const std::size_t bytes = sizeOf(tensor.type());
    std::memcpy(static_cast<char*>(tensor.data()) + static_cast<std::size_t>(index) * bytes, source.data(), bytes);
}

}  // namespace

bool isConstant(const std::string& word) {
    const auto isNumber = [](std::string_view text) { return toNumber<double>(text).has_value(); };
    return std::ranges::all_of(numbersIn(word), isNumber) && access(word.c_str(), F_OK) != 0;
}

Tensor parseConstant(const std::string& word, const TensorInfo& input) {
    const DataType type = typeFor(input);
    const std::vector<std::string_view> numbers = numbersIn(word);
    Tensor vector(type, {std::ssize(numbers)});
    for (std::int64_t k = 0; k < std::ssize(numbers); ++k) {
        const Tensor scalar = toScalar(numbers[k], type);
        if (isAbsent(scalar))
            failInput("the input '{}' is {}, which can't hold {}", input.name, toString(type), numbers[k]);
        setElement(vector, k, scalar);
    }
    return vector;
}

Tensor arrange(const Tensor& numbers, const TensorInfo& input) {
    if (!input.shape) return numbers;
    Shape shape = *input.shape;
    std::int64_t* lastFree = nullptr;
    for (std::int64_t& size : shape) {
        if (size < 0) *(lastFree = &size) = 1;
    }
    if (lastFree != nullptr && shape.total() > 0) *lastFree = numbers.total() / shape.total();
    if (shape.total() != numbers.total()) {
        failInput("the input '{}' is {}, which {} numbers don't fill", input.name, toString(input), numbers.total());
    }
    return numbers.reshaped(shape);
}

Tensor fill(const Tensor& numbers, const Shape& shape) {
    Tensor tensor(numbers.type(), shape);
    for (std::int64_t k = 0, total = tensor.total(); k < total; ++k) setElement(tensor, k, numbers);
    return tensor;
}

}  // namespace gyre::command
