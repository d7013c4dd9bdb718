#include "arguments.hpp"

#include <gyre/shape.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace gyre::command {
namespace {

constexpr std::int64_t kLongestSide = 16384;

[[noreturn]] void refuse(std::string_view found, std::string_view expected) {
    throw std::invalid_argument(fmt::format("found '{}', expected {}", found, expected));
}

/// Empty unless every piece is a size of at least `least`.
std::vector<std::int64_t> toSizes(std::string_view text, std::int64_t least) {
    std::vector<std::int64_t> sizes;
    for (const std::string_view piece : split(text, "xX,")) {
        sizes.push_back(toNumber<std::int64_t>(piece).value_or(-1));
        if (sizes.back() < least) return {};
    }
    return sizes;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> pieces;
    for (std::size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
        end = std::min(text.find_first_of(separators, start), text.size());
        std::string_view piece = text.substr(start, end - start);
        piece.remove_prefix(std::min(piece.size(), piece.find_first_not_of(" \t")));
        pieces.push_back(piece.substr(0, piece.find_last_not_of(" \t") + 1));
    }
    return pieces;
}

std::vector<Argument> parseArguments(const std::vector<std::string>& words, std::string_view form) {
    std::vector<Argument> arguments;
    for (const std::string& word : words) {
        const std::size_t sign = word.find('=');
        const bool isNamed = sign != std::string::npos;
        const Argument argument = isNamed ? Argument{word.substr(0, sign), word.substr(sign + 1)} : Argument{"", word};
        if (sign == 0 || argument.value.empty() || (!isNamed && !form.starts_with('['))) refuse(word, form);
        if (isNamed && std::ranges::count(arguments, argument.name, &Argument::name) > 0) {
            throw std::invalid_argument("'" + argument.name + "' is given twice");
        }
        arguments.push_back(argument);
    }
    return arguments;
}

double parseReal(std::string_view text) {
    const std::vector<std::string_view> terms = split(text, "/");
    const auto term = [&](std::size_t k) { return toNumber<double>(terms[k]).value_or(NAN); };
    const double value = terms.size() == 2 ? term(0) / term(1) : term(0);
    if (terms.size() > 2 || !std::isfinite(value)) refuse(text, "a number such as 0.5 or 1/255");
    return value;
}

std::vector<double> parsePerChannel(std::string_view text) {
    std::vector<double> values;
    for (const std::string_view piece : split(text, ",")) values.push_back(parseReal(piece));
    if (values.size() != 1 && values.size() != 3) refuse(text, "one number, or three as in 0.485,0.456,0.406");
    return values;
}

std::vector<std::int64_t> parseShape(std::string_view text) {
    std::vector<std::int64_t> sizes = toSizes(text, 0);
    if (sizes.empty() || sizes.size() > Shape::kMaxRank) {
        refuse(text, fmt::format("up to {} sizes, as in 1x576", Shape::kMaxRank));
    }
    return sizes;
}

void parsePictureSize(std::string_view text, PictureOptions& picture) {
    const std::vector<std::int64_t> sides = toSizes(text, 1);
    if (sides.empty() || sides.size() > 2 || std::ranges::max(sides) > kLongestSide) {
        refuse(text, fmt::format("WIDTHxHEIGHT or one side, from 1 to {}", kLongestSide));
    }
    picture.width = static_cast<int>(sides.front());
    picture.height = static_cast<int>(sides.back());
}

void checkMean(const PictureOptions& picture) {
    if (picture.mean.empty()) return;
    const double mean = std::ranges::max(picture.mean);
    if (!picture.scale && mean > 0 && mean < 1) {
        throw std::invalid_argument(
            fmt::format("{:g} suits pixels from 0 to 1, but they go to 255: add --scale 1/255, or --scale 1", mean));
    }
    if (const double white = 255 * picture.scale.value_or(1); white > 0 && mean > white) {
        throw std::invalid_argument(
            fmt::format("{:g} is beyond the pixels, which go to {:g}. The mean is subtracted after --scale: for "
                        "(pixel - mean) * scale, leave out --scale and divide with --std",
                        mean, white));
    }
}

}  // namespace gyre::command
