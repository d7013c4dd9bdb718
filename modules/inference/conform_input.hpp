#pragma once

// Checks a caller's tensor against a model's input, and converts it.

#include <gyre/descriptions.hpp>

#include "core/thread_pool.hpp"

#include <optional>
#include <string_view>

namespace gyre::engine {

class BlockPool;

/// The memory and the threads with which inputs are converted.
struct Converter {
    /// A new tensor, even where the type is the same.
    Tensor convert(const Tensor& tensor, DataType type) const;

    /// Null for fresh memory.
    BlockPool* memory = nullptr;
    ThreadPool* threads = &ThreadPool::serial();
};

/// Whether a shape has the declared rank, and each declared size that is not free.
bool fits(const Shape& shape, const Shape& declared);

/// Refuses a shape that the model doesn't allow. The type is for the message.
void checkInputShape(DataType type, const Shape& shape, const TensorInfo& input);

/// The first finite element of `source` that is infinite in `result`, a floating-point tensor of as many elements.
std::optional<double> findOverflow(const Tensor& source, const Tensor& result);

/// The tensor as another type. A floating-point type may round a value but not make it infinite, and any other type
/// must hold each value exactly. Otherwise it is an Input fault that names the tensor, as in "the input 'x'".
Tensor convertChecked(const Tensor& tensor, DataType type, std::string_view kind, std::string_view name,
                      const Converter& converter = {});

/// The tensor as the input's type, sharing its elements if no conversion is needed. Floating-point types convert to
/// each other, and so do integer types, by convertChecked. Any other type, or an undeclared shape, is an Input fault.
Tensor conformInput(const Tensor& tensor, const TensorInfo& input, const Converter& converter = {});

}  // namespace gyre::engine
