#include "kernels/strips/packing.hpp"

#include "core/float16.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace gyre::kernels {
namespace {

/// Rounded weights run from 1 to 255 around this zero point.
constexpr int kMiddle = 128;

constexpr int64_t depthPerWord(Storage storage) { return 32 / bitsOf(storage); }

/// Where an element of a strip of bytes lies.
constexpr int64_t byteOffset(int64_t k, int64_t column) { return (k / 4 * kStripColumns + column) * 4 + k % 4; }

template <typename Stored, typename T>
void packFloats(const Matrix<T>& source, void* strip) {
    for (int64_t k = 0; k < source.rows; ++k) {
        const T* from = source.data + k * source.rowStride;
        Stored* to = static_cast<Stored*>(strip) + k * kStripColumns;
        for (int64_t column = 0; column < source.columns; ++column)
            to[column] = Stored(from[column * source.columnStride]);
        std::fill(to + source.columns, to + kStripColumns, Stored());
    }
}

/// Stores `convert(element, column)` for each element.
template <typename T, typename Convert>
void packBytes(const Matrix<T> source, void* strip, const Convert& convert) {
    auto* const bytes = static_cast<uint8_t*>(strip);
    std::fill_n(bytes, stripStride(Storage::UInt8, source.rows), 0);
    for (int64_t k = 0; k < source.rows; ++k) {
        for (int64_t column = 0; column < source.columns; ++column) {
            bytes[byteOffset(k, column)] =
                convert(source.data[k * source.rowStride + column * source.columnStride], column);
        }
    }
}

void roundToBytes(const Matrix<float>& source, void* strip, float* scales) {
    std::array<float, kStripColumns> largest{};
    for (int64_t k = 0; k < source.rows; ++k) {
        for (int64_t column = 0; column < source.columns; ++column) {
            const float weight = source.data[k * source.rowStride + column * source.columnStride];
            largest[column] = std::max(largest[column], std::abs(weight));
        }
    }
    // In float64, since the inverse of a tiny scale overflows float32.
    std::array<double, kStripColumns> inverses{};
    for (int64_t column = 0; column < kStripColumns; ++column) {
        scales[column] = largest[column] / (kMiddle - 1);
        if (largest[column] > 0) inverses[column] = (kMiddle - 1) / static_cast<double>(largest[column]);
    }
    packBytes(source, strip, [&](float weight, int64_t column) {
        return static_cast<uint8_t>(std::lrint(weight * inverses[column]) + kMiddle);
    });
}

/// Moves four integers of `bits` bits, which lie side by side, to the low ends of four bytes.
constexpr uint32_t spread(uint32_t four, int64_t bits) {
    const uint32_t one = (1U << bits) - 1;
    return (four & one) | (four >> bits & one) << 8 | (four >> 2 * bits & one) << 16 | (four >> 3 * bits & one) << 24;
}

/// The inverse of spread.
constexpr uint32_t gather(uint32_t bytes, int64_t bits) {
    const uint32_t one = (1U << bits) - 1;
    return (bytes & one) | (bytes >> 8 & one) << bits | (bytes >> 16 & one) << 2 * bits |
           (bytes >> 24 & one) << 3 * bits;
}

/// Calls visit(offset of the word among the strips' words, column, index of the word in its column) for every word.
template <typename Visit>
void forEachWord(Storage storage, int64_t depth, int64_t columns, const Visit& visit) {
    const int64_t stride = stripStride(storage, depth) / int64_t{sizeof(uint32_t)};
    const int64_t words = depth / depthPerWord(storage);
    for (int64_t first = 0; first < columns; first += kStripColumns) {
        for (int64_t index = 0; index < words; ++index) {
            const int64_t row = first / kStripColumns * stride + index * kStripColumns;
            for (int64_t column = first; column < std::min(first + kStripColumns, columns); ++column) {
                visit(row + column - first, column, index);
            }
        }
    }
}

/// The bytes of a BitMatrix that make one word of a strip.
template <int64_t kBits>
constexpr int64_t kBytesPerWord = kBits == 2 ? 2 : 4;

template <int64_t kBits>
void packWords(const BitMatrix& layout, const uint8_t* source, uint32_t* words) {
    const int64_t columnBytes = layout.depth * kBits / 8;
    forEachWord(layout.storage(), layout.depth, layout.columns, [=](int64_t offset, int64_t column, int64_t index) {
        uint32_t run = 0;
        std::memcpy(&run, source + column * columnBytes + index * kBytesPerWord<kBits>, kBytesPerWord<kBits>);
        if constexpr (kBits < 8) run = spread(run, kBits) | spread(run >> 4 * kBits, kBits) << 4;
        words[offset] = run;
    });
}

template <int64_t kBits>
void unpackWords(const BitMatrix& layout, const uint32_t* words, uint8_t* target) {
    const int64_t columnBytes = layout.depth * kBits / 8;
    forEachWord(layout.storage(), layout.depth, layout.columns, [=](int64_t offset, int64_t column, int64_t index) {
        uint32_t run = words[offset];
        if constexpr (kBits < 8) run = gather(run, kBits) | gather(run >> 4, kBits) << 4 * kBits;
        std::memcpy(target + column * columnBytes + index * kBytesPerWord<kBits>, &run, kBytesPerWord<kBits>);
    });
}

void packWordsInOrder(const BitMatrix& layout, const uint8_t* source, std::span<const int64_t> order, uint32_t* words) {
    const int64_t count = depthPerWord(layout.storage());
    forEachWord(layout.storage(), std::ssize(order), layout.columns,
                [&](int64_t offset, int64_t column, int64_t index) {
                    uint32_t word = 0;
                    for (int64_t place = 0; place < count; ++place) {
                        const int64_t k = std::max<int64_t>(order[index * count + place], 0);
                        const uint32_t value = bitsAt(source, layout.bits, column * layout.depth + k);
                        word |= value << (place % 4 * 8 + place / 4 * 4);
                    }
                    words[offset] = word;
                });
}

}  // namespace

int64_t stripStride(Storage storage, int64_t depth) {
    if (!isInteger(storage)) return stripBytesBefore(storage, depth | 1);
    return stripBytesBefore(storage, engine::roundUp(depth, kDepthStep) + depthPerWord(storage));
}

Storage narrowStorage(engine::WeightPrecision precision, int64_t depth, int64_t columns) {
    constexpr int64_t kFirstCacheFloats = 8 << 10;
    // With less than half of a strip's columns or of a step's depth, the filling would outweigh the gain.
    const bool gains = depth * columns > kFirstCacheFloats && depth >= kDepthStep / 2 && columns >= kStripColumns / 2;
    if (!gains || precision == engine::WeightPrecision::Float32) return Storage::Float32;
    return precision == engine::WeightPrecision::Float16 ? Storage::Float16 : Storage::UInt8;
}

bool canRound(std::span<const float> weights, Storage storage) {
    const float largest = storage == Storage::Float16 ? 65504 : std::numeric_limits<float>::max();
    return std::ranges::all_of(weights, [largest](float weight) { return std::abs(weight) <= largest; });
}

Strips describeStrips(Storage storage, int64_t depth, const void* data, const float* scales) {
    return {.data = data,
            .stride = stripStride(storage, depth),
            .storage = storage,
            .scales = isInteger(storage) ? scales : nullptr,
            .zeroPoint = kMiddle};
}

void packStrip(const Matrix<float>& source, Storage storage, void* strip, float* scales) {
    if (storage == Storage::UInt8) return roundToBytes(source, strip, scales);
    storage == Storage::Float16 ? packFloats<engine::Float16>(source, strip) : packFloats<float>(source, strip);
}

void packStrip(const Matrix<double>& source, void* strip) { packFloats<double>(source, strip); }

void packStrip(const Matrix<uint8_t>& source, uint8_t shift, void* strip) {
    packBytes(source, strip, [shift](uint8_t byte, int64_t) { return static_cast<uint8_t>(byte + shift); });
}

template <typename T>
void unpackStrip(const void* strip, const Matrix<T>& layout, T* target) {
    for (int64_t k = 0; k < layout.rows; ++k) {
        const T* from = static_cast<const T*>(strip) + k * kStripColumns;
        T* to = target + k * layout.rowStride;
        for (int64_t column = 0; column < layout.columns; ++column) to[column * layout.columnStride] = from[column];
    }
}

template void unpackStrip(const void*, const Matrix<float>&, float*);
template void unpackStrip(const void*, const Matrix<double>&, double*);

void unpackStrip(const void* strip, uint8_t shift, const Matrix<uint8_t>& layout, uint8_t* target) {
    for (int64_t k = 0; k < layout.rows; ++k) {
        for (int64_t column = 0; column < layout.columns; ++column) {
            target[k * layout.rowStride + column * layout.columnStride] =
                static_cast<uint8_t>(static_cast<const uint8_t*>(strip)[byteOffset(k, column)] - shift);
        }
    }
}

void packBits(const BitMatrix& layout, const uint8_t* source, std::span<const int64_t> order, void* strips) {
    if (layout.columns % kStripColumns != 0) {
        const int64_t stride = stripStride(layout.storage(), order.empty() ? layout.depth : std::ssize(order));
        std::fill_n(static_cast<uint8_t*>(strips) + layout.columns / kStripColumns * stride, stride, 0);
    }
    auto* const words = static_cast<uint32_t*>(strips);
    if (!order.empty()) return packWordsInOrder(layout, source, order, words);
    (layout.bits == 2 ? packWords<2> : layout.bits == 4 ? packWords<4> : packWords<8>)(layout, source, words);
}

void unpackBits(const BitMatrix& layout, const void* strips, uint8_t* target) {
    const auto* const words = static_cast<const uint32_t*>(strips);
    (layout.bits == 2 ? unpackWords<2> : layout.bits == 4 ? unpackWords<4> : unpackWords<8>)(layout, words, target);
}

}  // namespace gyre::kernels
