#pragma once

#include "core/registry.hpp"
#include "importer/model_file.hpp"

#include <map>
#include <optional>
#include <string_view>

namespace gyre::engine {

/// "ai.onnx" is another spelling of the default domain, "".
std::string_view canonicalDomain(std::string_view domain);

/// As in "Conv" or "com.microsoft::QLinearAdd".
std::string operatorName(const proto::NodeProto& node);

/// The version of each domain that a model or a function imports.
class Opsets {
public:
    /// A function falls back on the model's versions, which are `inherited`.
    explicit Opsets(const Repeated<proto::OperatorSetIdProto>& imports, const Opsets* inherited = nullptr);

    std::optional<int> find(std::string_view domain) const;

private:
    std::map<std::string_view, int> versions_;
    const Opsets* inherited_;
};

struct TranslatedOperator;

struct ResolvedOperator {
    const Operator* op = nullptr;
    /// The version whose meaning the node has.
    int opset = 0;
    /// Set if `op` has no layer, but is translated into other operators.
    const TranslatedOperator* translated = nullptr;
    /// Where `op` is null: what gyre lacks.
    std::string lacking{};
};

ResolvedOperator resolveOperator(const proto::NodeProto& node, const Opsets& opsets, const Registry& registry);

}  // namespace gyre::engine
