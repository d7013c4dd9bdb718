#pragma once

#include <gyre/tensor.hpp>

#include "core/sizes.hpp"

#include <optional>
#include <vector>

namespace gyre::engine {

/// Where a tensor must be when a run ends.
enum class Destination : uint8_t { Host, Device, Either };

/// How a run on a device takes its inputs and gives its outputs. By default both pass through the host's memory. An
/// input that lies on the device has TensorView::device set.
struct DeviceExchange {
    struct Output {
        Destination wanted = Destination::Host;
        /// Set by the run if the output is on the device, with an address there. The host's tensor then has only the
        /// right type and shape.
        Tensor onDevice{};
    };

    /// Both may be shorter than the program's lists; the entries that are missing take the defaults.
    std::vector<Output> outputs{};
    std::vector<bool> pinnedInputs{};
    /// This many of the last inputs are as in the run before, so their copies on the device still serve.
    size_t unchangedInputs = 0;
    /// The caller's CUDA stream. With one, the run uses the caller's tensors in place, is ordered with that stream, and
    /// may return before the work is done. Without one, the run copies those tensors within the device, so that one
    /// capture serves any addresses, and waits for the work.
    std::optional<void*> stream{};
};

}  // namespace gyre::engine
