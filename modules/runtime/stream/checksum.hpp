#pragma once

#include "core/sizes.hpp"

#include <bit>
#include <string_view>

namespace gyre::engine {

static_assert(std::endian::native == std::endian::little, "numbers are summed and saved as they lie in memory");

/// CRC-64/XZ. `before` is the sum of the bytes that precede these.
uint64_t crc64(std::string_view bytes, uint64_t before = 0);

}  // namespace gyre::engine
