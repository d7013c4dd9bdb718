#pragma once

#include "core/activation.hpp"

#include <cstdint>

namespace gyre::kernels::gradient {

/// values = activation(inputs limited to ±clip). T is float or double.
template <typename T>
void activateClipped(const engine::Activation& activation, float clip, const T* inputs, T* values, int64_t count);

/// The slopes of that same function at the inputs, given its values. It serves the activations that recurrent layers
/// may have.
template <typename T>
void findSlopes(const engine::Activation& activation, float clip, const T* inputs, const T* values, T* slopes,
                int64_t count);

}  // namespace gyre::kernels::gradient
