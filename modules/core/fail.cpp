#include "core/fail.hpp"

namespace gyre::engine {

void failFormatted(Fault fault, std::string_view format, fmt::format_args arguments) {
    fail(fault, fmt::vformat(format, arguments));
}

}  // namespace gyre::engine
