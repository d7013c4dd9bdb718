#include "core/attributes.hpp"

#include "core/fail.hpp"

#include <algorithm>
#include <array>

namespace gyre::engine {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<AttributeValue>> kTypeNames = {
    "an integer",         "a float",          "a string",         "a tensor", "a graph",
    "a list of integers", "a list of floats", "a list of strings"};

}  // namespace

NodeReader::NodeReader(const Attributes& attributes, int opset, std::vector<bool> inputs, std::vector<bool> outputs)
    : attributes_(attributes),
      read_(attributes.size()),
      opset_(opset),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)) {}

int64_t NodeReader::integer(std::string_view name, int64_t fallback) { return find<int64_t>(name).value_or(fallback); }

float NodeReader::number(std::string_view name, float fallback) { return find<float>(name).value_or(fallback); }

bool NodeReader::flag(std::string_view name, bool fallback) {
    const int64_t value = integer(name, fallback ? 1 : 0);
    if (value != 0 && value != 1) failModel("the attribute {} is {}, expected 0 or 1", name, value);
    return value == 1;
}

std::string NodeReader::text(std::string_view name, std::string_view fallback) {
    return find<std::string>(name).value_or(std::string(fallback));
}

std::vector<int64_t> NodeReader::ints(std::string_view name) {
    return find<std::vector<int64_t>>(name).value_or(std::vector<int64_t>());
}

std::vector<float> NodeReader::numbers(std::string_view name) {
    return find<std::vector<float>>(name).value_or(std::vector<float>());
}

std::vector<std::string> NodeReader::texts(std::string_view name) {
    return find<std::vector<std::string>>(name).value_or(std::vector<std::string>());
}

void NodeReader::ignore(std::string_view name) {
    for (size_t k = 0; k < attributes_.size(); ++k) {
        if (attributes_[k].name == name) read_[k] = true;
    }
}

void NodeReader::requireAllRead() const {
    std::string unknown;
    for (size_t k = 0; k < attributes_.size(); ++k) {
        if (!read_[k]) unknown += fmt::format("{}'{}'", unknown.empty() ? "" : ", ", attributes_[k].name);
    }
    if (!unknown.empty()) failUnsupported("unknown attribute {} at opset {}", unknown, opset_);
}

const AttributeValue* NodeReader::take(std::string_view name, size_t typeIndex) {
    const auto found = std::ranges::find(attributes_, name, &Attribute::name);
    if (found == attributes_.end()) return nullptr;
    if (found->value.index() != typeIndex) {
        failModel("the attribute {} is {}, expected {}", name, kTypeNames[found->value.index()], kTypeNames[typeIndex]);
    }
    read_[found - attributes_.begin()] = true;
    return &found->value;
}

size_t NodeReader::choose(std::string_view name, std::initializer_list<std::string_view> names) {
    const std::string value = text(name, *names.begin());
    if (const auto* found = std::ranges::find(names, value); found != names.end()) return found - names.begin();
    std::string choices;
    for (const std::string_view choice : names) choices += fmt::format("{}{}", choices.empty() ? "" : ", ", choice);
    failModel("the attribute {} is '{}', expected one of {}", name, value, choices);
}

void NodeReader::failMissing(std::string_view name) { failModel("the attribute {} is missing", name); }

}  // namespace gyre::engine
