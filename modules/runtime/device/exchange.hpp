#pragma once

#include <gyre/tensor.hpp>

#include "core/sizes.hpp"

#include <optional>
#include <vector>

namespace gyre::engine {

/// Where a tensor must be when a run ends.
enum class Destination : uint8_t { Host, Device, Either };

/// How a run on a device meets its caller, if not simply through the host's memory. An input that lies on the device
/// says so in its view.
struct DeviceExchange {
    struct Output {
        Destination wanted = Destination::Host;
        /// Set by the run if the output is on the device, with an address there. The host's tensor then has only the
        /// right type and shape.
        Tensor onDevice{};
    };

    /// These two may be shorter than the program's lists.
    std::vector<Output> outputs{};
    std::vector<bool> pinnedInputs{};
    /// This many of the last inputs are as in the run before, so their copies on the device still serve.
    size_t unchangedInputs = 0;
    /// With the caller's stream, the run works on the caller's tensors where they lie, in the order of that stream, and
    /// may return early. Without, it copies them within the device, so that one capture serves any addresses, and
    /// waits.
    std::optional<void*> stream{};
};

}  // namespace gyre::engine
