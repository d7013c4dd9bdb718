#pragma once

// What the subcommands that run a model share.

#include <gyre/net.hpp>

#include "options.hpp"

#include <fmt/core.h>

#include <map>

namespace gyre::command {

struct NamedTensor {
    std::string name;
    Tensor tensor;
};

/// One of a model's outputs. A large one may have been reduced to its type and shape.
struct Output {
    DataType type = DataType::Undefined;
    Shape shape;
    Tensor tensor;
};

/// By their numbers in the graph. A stream leaves out its state.
using Outputs = std::map<std::size_t, Output>;

template <typename... Args>
[[noreturn]] void failInput(fmt::format_string<Args...> format, Args&&... args) {
    throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

/// The timeout counts from the first call, and covers all the runs of all the Nets and their streams together.
Net loadNet(const ModelOptions& model);

inline bool isFloat(DataType type) {
    return type == DataType::Float16 || type == DataType::Float32 || type == DataType::Float64;
}

/// The type of the values that the command makes for an input: the declared one, or float32 if there is none.
inline DataType typeFor(const TensorInfo& input) {
    return input.type == DataType::Undefined ? DataType::Float32 : input.type;
}

/// Whether this is Tensor(), which stands for no value. A tensor with no elements is a value.
inline bool isAbsent(const Tensor& tensor) { return tensor.type() == DataType::Undefined; }

/// As in "'x', 'y'", and cut short if there are many.
std::string listNames(const std::vector<std::string>& names);

template <typename Named>
std::vector<std::string> namesOf(const std::vector<Named>& items) {
    std::vector<std::string> names;
    names.reserve(items.size());
    for (const Named& item : items) names.push_back(item.name);
    return names;
}

/// The index along each axis of the element at this row-major position.
Shape unravel(std::int64_t position, Shape shape);

}  // namespace gyre::command
