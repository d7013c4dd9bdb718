#pragma once

// An ONNX file as a tree of fields that can be edited without regard to the schema's rules.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gyre::fuzz {

/// The message that a field holds, if it is one of those that the tree opens.
enum class Kind { Leaf, Model, Opset, Function, Graph, Node, Attribute, Tensor, Sparse, ValueInfo };

// ONNX's field numbers.
// clang-format off
struct OfModel { enum { Graph = 7, Opset = 8, Function = 25 }; };
struct OfOpset { enum { Domain = 1, Version = 2 }; };
struct OfFunction { enum { Node = 7, Opset = 9, Default = 11 }; };
struct OfGraph { enum { Node = 1, Initializer = 5, Input = 11, Output = 12, Sparse = 15 }; };
struct OfNode { enum { Input = 1, Output = 2, Operator = 4, Attribute = 5, Domain = 7 }; };
struct OfAttribute { enum { Name = 1, Float, Int, String, Tensor, Graph, Floats, Ints, Strings, Type = 20, Sparse = 22 }; };
struct OfTensor { enum { Dims = 1, Type = 2, Name = 8, RawData = 9 }; };
struct OfSparse { enum { Values = 1, Indices = 2, Dims = 3 }; };
struct OfValueInfo { enum { Name = 1, Type = 2 }; };
// clang-format on

struct Field {
    enum WireType { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

    static Field ofInteger(int number, std::int64_t value);
    static Field ofBytes(int number, std::string bytes);
    /// `content` must be a well-formed message.
    static Field ofMessage(int number, Kind kind, std::string_view content = {});

    std::vector<Field*> all(int childNumber);
    /// The last child of that number, which is the one that counts; null if there is none.
    Field* find(int childNumber);
    std::string text(int childNumber);
    void erase(int childNumber);
    /// Every message of that kind, at any depth.
    std::vector<Field*> descendants(Kind wanted);

    std::string encodeChildren() const;

    int number = 0;
    WireType wireType = Delimited;
    Kind kind = Kind::Leaf;
    std::int64_t integer = 0;
    std::string bytes{};
    std::vector<Field> children{};
};

/// Absent if the bytes are malformed, or nest far beyond the importer's limit.
std::optional<Field> parseModel(std::string_view bytes);

/// A node's message. `attributes` are encoded fields.
Field makeNode(int number, const std::string& op, const std::vector<std::string>& inputs, const std::string& output,
               const std::string& attributes = {});

}  // namespace gyre::fuzz
