#include "kernels/gradient/tape.hpp"

#include "kernels/copy.hpp"

namespace gyre::kernels::gradient {
namespace {

using recurrent::CellKind;
using recurrent::Problem;

/// It bounds the scratch memory. Runs of a few hundred rows are as quick on one thread, but 5% slower on two.
constexpr int64_t kRunRows = 2048;

}  // namespace

template <typename T>
Tape<T>::Tape(const Problem& problem, Scratch& scratch) {
    const int64_t rows = problem.steps * problem.batch;
    const auto state = [&](bool isKept) { return scratch.block<T>(rows, isKept ? problem.units : 0); };
    z = scratch.block<T>(rows, problem.gates * problem.units);
    h = state(problem.hasRecurrentProduct());
    c = state(problem.hasCellState());
    newC = state(problem.hasCellState());
    beforeReset = state(problem.cell.kind == CellKind::Gru);
}

template <typename T>
Workspace<T>::Workspace(const Problem& problem, Scratch& scratch)
    : input(scratch, problem.inputSize, problem.gates * problem.units),
      hidden(scratch, problem.hasRecurrentProduct() ? problem.units : 0, problem.gates * problem.units),
      inputBias(scratch, 1, problem.gates * problem.units),
      hiddenBias(scratch, 1, problem.gates * problem.units),
      peepholes(scratch, problem.hasPeepholeMatrices ? problem.units : 1, 3 * problem.units) {
    const int64_t runRows = std::min(problem.steps * problem.batch, std::max(kRunRows, problem.batch));
    const int64_t units = problem.units;
    const int64_t sums = problem.gates * units;
    for (Block<T>* block : {&x, &dx}) *block = scratch.block<T>(runRows, problem.inputSize);
    dz = scratch.block<T>(runRows, sums);
    dFromH = scratch.block<T>(runRows, problem.cell.kind == CellKind::Gru ? sums : 0);
    for (Block<T>* block : {&fromStates, &gates}) *block = scratch.block<T>(problem.batch, sums);
    for (Block<T>* block : {&stateH, &stateC, &cellMask, &shown, &shownSlope}) {
        *block = scratch.block<T>(problem.batch, units);
    }

    // Each serves a matrix and its transpose.
    const auto eitherWay = [&](int64_t depth, int64_t columns) {
        return Factor<T>(scratch, engine::roundUp(depth, Factor<T>::kMostLanes), columns);
    };
    byHidden = eitherWay(hidden.values.rows, sums);
    byEarlyPeepholes = eitherWay(peepholes.values.rows, 2 * units);
    byLatePeephole = eitherWay(peepholes.values.rows, units);
    byInput = eitherWay(problem.inputSize, sums);
    byGradients = Factor<T>(scratch, runRows, sums);
    transposed = scratch.block<T>(std::max(problem.inputSize, units), runRows);
}

template <typename T>
void Workspace<T>::forEachRow(RowSpan step, engine::ThreadPool& pool,
                              engine::FunctionRef<void(const Row&)> visit) const {
    constexpr double kNanosecondsOfGate = 1.5;
    const double nanoseconds = kNanosecondsOfGate * static_cast<double>(dz.columns);
    pool.parallelFor(step.count, nanoseconds, [&](int64_t first, int64_t last, int) {
        for (int64_t k = first; k < last; ++k) visit({step.onTape + k, step.inRun + k, k, first});
    });
}

/// The product reads its left-hand side a third faster along rows than down columns, which repays the copy.
template <typename T>
void Workspace<T>::addOuterProducts(const Block<T>& rows, const Block<T>& target, engine::ThreadPool& pool) const {
    const Block<T> columns = transposed.rowsFrom(0, rows.columns).columnsFrom(0, rows.rows);
    StridedCopy(sizeof(T), {rows.rows, rows.columns}, {rows.stride, 1}, {1, columns.stride})
        .run(rows.data, columns.data, pool);
    byGradients.accumulate(columns.matrix(), target, pool);
}

template struct Tape<float>;
template struct Tape<double>;
template struct Workspace<float>;
template struct Workspace<double>;

}  // namespace gyre::kernels::gradient
