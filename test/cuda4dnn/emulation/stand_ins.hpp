#pragma once

// Plain versions of the functions of cuBLAS and cuDNN. They check their arguments by the libraries' manuals.

#include <string_view>

namespace gyre::emulation {

/// Null for a function that has none.
void* findBlasStandIn(std::string_view name);

}  // namespace gyre::emulation
