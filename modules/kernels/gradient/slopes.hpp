#pragma once

#include "core/activation.hpp"

#include <cstdint>

namespace gyre::kernels::gradient {

/// values = activation(inputs limited to ±clip). T is float or double.
template <typename T>
void activateClipped(const engine::Activation& activation, float clip, const T* inputs, T* values, int64_t count);

/// Replaces each input by the slope there of that same function, given its value. It serves the activations that
/// recurrent layers may have.
template <typename T>
void replaceBySlopes(const engine::Activation& activation, float clip, T* inputs, const T* values, int64_t count);

}  // namespace gyre::kernels::gradient
