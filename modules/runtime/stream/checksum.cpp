#include "runtime/stream/checksum.hpp"

#include <array>
#include <cstring>

namespace gyre::engine {
namespace {

constexpr uint64_t kReflectedPolynomial = 0xC96C5795D7870F42;
constexpr size_t kWordBytes = sizeof(uint64_t);

/// Entry [n][byte] is the remainder of that byte followed by n zero bytes, so a word takes eight independent look-ups.
constexpr auto kRemainders = [] {
    std::array<std::array<uint64_t, 256>, kWordBytes> tables{};
    for (uint64_t byte = 0; byte < 256; ++byte) {
        uint64_t remainder = byte;
        for (auto& table : tables) {
            for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ ((remainder & 1) * kReflectedPolynomial);
            table[byte] = remainder;
        }
    }
    return tables;
}();

}  // namespace

uint64_t crc64(std::string_view bytes, uint64_t before) {
    uint64_t remainder = ~before;
    for (; bytes.size() >= kWordBytes; bytes.remove_prefix(kWordBytes)) {
        uint64_t word = 0;
        std::memcpy(&word, bytes.data(), kWordBytes);
        word ^= remainder;
        remainder = 0;
#pragma GCC unroll 8
        for (size_t k = 0; k < kWordBytes; ++k) remainder ^= kRemainders[kWordBytes - 1 - k][word >> (8 * k) & 0xFF];
    }
    for (const char byte : bytes) {
        remainder = (remainder >> 8) ^ kRemainders[0][(remainder ^ static_cast<unsigned char>(byte)) & 0xFF];
    }
    return ~remainder;
}

}  // namespace gyre::engine
