#pragma once

#include <string>

namespace gyre::test {

/// Marks a short MP4 file of one track as a phone does when it is held upright: to be shown a quarter turn clockwise.
inline std::string withQuarterTurn(std::string mp4) {
    // The track's header has the matrix's rows (0, 1, 0) and (-1, 0, 0), as big-endian 16.16 numbers.
    constexpr std::size_t kMatrixOffset = 44;
    std::string rows(24, '\0');
    rows[5] = 1;
    rows[12] = rows[13] = '\xFF';
    return mp4.replace(mp4.rfind("tkhd") + kMatrixOffset, rows.size(), rows);
}

}  // namespace gyre::test
