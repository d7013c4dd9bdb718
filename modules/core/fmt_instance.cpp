// Clang and GCC give this function of fmt 9 different symbols, so a libfmt that GCC built lacks the one that Clang asks
// for.

#include <fmt/core.h>

#if defined(__clang__) && FMT_VERSION / 10000 == 9

#include <fmt/format.h>

template void fmt::detail::vformat_to<char>(buffer<char>&, string_view, format_args, locale_ref);

#endif
