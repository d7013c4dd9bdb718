#pragma once

// The right-hand side of an 8-bit product, packed in one form for every instruction set. Depths come in quads: four
// bytes that one lane multiplies and adds.

#include "core/sizes.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace gyre::kernels {

/// A matrix [depth, columns] of int8 or uint8, where it lies. A depth is a tap and a channel, with the channels
/// innermost: its element is data[tap + channel * channelStride + column * columnStride].
struct ByteMatrix {
    int64_t depth() const { return taps * channels; }
    int64_t quads() const { return depth() == 0 ? 0 : depth() / runLength * engine::ceilDiv(runLength, 4); }

    const void* data = nullptr;
    bool isSigned = true;
    int64_t columns = 0;
    int64_t columnStride = 1;
    int64_t channels = 0;
    int64_t channelStride = columns;
    int64_t taps = 1;
    /// How many depths lie together on the left-hand side. Each run is filled up with zeros to whole quads.
    int64_t runLength = channels;
    /// Of the matrix's type. Column c has zeroPoints[c * zeroPointStep]; null stands for 0.
    const void* zeroPoints = nullptr;
    int64_t zeroPointStep = 0;
};

/// A view of a packed matrix, in signed bytes. Panel p is int8 [quads, width, 4], for the columns from p * kWidth on.
/// The last panel's width is filled up with zeros to a multiple of 16.
class BytePanels {
public:
    static constexpr int64_t kWidth = 64;

    BytePanels() = default;
    /// Over the memory that `pack` filled, for a matrix of these sizes.
    BytePanels(const void* memory, int64_t quads, int64_t columns)
        : memory_(static_cast<const std::byte*>(memory)), quads_(quads), columns_(columns) {}

    /// A multiple of 64.
    static size_t bytesFor(const ByteMatrix& matrix);
    /// `memory` has bytesFor(matrix) aligned bytes.
    static BytePanels pack(const ByteMatrix& matrix, void* memory);
    /// The reverse of pack, for the same `matrix`: writes its elements to `target` in place of its `data`.
    void unpack(const ByteMatrix& matrix, void* target) const;

    /// For matrices of one size that were packed one after another: the one that lies `count` further on.
    BytePanels advanced(int64_t count) const {
        return {memory_ + count * (panelsOffset() + 4 * quads_ * paddedColumns()), quads_, columns_};
    }

    int64_t quads() const { return quads_; }
    int64_t columns() const { return columns_; }
    int64_t count() const { return engine::ceilDiv(columns_, kWidth); }
    int64_t columnsOf(int64_t index) const { return std::min(kWidth, columns_ - index * kWidth); }
    const int8_t* panel(int64_t index) const { return at<int8_t>(panelsOffset() + index * quads_ * 4 * kWidth); }
    /// The bytes from one quad of a panel to the next.
    int64_t strideOf(int64_t index) const { return 4 * std::min(kWidth, paddedColumns() - index * kWidth); }

    /// See DotPath::Pairs.
    bool isNarrow() const { return at<Header>(0)->isNarrow; }
    /// For each quad of a panel's depth: 1 if it is narrow in all the panel's columns, else 0.
    const uint8_t* narrowQuads(int64_t index) const { return at<uint8_t>(onesOffset() + (4 + index) * quads_); }
    /// For each column, the sum of its elements less their zero point.
    const int32_t* columnSums() const { return at<int32_t>(kHeaderBytes); }
    /// The zero point of each packed column. Null if all are 0, as they are where packing could subtract them.
    const int32_t* zeroPoints() const {
        return at<Header>(0)->hasZeroPoints ? columnSums() + paddedColumns() : nullptr;
    }
    /// A quad for each quad of the depth, with 1 for a real depth and 0 for a filler: its product sums the other side.
    const int8_t* ones() const { return at<int8_t>(onesOffset()); }

private:
    struct Header {
        bool isNarrow;
        bool hasZeroPoints;
    };
    static constexpr int64_t kHeaderBytes = 64;

    template <typename T>
    const T* at(int64_t offset) const {
        return reinterpret_cast<const T*>(memory_ + offset);
    }
    int64_t paddedColumns() const { return engine::roundUp(columns_, 16); }
    int64_t onesOffset() const { return kHeaderBytes + 8 * paddedColumns(); }
    int64_t panelsOffset() const { return onesOffset() + engine::roundUp((4 + count()) * quads_, 64); }

    /// Fills everything after the header. With `centers` it subtracts the zero points, and gives up on an element that
    /// then doesn't fit a byte.
    template <typename T>
    bool tryToFill(const ByteMatrix& matrix, bool centers, Header& header) const;

    const std::byte* memory_ = nullptr;
    int64_t quads_ = 0;
    int64_t columns_ = 0;
};

}  // namespace gyre::kernels
