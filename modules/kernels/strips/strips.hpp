#pragma once

// The form in which weights are held where reading them is what takes the time: in recurrent layers, and in products
// whose weights are narrower than float32. The form is the same on every instruction set.
//
// A strip is kStripColumns columns of a matrix [depth, columns], for every k of the depth. A strip of floats is
// [depth][kStripColumns]. A strip of integers is [words][kStripColumns], where a word of 32 bits holds consecutive k of
// one column: four of 8 bits, or eight of 4 bits, with the first four in the low halves of the bytes. The depth of an
// integer strip is filled up to a multiple of kDepthStep.

#include "core/sizes.hpp"
#include "kernels/window_axis.hpp"

#include <span>

namespace gyre::kernels {

/// A cache line of floats.
inline constexpr int64_t kStripColumns = 16;
inline constexpr int64_t kDepthStep = 16;

enum class Storage : uint8_t { Float64, Float32, Float16, UInt8, UInt4 };

constexpr int64_t bitsOf(Storage storage) { return 64 >> static_cast<int>(storage); }
constexpr bool isInteger(Storage storage) { return storage == Storage::UInt8 || storage == Storage::UInt4; }

/// The bytes of a strip that come before depth k.
constexpr int64_t stripBytesBefore(Storage storage, int64_t k) { return k * (kStripColumns / 8) * bitsOf(storage); }

/// Strips that follow each other. It owns nothing.
struct Strips {
    static constexpr int64_t kWholeDepth = int64_t{1} << 62;

    /// The strips from this one on.
    Strips from(int64_t strip) const {
        const auto shifted = [strip](const auto* values, int64_t each) {
            return values ? values + strip * each : nullptr;
        };
        Strips rest = *this;
        rest.data = shifted(static_cast<const std::byte*>(data), stride);
        rest.scales = shifted(scales, blocks * kStripColumns);
        rest.wholeZeroPoints = shifted(wholeZeroPoints, blocks * kStripColumns);
        rest.realZeroPoints = shifted(realZeroPoints, blocks * kStripColumns);
        rest.columnSums = shifted(columnSums, kStripColumns);
        return rest;
    }

    /// Null for an absent weight.
    const void* data = nullptr;
    /// In bytes, from one strip to the next.
    int64_t stride = 0;
    Storage storage = Storage::Float32;

    // An integer q stands for (q - zero point) * scale. A column has one of each for every block of its depth.

    /// A power of two, and at least kDepthStep.
    int64_t blockDepth = kWholeDepth;
    int64_t blocks = 1;
    /// These three are [strips][blocks][kStripColumns]. Without either array, every zero point is `zeroPoint`.
    const float* scales = nullptr;
    const uint8_t* wholeZeroPoints = nullptr;
    const float* realZeroPoints = nullptr;
    float zeroPoint = 0;
    /// No integer is above 128, which makes products quicker on some processors.
    bool isSmall = false;
    /// The sum of the numbers that each column stands for. Only rows with a ByteRange need it.
    const float* columnSums = nullptr;
};

/// The range by which DynamicQuantizeLinear rounds to uint8. It always holds 0.
struct ByteRange {
    /// Widens the range to hold those of the values that are finite.
    void include(const float* values, int64_t count);

    float lowest = 0;
    float highest = 0;
};

/// sums = start + input @ weights. Rows are reached through pointers, so any strides, order and lengths are free.
/// `start` and `sums` are aligned, and hold whole strips.
template <typename T>
struct ProductRow {
    const T* input;
    /// Null is zeros. It may be `sums` itself.
    const T* start;
    T* sums;
    /// With integer weights, the input is rounded to 8 bits by this range, or without one to 16 bits. Either all the
    /// rows of a product have a range or none has. With a range, the product takes the whole depth or none of it.
    const ByteRange* range = nullptr;
};

/// The part of a product that concerns some strips and some elements of the input.
template <typename T>
struct StripProduct {
    const Strips& weights;
    std::span<const ProductRow<T>> rows;
    IndexRange strips;
    /// Unless it is empty, it begins at a multiple of kDepthStep.
    IndexRange depth;
    /// Takes the strips from the last to the first, which doesn't change the result.
    bool backwards = false;
};

/// On this thread. Integer weights have a single block.
void multiply(const StripProduct<float>& product);
void multiply(const StripProduct<double>& product);

}  // namespace gyre::kernels
