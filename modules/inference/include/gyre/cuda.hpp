#pragma once

#include <gyre/export.hpp>

namespace gyre {

/// Says whether any Net may record its work as a CUDA graph, which by default it may. While a graph is being recorded,
/// cudaDeviceSynchronize fails in every other thread that uses that GPU. Once a call with `false` has returned, none is
/// being recorded. The graphs that exist are still replayed. Any thread may call this, with or without a GPU.
GYRE_API void enableCudaCapture(bool enabled);

}  // namespace gyre
