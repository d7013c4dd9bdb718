#include "core/operator_info.hpp"

#include <algorithm>

namespace gyre::engine {

Signature::Signature(std::string_view text) {
    while (!text.empty()) {
        const std::string_view word = text.substr(0, text.find(' '));
        text.remove_prefix(std::min(text.size(), word.size() + 1));
        variadic_ = word.find("...") != std::string_view::npos;
        parameters_.push_back({word.substr(0, word.find_first_of(".?")), word.ends_with('?')});
    }
}

std::string Signature::name(size_t index) const {
    if (variadic_ && index + 1 >= parameters_.size()) {
        return fmt::format("{}[{}]", parameters_.back().name, index + 1 - parameters_.size());
    }
    return index < parameters_.size() ? std::string(parameters_[index].name) : fmt::format("input {}", index);
}

void Signature::check(const std::vector<bool>& present, std::string_view side) const {
    if (!variadic_ && present.size() > parameters_.size()) {
        failModel("it has {} {}s, expected at most {}", present.size(), side, parameters_.size());
    }
    for (size_t index = 0; index < std::max(present.size(), parameters_.size()); ++index) {
        const bool optional = parameters_[std::min(index, parameters_.size() - 1)].optional;
        if (!optional && (index >= present.size() || !present[index]))
            failModel("the {} {} is missing", side, name(index));
    }
}

}  // namespace gyre::engine
