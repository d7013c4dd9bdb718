#pragma once

// Products of float32 rows with strips of integers.
//
// Converting each weight to float32 would take longer than reading it. So the rows, which are far fewer numbers, are
// converted instead. Each span of a row is scaled to integers of 8, 16 or 24 bits, and each integer is cut into signed
// digits of the size that the processor's dot product takes. The digits of one rank form a plane, which is multiplied
// like a row of its own. A span's sums are exact in int32, and are then scaled and added up in float32.

#include "kernels/epilogue.hpp"
#include "kernels/integer/dot_path.hpp"
#include "kernels/strips/strips.hpp"

namespace gyre::kernels {

/// The precision of a ProductRow without a range. Its error is far below that of weights in 8 bits.
inline constexpr int kUnrangedBits = 16;

/// How some rows are held as digits, for one product. It owns nothing.
struct Digits {
    /// A plane's digits in one span stand for `scale` each, and add up to `sum`.
    struct Span {
        float scale;
        float sum;
    };

    struct RowFacts {
        /// To be added to every element.
        float offset;
        /// A span with an element that isn't finite has zeros for digits.
        bool isFinite;
    };

    /// `precision` is 8, 16 or 24 bits.
    Digits(const Strips& weights, int precision, IndexRange elements);

    /// No Digits of this depth needs more for a row.
    static int64_t mostRowBytes(int64_t depth);
    int64_t rowBytes() const { return planes * planeBytes; }

    /// The instructions for each weight and row, where a product in float32 takes 1.
    double cost() const;

    /// The planes of all the rows are numbered through. Each has its digits, then its spans, then room for RowFacts.
    std::byte* plane(int64_t index) const { return memory + index * planeBytes; }
    Span* spansOf(int64_t index) const { return reinterpret_cast<Span*>(plane(index) + spansOffset); }
    RowFacts& factsOf(int64_t row) const { return *reinterpret_cast<RowFacts*>(spansOf(row * planes) + spans); }

    IndexRange depth;
    int bits;
    DotPath path;
    /// Digits are int16 where the processor multiplies those best, and otherwise int8. Each four int16 digits lie in
    /// the order 0, 2, 1, 3, since a mask takes the even bytes of a word of weights and a shift the odd ones.
    bool areWords;
    int64_t planes;
    int64_t spanDepth;
    int64_t spans;
    int64_t spansOffset;
    int64_t planeBytes;
    /// Aligned. The caller sets it.
    std::byte* memory = nullptr;
};

/// Writes one row, from the elements of `input` in digits.depth. A `range` needs a precision of 8 bits.
void writeDigits(const Digits& digits, int64_t row, const float* input, const ByteRange* range);

/// Where a product lies in a larger one.
struct ProductPart {
    /// The row of the digits that is the product's first.
    int64_t firstRow = 0;
    /// The sums already hold the start and an earlier part of the depth.
    bool resumes = false;
};

/// Computes `product` from the digits of its rows.
void multiplyDigits(const StripProduct<float>& product, const Digits& digits, const ProductPart& part);

/// Both steps, with the digits on the stack.
void multiplyByDigits(const StripProduct<float>& product);

/// Writes the numbers that some integer strips stand for, as rows of floats. `depth` is whole steps of kDepthStep.
void widenStrips(const Strips& weights, IndexRange strips, IndexRange depth, Result target);

}  // namespace gyre::kernels
