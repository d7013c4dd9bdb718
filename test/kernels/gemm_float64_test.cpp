#include "kernels/gemm.hpp"
#include "support/catch.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"

#include <cmath>

namespace gyre::test {
namespace {

/// Random values, laid out by rows, by columns, or backwards with gaps.
struct Operand {
    Operand(int64_t rows, int64_t columns) : values(randomTensor({2 * rows * columns + 1}, DataType::Float64)) {
        const double* const first = values.data<double>();
        switch (randomInt(0, 4)) {
            case 0: matrix = {first + 2 * rows * columns, rows, columns, -2 * columns, -2}; break;
            case 1:
            case 2: matrix = {first, rows, columns, 1, rows}; break;
            default: matrix = {first, rows, columns};
        }
    }

    Tensor values;
    kernels::Matrix<double> matrix;
};

TEST_CASE("The float64 product matches its definition for any sizes, strides and threads", "[kernels]") {
    forEachSimdTarget([] {
        for (int round = 0; round < 80; ++round) {
            const int64_t rows = randomChoice<int64_t>({1, 2, 5, 6, 7, 40, 400});
            const int64_t columns = randomChoice<int64_t>({1, 2, 8, 19, 32, rows < 100 ? 133 : 9});
            const int64_t depth = randomChoice<int64_t>({0, 1, 7, 45, 129, 300});
            const Operand left(rows, depth);
            const Operand right(depth, columns);
            const kernels::Matrix<double>& a = left.matrix;
            const kernels::Matrix<double>& b = right.matrix;
            const double alpha = randomChoice({1.0, -0.3});
            const double beta = randomChoice({0.0, 1.0, 0.7});
            engine::ThreadPool pool(randomChoice({1, 2, 7}));
            CAPTURE(rows, depth, columns, a.rowStride, b.rowStride, alpha, beta, pool.threads());

            // The last column isn't the product's, and must keep its values.
            const int64_t stride = columns + 1;
            Tensor result = randomTensor({rows, stride}, DataType::Float64);
            auto* const y = result.data<double>();
            std::vector<double> expected = result.toVector<double>();
            for (int64_t row = 0; row < rows; ++row) {
                for (int64_t column = 0; column < columns; ++column) {
                    double sum = 0;
                    for (int64_t k = 0; k < depth; ++k) {
                        sum += a.data[row * a.rowStride + k * a.columnStride] *
                               b.data[k * b.rowStride + column * b.columnStride];
                    }
                    expected[row * stride + column] = alpha * sum + beta * y[row * stride + column];
                    if (beta == 0) y[row * stride + column] = NAN;
                }
            }
            kernels::gemm(a, b, y, stride, pool, alpha, beta);
            CHECK_THAT(result, IsCloseTo(Tensor(result.shape(), expected), 1e-12));
        }
    });
}

}  // namespace
}  // namespace gyre::test
