#include "importer/opsets.hpp"

#include "importer/translate/translation.hpp"

#include <algorithm>
#include <climits>

namespace gyre::engine {
namespace {

/// Before these versions, these operators had another meaning or other inputs. Up to the oldest supported opset the
/// rest only lost attributes (broadcast, consumed_inputs), so a node without those means what it means there.
constexpr std::pair<std::string_view, int> kRedefined[] = {{"BatchNormalization", 7},
                                                           {"Cast", 6},
                                                           {"Concat", 4},
                                                           {"Dropout", 7},
                                                           {"GRU", 7},
                                                           {"GlobalLpPool", 2},
                                                           {"LSTM", 7},
                                                           {"LpPool", 2},
                                                           {"PRelu", 7},
                                                           {"Pad", 2},
                                                           {"RNN", 7},
                                                           {"Reshape", 5},
                                                           {"Selu", 6},
                                                           {"Split", 2},
                                                           {"Tile", 6},
                                                           {"Upsample", 7}};

bool hasOldMeaning(const proto::NodeProto& node, int opset) {
    const auto isRedefinedLater = [&](const auto& entry) {
        return entry.first == node.op_type() && opset < entry.second;
    };
    const auto isDropped = [](const proto::AttributeProto& attribute) {
        return attribute.name() == "broadcast" || attribute.name() == "consumed_inputs";
    };
    return std::ranges::any_of(kRedefined, isRedefinedLater) ||
           std::any_of(node.attribute().begin(), node.attribute().end(), isDropped);
}

ResolvedOperator outsideRange(int opset) {
    return {.lacking = fmt::format("opset {} (gyre runs opsets {} to {}: convert the model to one of those)", opset,
                                   kOldestOpset, kNewestOpset)};
}

}  // namespace

std::string_view canonicalDomain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

std::string operatorName(const proto::NodeProto& node) {
    return canonicalDomain(node.domain()).empty() ? node.op_type() : node.domain() + "::" + node.op_type();
}

Opsets::Opsets(const Repeated<proto::OperatorSetIdProto>& imports, const Opsets* inherited) : inherited_(inherited) {
    for (const proto::OperatorSetIdProto& import : imports) {
        // Where a domain is listed twice, the specification binds nodes to the highest version.
        int& version = versions_[canonicalDomain(import.domain())];
        version = std::max(version, static_cast<int>(std::clamp<int64_t>(import.version(), 0, INT_MAX)));
    }
}

std::optional<int> Opsets::find(std::string_view domain) const {
    if (const auto found = versions_.find(domain); found != versions_.end() && found->second > 0) return found->second;
    if (inherited_ != nullptr) return inherited_->find(domain);
    // com.microsoft has only one version, and tools that add its operators often forget to import it.
    return domain == kMicrosoftDomain ? std::optional(1) : std::nullopt;
}

ResolvedOperator resolveOperator(const proto::NodeProto& node, const Opsets& opsets, const Registry& registry) {
    const std::string_view domain = canonicalDomain(node.domain());
    const std::optional<int> imported = opsets.find(domain);
    if (node.op_type().empty()) failModel("it names no operator");
    if (imported && domain != kInternalDomain) {
        if (domain.empty() && *imported < kOldestOpset && hasOldMeaning(node, *imported))
            return outsideRange(*imported);
        if (domain.empty() && *imported > kNewestOpset) return outsideRange(*imported);
        const int opset = domain.empty() ? std::max(*imported, kOldestOpset) : *imported;
        if (const Operator* op = registry.find(domain, node.op_type(), opset)) return {op, opset};
        if (const TranslatedOperator* entry = findTranslated(domain, node.op_type(), opset)) {
            return {&entry->op, opset, entry};
        }
    }

    int first = 0;
    int last = 0;
    for (int opset = 1; opset <= kNewestOpset && domain != kInternalDomain; ++opset) {
        if (registry.find(domain, node.op_type(), opset) == nullptr &&
            findTranslated(domain, node.op_type(), opset) == nullptr)
            continue;
        if (first == 0) first = opset;
        last = opset;
    }
    if (first == 0) return {.lacking = "the operator " + operatorName(node)};
    if (!imported) {
        failModel("the model imports no opset for its domain, '{}'", domain.empty() ? "ai.onnx" : domain);
    }
    return {.lacking = fmt::format("the operator {} at opset {} (gyre has it for opsets {} to {})", operatorName(node),
                                   *imported, first, last)};
}

}  // namespace gyre::engine
