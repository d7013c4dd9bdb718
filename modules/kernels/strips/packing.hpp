#pragma once

// Writes strips from the forms in which models hold weights, and reads them back.

#include <gyre/data_type.hpp>

#include "core/settings.hpp"
#include "kernels/gemm.hpp"
#include "kernels/strips/strips.hpp"

namespace gyre::kernels {

constexpr int64_t stripsOf(int64_t columns) { return engine::ceilDiv(columns, kStripColumns); }

/// The storage that holds float32 or float64 as it is.
constexpr Storage exactStorage(DataType type) {
    return type == DataType::Float64 ? Storage::Float64 : Storage::Float32;
}

/// In bytes. It is an odd number of rows, which keeps the strips of a tile out of each other's cache sets.
int64_t stripStride(Storage storage, int64_t depth);

/// How to hold a float32 matrix of this size when the user allows `precision`. A matrix that fits the first cache stays
/// as it is. The choice doesn't depend on the rows that the matrix meets, so that a sequence in chunks, or a sample
/// alone, meets the same rounded weights as the whole sequence or batch.
Storage narrowStorage(engine::WeightPrecision precision, int64_t depth, int64_t columns);

/// Whether float32 weights may be rounded to float16 or to 8 bits: none would overflow, or spoil its column's scale.
bool canRound(std::span<const float> weights, Storage storage);

/// The strips at `data`, with their scales if they are of integers, as packStrip leaves float32 weights.
Strips describeStrips(Storage storage, int64_t depth, const void* data, const float* scales);

// Each of these concerns one strip, so the matrix has at most kStripColumns columns. Its rows are the depth.

/// Float32, Float16 or UInt8. UInt8 rounds each column to 255 steps that span its largest magnitude, and writes
/// kStripColumns `scales`.
void packStrip(const Matrix<float>& source, Storage storage, void* strip, float* scales);
void packStrip(const Matrix<double>& source, void* strip);
/// Stores each byte plus `shift`, modulo 256.
void packStrip(const Matrix<uint8_t>& source, uint8_t shift, void* strip);

/// The inverses, where nothing was rounded. They write to `target` by the sizes and strides of `layout`.
template <typename T>
void unpackStrip(const void* strip, const Matrix<T>& layout, T* target);
void unpackStrip(const void* strip, uint8_t shift, const Matrix<uint8_t>& layout, uint8_t* target);

/// Integers of 2, 4 or 8 bits, as [columns][depth] without gaps, from the low bits of each byte up.
struct BitMatrix {
    /// 2 bits are held in 4.
    Storage storage() const { return bits == 8 ? Storage::UInt8 : Storage::UInt4; }

    int64_t bits = 4;
    /// A multiple of kDepthStep.
    int64_t depth = 0;
    int64_t columns = 0;
};

/// Element `index` of a run of integers that are packed in that way.
inline uint8_t bitsAt(const uint8_t* packed, int64_t bits, int64_t index) {
    const auto bit = static_cast<uint64_t>(index * bits);
    return static_cast<uint8_t>(packed[bit / 8] >> (bit % 8) & ((1 << bits) - 1));
}

/// Writes all the strips, stripStride() apart. With an `order`, depth k of the strips is depth order[k] of the source,
/// or anything where order[k] is negative; its size is a multiple of kDepthStep.
void packBits(const BitMatrix& layout, const uint8_t* source, std::span<const int64_t> order, void* strips);
/// The inverse, without an order.
void unpackBits(const BitMatrix& layout, const void* strips, uint8_t* target);

}  // namespace gyre::kernels
