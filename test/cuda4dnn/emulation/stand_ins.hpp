#pragma once

// Plain versions of the functions of cuBLAS and cuDNN. They check their arguments by the libraries' manuals.

#include <string_view>

namespace gyre::emulation {

/// Null for a function that has none.
void* findBlasStandIn(std::string_view name);
void* findDnnStandIn(std::string_view name);

/// Which convolutions cuDNN takes. Like the real one, it tells only when it is called.
enum class DnnSupport { Everything, NoFusion, Nothing };

DnnSupport& dnnSupport();

}  // namespace gyre::emulation
