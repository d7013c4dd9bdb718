#include "kernels/attention/whole_rows.hpp"

#include "core/memory.hpp"
#include "core/subnormals.hpp"
#include "kernels/activation.hpp"
#include "kernels/gemm.hpp"
#include "kernels/normalize.hpp"

#include <algorithm>
#include <bitset>
#include <limits>

namespace gyre::kernels {
namespace {

using engine::ThreadPool;

/// Queries are taken this many at a time: enough to pay for packing the keys, while their scores stay in L2.
constexpr int64_t kQueryBlock = 128;

constexpr double kNanosecondsPerProduct = 0.03;

template <typename T>
constexpr T kMasked = -std::numeric_limits<T>::infinity();

void multiply(const Matrix<float>& a, const Matrix<float>& b, double alpha, float* result, int64_t stride,
              void* scratch) {
    const engine::FlushSubnormals flush;
    gemm(a, b, {result, stride}, {.alpha = static_cast<float>(alpha)}, scratch, ThreadPool::serial());
}

void multiply(const Matrix<double>& a, const Matrix<double>& b, double alpha, double* result, int64_t stride,
              void* /*scratch*/) {
    gemm(a, b, result, stride, ThreadPool::serial(), alpha);
}

template <typename T>
Matrix<T> rowsOf(const HeadMatrices& matrices, const Shape& head, int64_t first, int64_t rows, int64_t columns) {
    return {matrices.of<T>(head) + first * matrices.rowStride(), rows, columns, matrices.rowStride(),
            matrices.columnStride()};
}

int64_t scoreBytes(const AttentionProblem& problem, int64_t width, size_t elementSize) {
    const int64_t count = std::min(kQueryBlock, problem.queries) * width;
    return engine::roundUp(engine::checkedMultiply(count, static_cast<int64_t>(elementSize)), engine::kAlignment);
}

int64_t workerBytes(const AttentionProblem& problem, int64_t width, size_t elementSize) {
    const size_t packing = std::max(gemmScratchBytes(problem.depth, width), gemmScratchBytes(width, problem.valueSize));
    return scoreBytes(problem, width, elementSize) + engine::roundUp(static_cast<int64_t>(packing), engine::kAlignment);
}

template <typename T>
void maskRow(const AttentionProblem& problem, const Shape& head, int64_t query, T* scores, int64_t width) {
    const int64_t seen = problem.keysSeenBy(head, query);
    std::fill(scores + seen, scores + width, kMasked<T>);
    if (problem.mask.empty()) return;
    const MaskTerm& term = problem.mask[0];
    if (term.kind == MaskTerm::Kind::Bias) {
        const Matrix<T> bias = rowsOf<T>(term.left, head, query, 1, seen);
        for (int64_t key = 0; key < seen; ++key) scores[key] += bias.data[key * bias.columnStride];
        return;
    }
    const Matrix<uint8_t> flags = rowsOf<uint8_t>(term.left, head, query, 1, seen);
    for (int64_t key = 0; key < seen; ++key) scores[key] += flags.data[key * flags.columnStride] != 0 ? 0 : kMasked<T>;
}

/// In place, for up to kQueryBlock rows. One that is all masked becomes zeros.
template <typename T>
void softmaxOrZeros(T* scores, int64_t rows, int64_t width) {
    if (width == 0) return;
    std::bitset<kQueryBlock> blind;
    for (int64_t row = 0; row < rows; ++row) {
        blind[row] =
            std::all_of(scores + row * width, scores + (row + 1) * width, [](T score) { return score == kMasked<T>; });
    }
    softmax(scores, scores, {rows, width}, SoftmaxForm::Probability, ThreadPool::serial());
    for (int64_t row = 0; row < rows; ++row) {
        if (blind[row]) std::fill_n(scores + row * width, width, 0);
    }
}

template <typename T>
void attendBlock(const AttentionProblem& problem, const ScoreReport& report, int64_t number, int64_t first,
                 std::byte* scratch) {
    const Shape head = problem.headAt(number);
    const Shape keyHead = problem.keyHeadOf(head);
    const int64_t count = std::min(kQueryBlock, problem.queries - first);
    // Keys that no query of the block sees are left out, unless their scores are asked for.
    const int64_t width = report.data != nullptr ? report.width : problem.keysSeenBy(head, first + count - 1);
    auto* scores = reinterpret_cast<T*>(scratch);
    std::byte* packing = scratch + scoreBytes(problem, width, sizeof(T));
    const auto pass = [&](ScorePoint point) {
        if (report.data == nullptr || point != report.point) return;
        std::copy_n(scores, count * width, static_cast<T*>(report.data) + (number * problem.queries + first) * width);
    };

    multiply(rowsOf<T>(problem.q, head, first, count, problem.depth),
             rowsOf<T>(problem.k, keyHead, 0, width, problem.depth).transposed(), problem.scale, scores, width,
             packing);
    pass(ScorePoint::Product);
    if (problem.softcap > 0) {
        activate({engine::Activation::Kind::ScaledTanh, problem.softcap, 1 / problem.softcap}, scores, scores,
                 count * width);
    }
    pass(ScorePoint::Capped);
    for (int64_t row = 0; row < count; ++row) maskRow(problem, head, first + row, scores + row * width, width);
    pass(ScorePoint::Masked);
    softmaxOrZeros(scores, count, width);
    pass(ScorePoint::Softmax);
    multiply(Matrix<T>{scores, count, width}, rowsOf<T>(problem.v, keyHead, 0, width, problem.valueSize), 1,
             problem.y.of<T>(head) + first * problem.y.rowStride(), problem.y.rowStride(), packing);
}

}  // namespace

size_t wholeRowsScratchBytes(const AttentionProblem& problem, int64_t width, size_t elementSize, int threads) {
    return static_cast<size_t>(engine::checkedMultiply(workerBytes(problem, width, elementSize), threads));
}

template <typename T>
void attendByWholeRows(const AttentionProblem& problem, const ScoreReport& report, void* scratch, ThreadPool& pool) {
    const int64_t blocks = engine::ceilDiv(problem.queries, kQueryBlock);
    const int64_t bytesEach = workerBytes(problem, report.width, sizeof(T));
    const double cost = kNanosecondsPerProduct * static_cast<double>(scoreBytes(problem, report.width, 1)) *
                        static_cast<double>(problem.depth + problem.valueSize);
    pool.parallelFor(problem.heads.total() * blocks, cost, [&](int64_t first, int64_t last, int worker) {
        for (int64_t task = first; task < last; ++task) {
            attendBlock<T>(problem, report, task / blocks, task % blocks * kQueryBlock,
                           static_cast<std::byte*>(scratch) + worker * bytesEach);
        }
    });
}

template void attendByWholeRows<float>(const AttentionProblem&, const ScoreReport&, void*, ThreadPool&);
template void attendByWholeRows<double>(const AttentionProblem&, const ScoreReport&, void*, ThreadPool&);

}  // namespace gyre::kernels
