#include "graph/trace/site.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::engine {
namespace {

std::optional<size_t> axisLabelled(const Labels& labels, int64_t label) {
    const int64_t* found = std::ranges::find(labels, label);
    return found == labels.end() ? std::nullopt : std::optional(static_cast<size_t>(found - labels.begin()));
}

const Weight& knownValue(const Site& site, size_t input) {
    if (!site.in[input]->known) {
        throw Obstacle{fmt::format("is steered by a computed value, so its way with {} is unknown", site.axisName())};
    }
    return *site.in[input]->known;
}

}  // namespace

Site::Site(const Node& source, const TraceOptions& choices, std::vector<const Fact*> inputs, std::vector<Fact> outputs)
    : node(source), options(choices), in(std::move(inputs)), out(std::move(outputs)), slopesAnswered_(in.size()) {}

int64_t Site::integer(std::string_view attribute, int64_t fallback) const {
    const auto* value = findAttribute<int64_t>(node.attributes, attribute);
    return value != nullptr ? *value : fallback;
}

std::string_view Site::text(std::string_view attribute, std::string_view fallback) const {
    const auto* value = findAttribute<std::string>(node.attributes, attribute);
    return value != nullptr ? *value : fallback;
}

std::vector<int64_t> Site::ints(std::string_view attribute, size_t input) const {
    if (const auto* values = findAttribute<std::vector<int64_t>>(node.attributes, attribute)) return *values;
    if (!has(input)) return {};
    return knownValue(*this, input).plain().convertedTo(DataType::Int64).toVector<int64_t>();
}

std::vector<Size> Site::sizes(std::string_view attribute, size_t input) {
    std::vector<Size> result;
    for (const int64_t value : ints(attribute, input)) result.push_back({value});
    if (!has(input)) return result;
    if (contains(kFloats, in[input]->spec.type)) {
        for (const double value : numbers(input)) {
            if (value != std::trunc(value)) refuseSizeUse();
        }
    }
    const std::vector<int64_t>& slopes = in[input]->slopes;
    for (size_t k = 0; k < std::min(slopes.size(), result.size()); ++k) result[k].slope = slopes[k];
    slopesAnswered_[input] = true;
    return result;
}

std::vector<double> Site::numbers(size_t input) const {
    if (!has(input)) return {};
    return knownValue(*this, input).plain().convertedTo(DataType::Float64).toVector<double>();
}

bool Site::isSizeOfAxis(Size size, int64_t axisSize) const {
    if (size.value != axisSize) return false;
    return options.isFixed || (axisSize % options.parts == 0 && size.slope == axisSize / options.parts);
}

void Site::follow(const std::vector<Labels>& inputLabels, const std::vector<Labels>& outputLabels) {
    size_t first = 0;
    while (first < in.size() && !isAlong(first)) ++first;
    if (first == in.size()) refuseSizeUse();
    const Fact& leader = *in[first];
    if (first >= inputLabels.size() || leader.axis >= inputLabels[first].size()) refuseMixing();
    const int64_t label = inputLabels[first][leader.axis];
    if (label == kMixed) refuseMixing();

    for (size_t k = 0; k < in.size(); ++k) {
        if (has(k)) expectInStep(k, k < inputLabels.size() ? inputLabels[k] : Labels(), leader, label);
    }
    for (size_t k = 0; k < out.size(); ++k) {
        if (node.outputs[k] == kNoValue) continue;
        const auto axis = k < outputLabels.size() ? axisLabelled(outputLabels[k], label) : std::nullopt;
        Fact& result = out[k];
        if (!axis || *axis >= result.spec.rank() || result.spec.shape[*axis] != leader.spec.shape[leader.axis]) {
            refuseMixing();
        }
        result = {result.spec, Dependence::Along, *axis, leader.inner};
    }
}

void Site::expectInStep(size_t input, const Labels& labels, const Fact& leader, int64_t label) const {
    const Fact& fact = *in[input];
    const std::optional<size_t> axis = axisLabelled(labels, label);
    if (std::ranges::count(labels, label) > 1) refuseMixing();
    if (isAlong(input)) {
        const bool isAlike = fact.inner == leader.inner && shape(input)[fact.axis] == leader.spec.shape[leader.axis];
        if (axis != fact.axis || !isAlike) refuseMixing();
    } else if (axis && *axis < rank(input) && shape(input)[*axis] != 1) {
        throw Obstacle{fmt::format("has an operand that is laid out for one size of {}", axisName())};
    }
}

void Site::giveLatest() {
    if (!tracesTime()) refuseMixing();
    for (Fact& result : out) result.dependence = Dependence::Latest;
}

void Site::finish() const {
    for (size_t k = 0; k < in.size(); ++k) {
        if (isSloped(k) && !slopesAnswered_[k]) refuseSizeUse();
    }
}

void Site::refuseMixing() const { throw Obstacle{fmt::format("mixes values across {}", axisName())}; }

void Site::refuseSizeUse() const {
    throw Obstacle{tracesTime() ? "computes with the sequence's length" : "computes with the batch's size"};
}

}  // namespace gyre::engine
