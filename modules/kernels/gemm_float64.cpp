#include "kernels/gemm.hpp"

#include <cblas.h>

#include <limits>
#include <optional>

namespace gyre::kernels {
namespace {

constexpr int64_t kLargestBlasIndex = std::numeric_limits<blasint>::max();

struct BlasOperand {
    CBLAS_TRANSPOSE transpose;
    blasint stride;
};

std::optional<blasint> leadingStride(const Matrix<double>& matrix) {
    const int64_t stride = matrix.rows == 1 ? matrix.columns : matrix.rowStride;
    const bool fits = std::max(matrix.rows, stride) <= kLargestBlasIndex;
    if (!fits || stride < matrix.columns || (matrix.columns > 1 && matrix.columnStride != 1)) return std::nullopt;
    return static_cast<blasint>(stride);
}

std::optional<BlasOperand> asBlasOperand(const Matrix<double>& matrix) {
    if (const auto stride = leadingStride(matrix)) return BlasOperand{CblasNoTrans, *stride};
    if (const auto stride = leadingStride(matrix.transposed())) return BlasOperand{CblasTrans, *stride};
    return std::nullopt;
}

}  // namespace

void gemm(const Matrix<double>& a, const Matrix<double>& b, double* result, int64_t resultStride, double alpha,
          double beta) {
    if (a.rows == 0 || b.columns == 0) return;
    const auto left = asBlasOperand(a);
    const auto right = asBlasOperand(b);
    const auto stride = leadingStride({result, a.rows, b.columns, resultStride});
    if (left && right && stride && a.columns > 0) {
        cblas_dgemm(CblasRowMajor, left->transpose, right->transpose, static_cast<blasint>(a.rows),
                    static_cast<blasint>(b.columns), static_cast<blasint>(a.columns), alpha, a.data, left->stride,
                    b.data, right->stride, beta, result, *stride);
        return;
    }
    for (int64_t row = 0; row < a.rows; ++row) {
        for (int64_t column = 0; column < b.columns; ++column) {
            double sum = 0;
            for (int64_t k = 0; k < a.columns; ++k) {
                sum +=
                    a.data[row * a.rowStride + k * a.columnStride] * b.data[k * b.rowStride + column * b.columnStride];
            }
            double& element = result[row * resultStride + column];
            element = beta == 0 ? alpha * sum : alpha * sum + beta * element;
        }
    }
}

}  // namespace gyre::kernels
