#pragma once

// Protocol Buffers by hand, so that tests can write files that no library would. Joining encoded fields merges them.

#include <gyre/tensor.hpp>

#include <optional>
#include <string>

namespace gyre::test::wire {

std::string varint(std::int64_t value);

/// Whole fields.
std::string integer(int number, std::int64_t value);
std::string real(int number, float value);
std::string bytes(int number, const std::string& content);

/// A TensorProto's type, shape and name, to which a test adds the elements.
std::string tensorHeader(DataType type, const Shape& shape, const std::string& name = "");
/// The elements as they lie in memory.
std::string rawData(const Tensor& tensor);
/// A TensorProto with raw data.
std::string tensor(const Tensor& value, const std::string& name = "");

/// A ValueInfoProto. A size of -1 is free.
std::string valueInfo(const std::string& name, DataType type, const std::optional<Shape>& shape);
/// An OperatorSetIdProto.
std::string opset(const std::string& domain, std::int64_t version);

}  // namespace gyre::test::wire
