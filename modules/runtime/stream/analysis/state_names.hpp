#pragma once

#include <string_view>

namespace gyre::engine {

/// Whether an output is named as the next value of an input, as with h_in and h_out, c0 and cn, state and stateN, or
/// past_key_values.0.key and present.0.key. Numbers alone, as in in1 and out1, say nothing.
bool namesMatch(std::string_view input, std::string_view output);

}  // namespace gyre::engine
