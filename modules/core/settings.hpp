#pragma once

#include "core/sizes.hpp"

namespace gyre::engine {

class Device;

enum class WeightPrecision : uint8_t { Float32, Float16, Int8 };

/// The user's choices that plans depend on.
struct Settings {
    /// The size of the pool that forward will get.
    int threads = 1;
    /// How layers that are bound by reading their float32 weights may store them. Sums stay float32.
    WeightPrecision weightPrecision = WeightPrecision::Float32;
    /// No kernel may hold weights in a form larger than the model's.
    bool saveMemory = false;
    /// Bytes for a run's tensors, buffers and packed weights; 0 is whatever the process may still allocate.
    size_t memoryLimit = 0;
    /// Where layers run if they can; null for the CPU.
    Device* device = nullptr;
};

}  // namespace gyre::engine
