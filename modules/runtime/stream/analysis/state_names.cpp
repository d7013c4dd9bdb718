#include "runtime/stream/analysis/state_names.hpp"

#include <algorithm>
#include <cctype>
#include <span>
#include <string>
#include <vector>

namespace gyre::engine {
namespace {

constexpr std::string_view kSides[] = {"in", "input", "inputs", "out", "output", "outputs"};
constexpr std::string_view kEarlier[] = {"past", "prev", "previous", "old", "init", "initial"};
constexpr std::string_view kLater[] = {"present", "next", "new", "updated", "final"};

bool isLetter(unsigned char symbol) { return std::isalpha(symbol) != 0; }
bool isDigit(unsigned char symbol) { return std::isdigit(symbol) != 0; }
bool isUpper(unsigned char symbol) { return std::isupper(symbol) != 0; }

/// In lower case. A word ends at punctuation, between a letter and a digit, and before a capital in camelCase.
std::vector<std::string> wordsOf(std::string_view name) {
    std::vector<std::string> words;
    unsigned char before = '_';
    for (const unsigned char symbol : name) {
        const bool continues =
            isDigit(symbol) ? isDigit(before) : isLetter(before) && (isUpper(before) || !isUpper(symbol));
        before = symbol;
        if (!isLetter(symbol) && !isDigit(symbol)) continue;
        if (!continues) words.emplace_back();
        words.back() += static_cast<char>(std::tolower(symbol));
    }
    return words;
}

struct Stem {
    std::string text{};
    /// The name has one of the words for a time, which are left out of the text.
    bool saysWhen = false;
};

Stem stemOf(std::string_view name, std::span<const std::string_view> times) {
    const std::vector<std::string> words = wordsOf(name);
    Stem stem;
    for (size_t k = 0; k < words.size(); ++k) {
        if (std::ranges::count(times, words[k]) > 0) {
            stem.saysWhen = true;
            if (k + 2 < words.size() && words[k + 1] == "key" && words[k + 2] == "values") k += 2;
        } else if (std::ranges::count(kSides, words[k]) == 0) {
            stem.text += words[k];
        }
    }
    return stem;
}

}  // namespace

bool namesMatch(std::string_view input, std::string_view output) {
    const Stem before = stemOf(input, kEarlier);
    const Stem after = stemOf(output, kLater);
    if (std::ranges::none_of(before.text, isLetter))
        return before.text == after.text && before.saysWhen && after.saysWhen;
    const std::string atEnd =
        (before.text.ends_with('0') ? before.text.substr(0, before.text.size() - 1) : before.text) + 'n';
    return after.text == before.text || after.text == atEnd;
}

}  // namespace gyre::engine
