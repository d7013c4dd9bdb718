#pragma once

// Reads the values of options. A word of the wrong form is a std::invalid_argument that doesn't name the option.

#include "options.hpp"

#include <charconv>
#include <string_view>

namespace gyre::command {

/// The pieces between any of the separators, without the spaces around them.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// Nothing, unless all of the text is one number of this type.
template <typename T>
std::optional<T> toNumber(std::string_view text) {
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// NAME ends at the first '='. `form` is for the message, and lets the name be left out if it begins with '['.
std::vector<Argument> parseArguments(const std::vector<std::string>& words, std::string_view form);

/// A finite number, or a fraction such as 1/255.
double parseReal(std::string_view text);
/// One such number, or three with commas between them.
std::vector<double> parsePerChannel(std::string_view text);

/// As in 1x576 or 1,576.
std::vector<std::int64_t> parseShape(std::string_view text);
/// WIDTHxHEIGHT, or one side of a square.
void parsePictureSize(std::string_view text, PictureOptions& picture);

/// Refuses a mean that is plainly in other units than the scaled pixels.
void checkMean(const PictureOptions& picture);

}  // namespace gyre::command
