#pragma once

#include "importer/byte_source.hpp"

#include <gyre_onnx.pb.h>

#include <deque>
#include <string>
#include <unordered_map>

namespace gyre::engine {

namespace proto = gyre_onnx;

template <typename Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

/// Where a tensor's elements lie in the source, and the field of TensorProto that holds them.
struct Payload {
    int field = 0;
    ByteRange range;
};

/// What the parser keeps beside the generated messages, by their addresses.
struct SideTables {
    /// Elements stay in the source until their tensor is made, so that they are copied once.
    std::unordered_map<const proto::TensorProto*, Payload> payloads;
    /// Fields that the installed schema may be too old for: a node's or a function's overload, and the latter's default
    /// attributes.
    std::unordered_map<const void*, std::string> overloads;
    std::unordered_map<const proto::FunctionProto*, std::deque<proto::AttributeProto>> defaults;
};

struct ModelFile {
    /// Refuses what isn't a whole ONNX model, saying what it is instead where it can.
    explicit ModelFile(ByteSource& source);
    ModelFile(const ModelFile&) = delete;
    ModelFile& operator=(const ModelFile&) = delete;

    proto::ModelProto model;
    SideTables tables;
    /// If not empty, the limit that the model is past. Nodes were then left out.
    std::string exceededLimit;
};

/// The refusals of the limits, which functions can exceed as well.
std::string tooManyNodes();
std::string nestedTooDeeply();

/// Reads a source that is one TensorProto.
void parseTensor(ByteSource& source, proto::TensorProto& tensor, SideTables& tables);

}  // namespace gyre::engine
