#include "importer/translate/translation.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

std::vector<bool> filledPositions(const std::vector<ValueId>& values) {
    std::vector<bool> filled;
    filled.reserve(values.size());
    for (const ValueId value : values) filled.push_back(value != kNoValue);
    while (!filled.empty() && !filled.back()) filled.pop_back();
    return filled;
}

}  // namespace

NodeReader checkedReader(const Node& node) {
    std::vector<bool> inputs = filledPositions(node.inputs);
    std::vector<bool> outputs = filledPositions(node.outputs);
    Signature(node.op->info.inputs).check(inputs, "input");
    Signature(node.op->info.outputs).check(outputs, "output");
    return {node.attributes, node.opset, std::move(inputs), std::move(outputs)};
}

Attributes Translation::forwarded(std::initializer_list<std::string_view> names) {
    Attributes found;
    for (const Attribute& attribute : source_.attributes) {
        if (std::ranges::count(names, attribute.name) == 0) continue;
        attributes.ignore(attribute.name);
        found.push_back(attribute);
    }
    return found;
}

std::span<const TranslatedOperator> translatedOperators() {
    static const std::vector<TranslatedOperator> operators = [] {
        std::vector<TranslatedOperator> list;
        listAttentionOperators(list);
        listFusedOperators(list);
        listSequenceOperators(list);
        return list;
    }();
    return operators;
}

const TranslatedOperator* findTranslated(std::string_view domain, std::string_view name, int opset) {
    for (const TranslatedOperator& entry : translatedOperators()) {
        const OperatorInfo& info = entry.op.info;
        if (info.name == name && info.domain == domain && info.since <= opset && opset <= info.until) return &entry;
    }
    return nullptr;
}

}  // namespace gyre::engine
