#pragma once

#include "core/sizes.hpp"

namespace gyre::engine {

class Device;

/// The user's choices that plans depend on.
struct Settings {
    /// The size of the pool that forward will get.
    int threads = 1;
    /// Layers bound by reading their weights may store them as float16. Sums stay float32.
    bool halfWeights = false;
    /// No kernel may hold weights in a form larger than the model's.
    bool saveMemory = false;
    /// Bytes for a run's tensors, buffers and packed weights; 0 is whatever the process may still allocate.
    size_t memoryLimit = 0;
    /// Where layers run if they can; null for the CPU.
    Device* device = nullptr;
};

}  // namespace gyre::engine
