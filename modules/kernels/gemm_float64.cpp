// float64 products. A block of B, one tile wide, is packed on the stack and stays in L1 while register tiles pass over
// a block of A, which is read where it lies and stays in L2. So no scratch memory is needed.

#include "kernels/gemm.hpp"
#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_float64.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using Doubles = hn::ScalableTag<double>;
using DoubleVector = hn::Vec<Doubles>;

constexpr int64_t kDoubleLanes = hn::MaxLanes(Doubles());

/// The sums, a row of B and one element of A fill the 32 or 16 vector registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kHas32Registers ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kDoubleLanes;

constexpr int64_t kBlockDepth = HWY_TARGET == HWY_AVX3 ? 128 : 256;
constexpr int64_t kBlockRows = kTileRows * (HWY_TARGET == HWY_AVX3 ? 64 : 24);

/// A B that is used once is read where it lies, in as few rows at a time as the processor can prefetch.
constexpr int64_t kUnpackedDepth = 16;

/// Up to so many rows or columns, dot products are quicker than tiles.
constexpr int64_t kThinProduct = 2;

/// result = alpha * a @ b + beta * result.
struct Product {
    /// The rows and columns from these on.
    Product part(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
        return {{a.data + row * a.rowStride, rows, a.columns, a.rowStride, a.columnStride},
                {b.data + column * b.columnStride, b.rows, columns, b.rowStride, b.columnStride},
                result + row * resultStride + column,
                resultStride,
                alpha,
                beta};
    }

    /// The terms from `first` on. All but the first of them add to the result.
    Product terms(int64_t first, int64_t count) const {
        return {{a.data + first * a.columnStride, a.rows, count, a.rowStride, a.columnStride},
                {b.data + first * b.rowStride, count, b.columns, b.rowStride, b.columnStride},
                result,
                resultStride,
                alpha,
                first == 0 ? beta : 1};
    }

    void finish(double sum, int64_t row, int64_t column) const {
        double& element = result[row * resultStride + column];
        element = beta == 0 ? alpha * sum : alpha * sum + beta * element;
    }

    Matrix<double> a;
    Matrix<double> b;
    double* result;
    int64_t resultStride;
    double alpha;
    double beta;
};

/// The rows from `firstRow` on, of a product whose B has a column stride of 1 and is kVectors wide.
template <int kRows, int kVectors>
void multiplyTile(const Product& product, int64_t firstRow) {
    const Doubles d;
    DoubleVector sums[kRows][kVectors];
    GYRE_UNROLLED for (auto& row : sums) { GYRE_UNROLLED for (DoubleVector& sum : row) sum = hn::Zero(d); }
    double* const result = product.result + firstRow * product.resultStride;
    GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
            __builtin_prefetch(result + row * product.resultStride + v * kDoubleLanes, 1);
        }
    }
    const double* a = product.a.data + firstRow * product.a.rowStride;
    const double* b = product.b.data;
    for (int64_t k = 0; k < product.b.rows; ++k, a += product.a.columnStride, b += product.b.rowStride) {
        DoubleVector weights[kVectors];
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(d, b + v * kDoubleLanes);
        GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
            const DoubleVector element = hn::Set(d, a[row * product.a.rowStride]);
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                sums[row][v] = hn::MulAdd(element, weights[v], sums[row][v]);
            }
        }
    }

    if (product.b.columns == kVectors * kDoubleLanes) {
        const DoubleVector alpha = hn::Set(d, product.alpha);
        const DoubleVector beta = hn::Set(d, product.beta);
        const bool addsToResult = product.beta != 0;
        const int64_t stride = product.resultStride;
        GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                double* const target = result + row * stride + v * kDoubleLanes;
                const DoubleVector scaled = hn::Mul(sums[row][v], alpha);
                hn::StoreU(addsToResult ? hn::MulAdd(beta, hn::LoadU(d, target), scaled) : scaled, d, target);
            }
        }
        return;
    }
    // The columns to the right may be another thread's.
    HWY_ALIGN double spilled[kRows][kVectors * kDoubleLanes];
    GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) hn::Store(sums[row][v], d, spilled[row] + v * kDoubleLanes);
    }
    for (int64_t row = 0; row < kRows; ++row) {
        for (int64_t column = 0; column < product.b.columns; ++column) {
            product.finish(spilled[row][column], firstRow + row, column);
        }
    }
}

template <int kVectors, int... kIndices>
constexpr auto tilesByRows(std::integer_sequence<int, kIndices...>) {
    return std::array{&multiplyTile<kIndices + 1, kVectors>...};
}

template <int... kIndices>
constexpr auto tilesByVectors(std::integer_sequence<int, kIndices...>) {
    return std::array{tilesByRows<kIndices + 1>(std::make_integer_sequence<int, kTileRows>())...};
}

constexpr auto kTiles = tilesByVectors(std::make_integer_sequence<int, kTileVectors>());

/// Copies `b` to rows that are kTileColumns apart, and fills them up with zeros.
Matrix<double> pack(const Matrix<double>& b, double* HWY_RESTRICT target) {
    const Doubles d;
    for (int64_t k = 0; k < b.rows; ++k) {
        const double* const source = b.data + k * b.rowStride;
        double* const row = target + k * kTileColumns;
        if (b.columnStride == 1 && b.columns == kTileColumns) {
            for (int64_t v = 0; v < kTileColumns; v += kDoubleLanes) hn::Store(hn::LoadU(d, source + v), d, row + v);
        } else {
            for (int64_t v = 0; v < kTileColumns; v += kDoubleLanes) hn::Store(hn::Zero(d), d, row + v);
        }
    }
    if (b.columnStride != 1 || b.columns != kTileColumns) {
        for (int64_t column = 0; column < b.columns; ++column) {
            const double* const source = b.data + column * b.columnStride;
            for (int64_t k = 0; k < b.rows; ++k) target[k * kTileColumns + column] = source[k * b.rowStride];
        }
    }
    return {target, b.rows, b.columns, kTileColumns, 1};
}

void multiplyByTiles(const Product& whole) {
    HWY_ALIGN double packed[kBlockDepth * kTileColumns];
    const int64_t depth = whole.a.columns;
    const bool readsBInPlace = whole.a.rows <= kTileRows && whole.b.columnStride == 1;
    const int64_t blockDepth = readsBInPlace && whole.b.columns > kTileColumns ? kUnpackedDepth : kBlockDepth;
    const int64_t blockRows =
        engine::roundUp(engine::ceilDiv(whole.a.rows, engine::ceilDiv(whole.a.rows, kBlockRows)), kTileRows);
    for (int64_t firstRow = 0; firstRow < whole.a.rows; firstRow += blockRows) {
        const int64_t rows = std::min(blockRows, whole.a.rows - firstRow);
        // A product without depth still takes one turn, to write its result.
        for (int64_t k = 0; k == 0 || k < depth; k += blockDepth) {
            const Product block = whole.terms(k, std::min(blockDepth, depth - k));
            for (int64_t column = 0; column < whole.b.columns; column += kTileColumns) {
                Product panel = block.part(firstRow, rows, column, std::min(kTileColumns, whole.b.columns - column));
                if (!readsBInPlace || panel.b.columns % kDoubleLanes != 0) panel.b = pack(panel.b, packed);
                const auto& tiles = kTiles[static_cast<size_t>((panel.b.columns - 1) / kDoubleLanes)];
                for (int64_t row = 0; row < rows; row += kTileRows) {
                    tiles[static_cast<size_t>(std::min<int64_t>(kTileRows, rows - row) - 1)](panel, row);
                }
            }
        }
    }
}

double dotProduct(const double* left, const double* right, int64_t depth) {
    constexpr int kChains = 4;
    const Doubles d;
    DoubleVector sums[kChains] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    int64_t k = 0;
    for (; k + kChains * kDoubleLanes <= depth; k += kChains * kDoubleLanes) {
        GYRE_UNROLLED for (int chain = 0; chain < kChains; ++chain) {
            const int64_t at = k + chain * kDoubleLanes;
            sums[chain] = hn::MulAdd(hn::LoadU(d, left + at), hn::LoadU(d, right + at), sums[chain]);
        }
    }
    for (; k + kDoubleLanes <= depth; k += kDoubleLanes) {
        sums[0] = hn::MulAdd(hn::LoadU(d, left + k), hn::LoadU(d, right + k), sums[0]);
    }
    double sum = hn::GetLane(hn::SumOfLanes(d, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]))));
    for (; k < depth; ++k) sum += left[k] * right[k];
    return sum;
}

/// For an A and a B that both have a stride of 1 along the depth. The larger of them is read once.
void multiplyByDots(const Product& product) {
    const Matrix<double>& a = product.a;
    const Matrix<double>& b = product.b;
    const bool isTall = a.rows > b.columns;
    for (int64_t outer = 0; outer < (isTall ? a.rows : b.columns); ++outer) {
        for (int64_t inner = 0; inner < (isTall ? b.columns : a.rows); ++inner) {
            const int64_t row = isTall ? outer : inner;
            const int64_t column = isTall ? inner : outer;
            product.finish(dotProduct(a.data + row * a.rowStride, b.data + column * b.columnStride, a.columns), row,
                           column);
        }
    }
}

}  // namespace

void multiplyFloat64(const Matrix<double>& a, const Matrix<double>& b, double* result, int64_t resultStride,
                     engine::ThreadPool& pool, double alpha, double beta) {
    constexpr double kNanosecondsPerMultiplication = 0.02;
    const Product whole{a, b, result, resultStride, alpha, beta};
    const bool isThin = std::min(a.rows, b.columns) <= kThinProduct && a.columnStride == 1 && b.rowStride == 1;
    // Each thread packs all the columns that it works on, so rows are shared out only where there are many.
    const bool sharesRows = a.rows > b.columns;
    const int64_t size = sharesRows ? a.rows : b.columns;
    const int64_t unit = sharesRows ? kTileRows : kTileColumns;
    const int64_t units = engine::ceilDiv(size, unit);
    const int64_t parts = std::min<int64_t>(units, pool.threads());
    const double multiplications = static_cast<double>(std::max<int64_t>(a.rows, kTileRows) * a.columns) *
                                   static_cast<double>(std::max(b.columns, kDoubleLanes));
    const double nanosecondsEach = kNanosecondsPerMultiplication * multiplications / static_cast<double>(parts);
    pool.parallelFor(parts, nanosecondsEach, [&](int64_t firstPart, int64_t lastPart, int) {
        const int64_t first = units * firstPart / parts * unit;
        const int64_t count = std::min(size, units * lastPart / parts * unit) - first;
        const Product part = sharesRows ? whole.part(first, count, 0, b.columns) : whole.part(0, a.rows, first, count);
        isThin ? multiplyByDots(part) : multiplyByTiles(part);
    });
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(multiplyFloat64);

void gemm(const Matrix<double>& a, const Matrix<double>& b, double* result, int64_t resultStride,
          engine::ThreadPool& pool, double alpha, double beta) {
    if (a.rows == 0 || b.columns == 0) return;
    HWY_DYNAMIC_DISPATCH(multiplyFloat64)(a, b, result, resultStride, pool, alpha, beta);
}

}  // namespace gyre::kernels
#endif
