// The messages that nest (model, function, graph, node, attribute, tensor) are split into their fields here, and the
// generated code parses the rest. That leaves the weights in the file, and meets the limits before memory is spent.

#include "importer/model_file.hpp"

#include "core/function_ref.hpp"
#include "graph/graph.hpp"

#include <vector>

namespace gyre::engine {
namespace {

enum WireType { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;

struct Field {
    int number = 0;
    bool isDelimited = false;
    /// With the tag and the length, and without.
    ByteRange whole;
    ByteRange content;
};

class Parser {
public:
    Parser(ByteSource& source, SideTables& tables) : source_(source), tables_(tables) {}

    const std::string& exceededLimit() const { return exceededLimit_; }

    void parse(ByteRange range, proto::ModelProto& model) {
        split(range, model, [&](const Field& field) {
            switch (field.number) {
                case proto::ModelProto::kGraphFieldNumber: parse(field.content, *model.mutable_graph(), 0); break;
                case proto::ModelProto::kFunctionsFieldNumber: parse(field.content, *model.add_functions()); break;
                case proto::ModelProto::kTrainingInfoFieldNumber: break;
                default: return false;
            }
            return true;
        });
    }

    void parse(ByteRange range, proto::TensorProto& tensor) {
        using Proto = proto::TensorProto;
        // Packed floats are laid out as raw data is. Elements that come in several pieces are rare, and are copied.
        std::vector<Field> pieces;
        if (tables_.payloads.contains(&tensor)) failDamaged(range.offset);
        std::string others;
        forEachField(range, [&](const Field& field) {
            if (field.number == Proto::kRawDataFieldNumber || field.number == Proto::kFloatDataFieldNumber ||
                field.number == Proto::kDoubleDataFieldNumber) {
                pieces.push_back(field);
            } else {
                source_.append(field.whole, others);
            }
        });
        if (pieces.size() == 1 && pieces[0].isDelimited && pieces[0].content.size > 0) {
            tables_.payloads[&tensor] = {pieces[0].number, pieces[0].content};
        } else {
            for (const Field& piece : pieces) source_.append(piece.whole, others);
        }
        if (!tensor.MergeFromString(others)) failDamaged(range.offset);
    }

private:
    void parse(ByteRange range, proto::FunctionProto& function) {
        split(range, function, [&](const Field& field) {
            switch (field.number) {
                case proto::FunctionProto::kNodeFieldNumber: addNode(field.content, *function.mutable_node(), 0); break;
                case kFunctionDefaultsField: parse(field.content, tables_.defaults[&function].emplace_back(), 0); break;
                case kFunctionOverloadField: tables_.overloads[&function] = text(field); break;
                default: return false;
            }
            return true;
        });
    }

    void parse(ByteRange range, proto::GraphProto& graph, size_t depth) {
        using Proto = proto::GraphProto;
        if (depth > kMaxSubgraphDepth) {
            exceededLimit_ = nestedTooDeeply();
            return;
        }
        split(range, graph, [&](const Field& field) {
            switch (field.number) {
                case Proto::kNodeFieldNumber: addNode(field.content, *graph.mutable_node(), depth); break;
                case Proto::kInitializerFieldNumber: parse(field.content, *graph.add_initializer()); break;
                // Shapes are always worked out afresh, since the recorded ones are often stale.
                case Proto::kValueInfoFieldNumber: break;
                default: return false;
            }
            return true;
        });
    }

    void addNode(ByteRange range, Repeated<proto::NodeProto>& nodes, size_t depth) {
        if (exceededLimit_.empty() && ++nodeCount_ > kMaxNodes) exceededLimit_ = tooManyNodes();
        if (!exceededLimit_.empty()) return;
        proto::NodeProto& node = *nodes.Add();
        split(range, node, [&](const Field& field) {
            switch (field.number) {
                case proto::NodeProto::kAttributeFieldNumber: parse(field.content, *node.add_attribute(), depth); break;
                case kNodeOverloadField: tables_.overloads[&node] = text(field); break;
                case proto::NodeProto::kDocStringFieldNumber: break;
                default: return false;
            }
            return true;
        });
    }

    void parse(ByteRange range, proto::AttributeProto& attribute, size_t depth) {
        using Proto = proto::AttributeProto;
        split(range, attribute, [&](const Field& field) {
            switch (field.number) {
                case Proto::kTFieldNumber: parse(field.content, *attribute.mutable_t()); break;
                case Proto::kGFieldNumber: parse(field.content, *attribute.mutable_g(), depth + 1); break;
                default: return false;
            }
            return true;
        });
    }

    /// Offers each length-delimited field to `take`, and merges those that it leaves into `message`.
    void split(ByteRange range, google::protobuf::MessageLite& message, FunctionRef<bool(const Field&)> take) {
        std::string others;
        forEachField(range, [&](const Field& field) {
            if (!field.isDelimited || !take(field)) source_.append(field.whole, others);
        });
        if (!message.MergeFromString(others)) failDamaged(range.offset);
    }

    void forEachField(ByteRange range, FunctionRef<void(const Field&)> visit) {
        for (size_t offset = range.offset; offset < range.end();) {
            const size_t start = offset;
            const uint64_t tag = readVarint(offset, range);
            if (tag < 8 || tag > UINT32_MAX) failDamaged(start);
            uint64_t size = 0;
            switch (tag & 7) {
                case Varint: readVarint(offset, range); break;
                case Fixed64: size = 8; break;
                case Delimited: size = readVarint(offset, range); break;
                case Fixed32: size = 4; break;
                default: failDamaged(start);
            }
            if (size > range.end() - offset) failPastEnd(start, range);
            visit({.number = static_cast<int>(tag >> 3),
                   .isDelimited = (tag & 7) == Delimited,
                   .whole = {start, offset - start + size},
                   .content = {offset, size}});
            offset += size;
        }
    }

    uint64_t readVarint(size_t& offset, ByteRange range) {
        constexpr size_t kLongest = 10;
        const std::string_view bytes = source_.peek(offset, std::min(kLongest, range.end() - offset));
        uint64_t value = 0;
        for (size_t k = 0; k < bytes.size(); ++k) {
            const auto byte = static_cast<uint8_t>(bytes[k]);
            value |= static_cast<uint64_t>(byte & 127) << (7 * k);
            if (byte < 128) {
                offset += k + 1;
                return value;
            }
        }
        if (bytes.size() < kLongest) failPastEnd(offset, range);
        failDamaged(offset);
    }

    std::string text(const Field& field) {
        std::string content;
        source_.append(field.content, content);
        return content;
    }

    [[noreturn]] void failPastEnd(size_t offset, ByteRange range) const {
        if (range.size != source_.size()) failDamaged(offset);
        failModel("it ends after {} bytes, in the middle of a field, as a download that was cut short would",
                  source_.size());
    }

    [[noreturn]] static void failDamaged(size_t offset) {
        failModel("it is damaged or of another format: the field at byte {} is malformed", offset);
    }

    ByteSource& source_;
    SideTables& tables_;
    size_t nodeCount_ = 0;
    std::string exceededLimit_;
};

/// Inside a catch block: says what the source is instead of `expected`.
[[noreturn]] void failToParse(ByteSource& source, std::string_view expected) {
    const CaughtFault caught = caughtFault();
    if (caught.fault != Fault::Model) throw;
    if (source.size() == 0) failModel("not an ONNX {}: it is empty", expected);
    if (const auto kind = recognizeForeignFile(source); !kind.empty())
        failModel("not an ONNX {} but {}", expected, kind);
    failModel("not a valid ONNX {}: {}", expected, caught.message);
}

}  // namespace

ModelFile::ModelFile(ByteSource& source) {
    try {
        Parser parser(source, tables);
        parser.parse({0, source.size()}, model);
        exceededLimit = parser.exceededLimit();
        if (!model.has_graph()) failModel("it has no graph, so it is cut short or of another format");
    } catch (...) {
        failToParse(source, "model");
    }
}

std::string tooManyNodes() { return fmt::format("more nodes than the limit of {}", kMaxNodes); }

std::string nestedTooDeeply() { return fmt::format("subgraphs nested deeper than the limit of {}", kMaxSubgraphDepth); }

void parseTensor(ByteSource& source, proto::TensorProto& tensor, SideTables& tables) {
    try {
        Parser(source, tables).parse({0, source.size()}, tensor);
        if (!tensor.has_data_type()) failModel("it has no element type, so it is cut short or of another format");
    } catch (...) {
        failToParse(source, "tensor");
    }
}

}  // namespace gyre::engine
