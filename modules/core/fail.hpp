#pragma once

// How engine code reports a fault. The engine defines no exception class: whichever API is linked on top of it defines
// fail() and caughtFault(). Those of modules/dnn throw classes that derive from cv::Exception.

#include <gyre/data_type.hpp>
#include <gyre/shape.hpp>

#include <fmt/core.h>

#include <optional>
#include <string>
#include <string_view>

namespace gyre::engine {

enum class Fault { Model, Unsupported, Input, Resource, Cancelled };

/// Throws the API's exception for this kind of fault.
[[noreturn]] void fail(Fault fault, const std::string& message);
[[noreturn]] void failFormatted(Fault fault, std::string_view format, fmt::format_args arguments);

/// The model is wrong, whatever its inputs.
template <typename... Args>
[[noreturn]] void failModel(std::string_view format, const Args&... args) {
    failFormatted(Fault::Model, format, fmt::make_format_args(args...));
}

/// The model may be right, but gyre can't run it.
template <typename... Args>
[[noreturn]] void failUnsupported(std::string_view format, const Args&... args) {
    failFormatted(Fault::Unsupported, format, fmt::make_format_args(args...));
}

/// These shapes or values don't fit. The scheduler blames the model instead where the caller had no choice.
template <typename... Args>
[[noreturn]] void failInput(std::string_view format, const Args&... args) {
    failFormatted(Fault::Input, format, fmt::make_format_args(args...));
}

template <typename... Args>
[[noreturn]] void failResource(std::string_view format, const Args&... args) {
    failFormatted(Fault::Resource, format, fmt::make_format_args(args...));
}

struct CaughtFault {
    Fault fault;
    std::string message;
};

/// Inside a catch block: the fault that was thrown, with std::bad_alloc and std::length_error as Resource faults. Any
/// other exception is rethrown. So is a Cancelled fault, so that no handler mistakes it for a flaw of the model.
CaughtFault caughtFault();

/// Lets messages take whatever has a toString().
template <typename T>
struct ToStringFormatter {
    constexpr auto parse(fmt::format_parse_context& context) const { return context.begin(); }
    auto format(const T& value, fmt::format_context& context) const {
        return fmt::format_to(context.out(), "{}", toString(value));
    }
};

}  // namespace gyre::engine

template <>
struct fmt::formatter<gyre::Shape> : gyre::engine::ToStringFormatter<gyre::Shape> {};
template <>
struct fmt::formatter<gyre::DataType> : gyre::engine::ToStringFormatter<gyre::DataType> {};
