#include "kernels/integer/panels.hpp"

#include <array>
#include <cstring>
#include <type_traits>

namespace gyre::kernels {
namespace {

/// Calls `visit(quad, place, offset)` for each depth: its place in a quad, and its offset in column 0 of the matrix.
template <typename Visit>
void forEachDepth(const ByteMatrix& matrix, const Visit& visit) {
    int64_t position = 0, runLeft = matrix.runLength;
    for (int64_t tap = 0; tap < matrix.taps && matrix.channels > 0; ++tap) {
        for (int64_t channel = 0; channel < matrix.channels; ++channel) {
            visit(position / 4, position % 4, tap + channel * matrix.channelStride);
            ++position;
            if (--runLeft > 0) continue;
            position = engine::roundUp(position, 4);
            runLeft = matrix.runLength;
        }
    }
}

int32_t zeroPointOf(const ByteMatrix& matrix, int64_t column) {
    if (matrix.zeroPoints == nullptr) return 0;
    const uint8_t bits = static_cast<const uint8_t*>(matrix.zeroPoints)[column * matrix.zeroPointStep];
    return matrix.isSigned ? int32_t{static_cast<int8_t>(bits)} : int32_t{bits};
}

/// Puts the elements of one depth, less `shifts`, at bit `bit` of the quads. Says whether all fit a signed byte.
template <typename T, typename Stride>
bool insertDepth(const T* __restrict source, Stride stride, const int32_t* __restrict shifts, int64_t columns, int bit,
                 uint32_t* __restrict quads) {
    uint32_t biased = 0;
    for (int64_t column = 0; column < columns; ++column) {
        const auto value = static_cast<uint32_t>(source[column * stride] - shifts[column]);
        biased |= value + 128;
        quads[column] |= (value & 0xFF) << bit;
    }
    return biased <= 0xFF;
}

/// Adds each quad's bytes to the sum of its column, and says whether the quads are narrow.
bool addToColumnSums(const uint32_t* __restrict quads, int64_t columns, int32_t* __restrict sums) {
    uint32_t isWide = 0;
    for (int64_t column = 0; column < columns; ++column) {
        const auto byteAt = [&](int place) { return static_cast<int32_t>(quads[column] << (24 - 8 * place)) >> 24; };
        const int32_t front = byteAt(0) + byteAt(1), back = byteAt(2) + byteAt(3);
        isWide |= static_cast<uint32_t>(static_cast<uint32_t>(front + 128) > 256) |
                  static_cast<uint32_t>(static_cast<uint32_t>(back + 128) > 256);
        sums[column] = static_cast<int32_t>(static_cast<uint32_t>(sums[column]) + static_cast<uint32_t>(front + back));
    }
    return isWide == 0;
}

}  // namespace

size_t BytePanels::bytesFor(const ByteMatrix& matrix) {
    const BytePanels sizes(nullptr, matrix.quads(), matrix.columns);
    // A bound on the size, which refuses an overflow.
    engine::checkedMultiply(engine::checkedMultiply(sizes.quads_ + 16, sizes.paddedColumns() + 16), 5);
    return static_cast<size_t>(sizes.panelsOffset() + 4 * sizes.quads_ * sizes.paddedColumns());
}

template <typename T>
bool BytePanels::tryToFill(const ByteMatrix& matrix, bool centers, Header& header) const {
    std::memset(const_cast<std::byte*>(memory_) + kHeaderBytes, 0, bytesFor(matrix) - kHeaderBytes);
    header = {.isNarrow = true, .hasZeroPoints = !centers};
    auto* mask = const_cast<int8_t*>(ones());
    forEachDepth(matrix, [&](int64_t quad, int64_t place, int64_t /*offset*/) { mask[4 * quad + place] = 1; });

    for (int64_t index = 0; index < count(); ++index) {
        const int64_t first = index * kWidth, width = columnsOf(index), stride = strideOf(index) / 4;
        int32_t* sums = const_cast<int32_t*>(columnSums()) + first;
        int32_t* zeros = sums + paddedColumns();
        std::array<int32_t, kWidth> shifts{};
        for (int64_t k = 0; k < width; ++k) {
            const int32_t zeroPoint = zeroPointOf(matrix, first + k);
            shifts[k] = centers ? zeroPoint : matrix.isSigned ? 0 : 128;
            zeros[k] = zeroPoint - shifts[k];
            sums[k] = static_cast<int32_t>(-zeros[k] * matrix.depth());
        }
        auto* quads = reinterpret_cast<uint32_t*>(const_cast<int8_t*>(panel(index)));
        bool fits = true;
        forEachDepth(matrix, [&](int64_t quad, int64_t place, int64_t offset) {
            const T* source = static_cast<const T*>(matrix.data) + offset + first * matrix.columnStride;
            const auto insert = [&](auto step) {
                return insertDepth(source, step, shifts.data(), width, static_cast<int>(8 * place),
                                   quads + quad * stride);
            };
            fits = fits && (matrix.columnStride == 1 ? insert(std::integral_constant<int64_t, 1>())
                                                     : insert(matrix.columnStride));
        });
        if (!fits) return false;
        auto* isNarrow = const_cast<uint8_t*>(narrowQuads(index));
        for (int64_t quad = 0; quad < quads_; ++quad) {
            isNarrow[quad] = addToColumnSums(quads + quad * stride, width, sums) ? 1 : 0;
            if (isNarrow[quad] == 0) header.isNarrow = false;
        }
    }
    return true;
}

BytePanels BytePanels::pack(const ByteMatrix& matrix, void* memory) {
    const BytePanels panels(memory, matrix.quads(), matrix.columns);
    Header& header = *static_cast<Header*>(memory);
    const auto fill = matrix.isSigned ? &BytePanels::tryToFill<int8_t> : &BytePanels::tryToFill<uint8_t>;
    if (!(panels.*fill)(matrix, true, header)) (panels.*fill)(matrix, false, header);
    return panels;
}

void BytePanels::unpack(const ByteMatrix& matrix, void* target) const {
    for (int64_t column = 0; column < columns_; ++column) {
        const int32_t shift = zeroPointOf(matrix, column) - (zeroPoints() != nullptr ? zeroPoints()[column] : 0);
        const int8_t* source = panel(column / kWidth) + column % kWidth * 4;
        const int64_t stride = strideOf(column / kWidth);
        uint8_t* elements = static_cast<uint8_t*>(target) + column * matrix.columnStride;
        forEachDepth(matrix, [&](int64_t quad, int64_t place, int64_t offset) {
            elements[offset] = static_cast<uint8_t>(source[quad * stride + place] + shift);
        });
    }
}

}  // namespace gyre::kernels
