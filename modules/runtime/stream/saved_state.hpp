#pragma once

// The bytes of a saved stream, which docs/streams.md lays out.

#include <gyre/tensor.hpp>

#include "core/sizes.hpp"

#include <string>
#include <string_view>
#include <vector>

namespace gyre::engine {

struct SavedTensor {
    enum class Kind : uint8_t {
        /// `name` is the input, and `detail` the output.
        Paired,
        /// `name` is the node's first output, and `detail` says which of its states this is, such as "h" or "c".
        Carried,
        /// Format 2 has those from here on. This one is int64[2]: the positions fed, and a length that the model takes.
        Counts,
        /// `name` is an input. The tensor is [0, the shape of one position of that frame...].
        Frame,
        /// `name` is a value, and `detail` the decimal index of the first of these rows of its queue.
        Rows,
    };

    Kind kind = Kind::Paired;
    std::string name{};
    std::string detail{};
    Tensor tensor{};
};

struct SavedState {
    uint64_t fingerprint = 0;
    uint64_t steps = 0;
    std::vector<SavedTensor> tensors{};
};

std::vector<unsigned char> encodeState(const SavedState& state);

/// The faults of these two are Input faults. The first needs only the first kStateHeaderBytes of `totalBytes`.
inline constexpr size_t kStateHeaderBytes = 16;
void checkStateHeader(std::string_view header, size_t totalBytes);
SavedState decodeState(std::string_view bytes);

}  // namespace gyre::engine
