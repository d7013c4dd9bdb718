#pragma once

#include <gyre/tensor.hpp>

#include "importer/external_data.hpp"
#include "importer/model_file.hpp"

namespace gyre::engine {

/// Makes Tensors of a file's messages, however they store their elements. Sizes are checked against what is stored
/// before anything is allocated. Its faults don't name the tensor.
class TensorReader {
public:
    TensorReader(ByteSource& source, const SideTables& tables, std::optional<std::string> modelPath)
        : source_(source), tables_(tables), externalFiles_(std::move(modelPath)) {}

    /// A narrow type (core/narrow_types.hpp) gives the wider type that holds it.
    Tensor read(const proto::TensorProto& tensor);
    /// A tensor of a narrow type as it is stored: uint16 for bfloat16, and otherwise a vector of bytes.
    Tensor readCodes(const proto::TensorProto& tensor);
    /// The dense form.
    Tensor read(const proto::SparseTensorProto& sparse);
    const ExternalFiles& externalFiles() const { return externalFiles_; }

private:
    Tensor readAs(const proto::TensorProto& tensor, DataType type, const Shape& shape);
    Tensor readExternal(const proto::TensorProto& tensor, DataType type, const Shape& shape);

    ByteSource& source_;
    const SideTables& tables_;
    ExternalFiles externalFiles_;
};

}  // namespace gyre::engine
