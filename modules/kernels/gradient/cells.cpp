// Each cell's equations forwards, and their derivatives backwards. The gates are ordered as in recurrent/cells.hpp.

#include "kernels/gradient/slopes.hpp"
#include "kernels/gradient/tape.hpp"

#include <cmath>

// No two of the arrays that one of these loops names overlap, and there are too many for the compiler to check.
#if defined(__clang__)
#define GYRE_INDEPENDENT
#else
#define GYRE_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace gyre::kernels::gradient {

using recurrent::CellKind;

template <typename T>
Cell<T>::Cell(const recurrent::Problem& problem, int64_t direction, Tape<T>& tape, engine::ThreadPool& pool)
    : problem_(problem),
      options_(problem.cell),
      activations_(problem.cell.activations[direction]),
      units_(problem.units),
      highwayOffset_(direction * problem.units),
      tape_(tape),
      pool_(pool) {}

template <typename T>
template <typename Visit>
void Cell<T>::forEachRow(StepRows step, const Visit& visit) const {
    constexpr double kNanosecondsOfGate = 1.5;
    const double nanoseconds = kNanosecondsOfGate * static_cast<double>(tape_.z.columns);
    pool_.parallelFor(step.count, nanoseconds, [&](int64_t first, int64_t last, int) {
        for (int64_t sample = first; sample < last; ++sample) visit(step.firstRow + sample, sample);
    });
}

template <typename T>
void Cell<T>::openGate(const engine::Activation& activation, int64_t row, int64_t gate, bool hasValue) const {
    T* values = tape_.gates[row] + gate * units_;
    if (!hasValue) activateClipped(activation, options_.clip, slopes(row, gate), values, units_);
    replaceBySlopes(activation, options_.clip, slopes(row, gate), values, units_);
}

template <typename T>
void Cell<T>::show(int64_t row, int64_t sample) const {
    std::copy_n(tape_.newC[row], units_, tape_.shownSlope[sample]);
    activateClipped(activations_.output, recurrent::kNoClip, tape_.newC[row], tape_.shown[sample], units_);
    replaceBySlopes(activations_.output, recurrent::kNoClip, tape_.shownSlope[sample], tape_.shown[sample], units_);
}

template <typename T>
Block<T> Cell<T>::gateColumns(StepRows step, int64_t firstGate, int64_t count) const {
    return tape_.z.rowsFrom(step.firstRow, step.count).columnsFrom(firstGate * units_, count * units_);
}

/// target += source * the peephole, if the layer has vectors of them.
template <typename T>
void Cell<T>::addPeephole(T* target, const T* source, int64_t peephole) const {
    if (!tape_.hasPeepholes || problem_.hasPeepholeMatrices) return;
    const T* weights = tape_.peepholes.values[0] + peephole * units_;
    for (int64_t u = 0; u < units_; ++u) target[u] += source[u] * weights[u];
}

template <typename T>
void Cell<T>::advance(StepRows step, bool hasNewC, bool hasGates) const {
    if (options_.kind == CellKind::Lstm) return advanceLstm(step, hasGates);
    if (options_.kind == CellKind::Gru) return advanceGru(step);
    if (options_.kind == CellKind::Sru) return advanceSru(step, hasNewC);
    tape_.byHidden.accumulate(tape_.stateH.rowsFrom(0, step.count).matrix(), gateColumns(step, 0, 1), pool_);
    forEachRow(step, [&](int64_t row, int64_t sample) {
        for (int64_t u = 0; u < units_; ++u) tape_.z[row][u] += tape_.hiddenBias.values[0][u];
        openGate(activations_.candidate, row, 0);
        std::copy_n(gate(row, 0), units_, tape_.stateH[sample]);
    });
}

template <typename T>
void Cell<T>::retreat(StepRows step) const {
    if (options_.kind == CellKind::Lstm) return retreatLstm(step);
    if (options_.kind == CellKind::Gru) return retreatGru(step);
    if (options_.kind == CellKind::Sru) return retreatSru(step);
    forEachRow(step, [&](int64_t row, int64_t sample) {
        for (int64_t u = 0; u < units_; ++u) tape_.z[row][u] *= tape_.stateH[sample][u];
    });
    tape_.byHidden.multiply(gateColumns(step, 0, 1).matrix(), tape_.stateH.rowsFrom(0, step.count), pool_);
}

template <typename T>
void Cell<T>::advanceLstm(StepRows step, bool hasGates) const {
    const bool multipliesC = problem_.hasPeepholeMatrices && !hasGates;
    const Matrix<T> cells = tape_.stateC.rowsFrom(0, step.count).matrix();
    if (!hasGates)
        tape_.byHidden.accumulate(tape_.stateH.rowsFrom(0, step.count).matrix(), gateColumns(step, 0, 4), pool_);
    if (multipliesC) tape_.byEarlyPeepholes.accumulate(cells, gateColumns(step, 0, 2), pool_);
    forEachRow(step, [&](int64_t row, int64_t sample) {
        T* c = tape_.stateC[sample];
        if (!hasGates) {
            addPeephole(slopes(row, 0), c, 0);
            addPeephole(slopes(row, 1), c, 1);
            for (int64_t u = 0; u < units_; ++u) slopes(row, 1)[u] += options_.forgetBias;
        }
        openGate(activations_.gate, row, 0, hasGates);
        openGate(activations_.gate, row, 1, hasGates);
        openGate(activations_.candidate, row, 2, hasGates);
        const T* input = gate(row, 0);
        T* forget = tape_.gates[row] + units_;
        const T* candidate = gate(row, 2);
        T* newC = tape_.newC[row];
        for (int64_t u = 0; options_.inputForget && u < units_; ++u) forget[u] = 1 - input[u];
        if (!hasGates) {
            const T limit = options_.cellClip;
            GYRE_INDEPENDENT
            for (int64_t u = 0; u < units_; ++u) newC[u] = forget[u] * c[u] + input[u] * candidate[u];
            for (int64_t u = 0; !std::isinf(limit) && u < units_; ++u) newC[u] = std::clamp(newC[u], -limit, limit);
            addPeephole(slopes(row, 3), newC, 2);
        }
        std::copy_n(newC, units_, c);
    });
    if (multipliesC) tape_.byLatePeephole.accumulate(cells, gateColumns(step, 3, 1), pool_);
    forEachRow(step, [&](int64_t row, int64_t sample) {
        openGate(activations_.gate, row, 3, hasGates);
        activateClipped(activations_.output, recurrent::kNoClip, tape_.newC[row], tape_.shown[sample], units_);
        for (int64_t u = 0; u < units_; ++u) tape_.stateH[sample][u] = gate(row, 3)[u] * tape_.shown[sample][u];
    });
}

template <typename T>
void Cell<T>::retreatLstm(StepRows step) const {
    const Block<T> dCells = tape_.stateC.rowsFrom(0, step.count);
    forEachRow(step, [&](int64_t row, int64_t sample) {
        show(row, sample);
        const T* dh = tape_.stateH[sample];
        T* dc = dCells[sample];
        T* dOutput = slopes(row, 3);
        GYRE_INDEPENDENT
        for (int64_t u = 0; u < units_; ++u) {
            dOutput[u] *= dh[u] * tape_.shown[sample][u];
            dc[u] += dh[u] * gate(row, 3)[u] * tape_.shownSlope[sample][u];
        }
        addPeephole(dc, dOutput, 2);
    });
    if (problem_.hasPeepholeMatrices) tape_.byLatePeephole.accumulate(gateColumns(step, 3, 1).matrix(), dCells, pool_);
    forEachRow(step, [&](int64_t row, int64_t sample) {
        T* dc = dCells[sample];
        const T* c = tape_.c[row];
        for (int64_t u = 0; !std::isinf(options_.cellClip) && u < units_; ++u) {
            if (std::abs(tape_.newC[row][u]) >= options_.cellClip) dc[u] = 0;
        }
        // With coupled gates, the input gate takes what would have gone to the forget gate, negated.
        const T coupling = options_.inputForget ? 1 : 0;
        GYRE_INDEPENDENT
        for (int64_t u = 0; u < units_; ++u) {
            slopes(row, 0)[u] *= dc[u] * (gate(row, 2)[u] - coupling * c[u]);
            slopes(row, 1)[u] *= dc[u] * c[u] * (1 - coupling);
            slopes(row, 2)[u] *= dc[u] * gate(row, 0)[u];
            dc[u] *= gate(row, 1)[u];
        }
        addPeephole(dc, slopes(row, 0), 0);
        addPeephole(dc, slopes(row, 1), 1);
    });
    if (problem_.hasPeepholeMatrices)
        tape_.byEarlyPeepholes.accumulate(gateColumns(step, 0, 2).matrix(), dCells, pool_);
    tape_.byHidden.multiply(gateColumns(step, 0, 4).matrix(), tape_.stateH.rowsFrom(0, step.count), pool_);
}

template <typename T>
void Cell<T>::advanceGru(StepRows step) const {
    const Block<T> products = tape_.fromH.rowsFrom(step.firstRow, step.count);
    tape_.byHidden.multiply(tape_.stateH.rowsFrom(0, step.count).matrix(), products, pool_);
    forEachRow(step, [&](int64_t row, int64_t sample) {
        T* fromH = products[sample];
        for (int64_t k = 0; k < 3 * units_; ++k) fromH[k] += tape_.hiddenBias.values[0][k];
        for (int64_t k = 0; k < 2 * units_; ++k) tape_.z[row][k] += fromH[k];
        openGate(activations_.gate, row, 0);
        openGate(activations_.gate, row, 1);
        for (int64_t u = 0; u < units_; ++u) slopes(row, 2)[u] += gate(row, 1)[u] * fromH[2 * units_ + u];
        openGate(activations_.candidate, row, 2);
        T* h = tape_.stateH[sample];
        for (int64_t u = 0; u < units_; ++u) h[u] = gate(row, 0)[u] * h[u] + (1 - gate(row, 0)[u]) * gate(row, 2)[u];
    });
}

template <typename T>
void Cell<T>::retreatGru(StepRows step) const {
    const Block<T> products = tape_.fromH.rowsFrom(step.firstRow, step.count);
    forEachRow(step, [&](int64_t row, int64_t sample) {
        T* dh = tape_.stateH[sample];
        T* lastFromH = products[sample] + 2 * units_;
        GYRE_INDEPENDENT
        for (int64_t u = 0; u < units_; ++u) {
            const T update = gate(row, 0)[u];
            const T dCandidate = slopes(row, 2)[u] *= dh[u] * (1 - update);
            slopes(row, 0)[u] *= dh[u] * (tape_.h[row][u] - gate(row, 2)[u]);
            slopes(row, 1)[u] *= dCandidate * lastFromH[u];
            lastFromH[u] = dCandidate * gate(row, 1)[u];
            dh[u] *= update;
        }
        std::copy_n(tape_.z[row], 2 * units_, products[sample]);
    });
    tape_.byHidden.accumulate(products.matrix(), tape_.stateH.rowsFrom(0, step.count), pool_);
}

template <typename T>
void Cell<T>::advanceSru(StepRows step, bool hasNewC) const {
    forEachRow(step, [&](int64_t row, int64_t sample) {
        T* c = tape_.stateC[sample];
        for (const int64_t index : {1, 2}) {
            addPeephole(slopes(row, index), c, index - 1);
            openGate(activations_.gate, row, index);
        }
        const T* forget = gate(row, 1);
        T* newC = tape_.newC[row];
        for (int64_t u = 0; !hasNewC && u < units_; ++u) newC[u] = forget[u] * c[u] + (1 - forget[u]) * tape_.z[row][u];
        std::copy_n(newC, units_, c);
    });
}

template <typename T>
void Cell<T>::retreatSru(StepRows step) const {
    const bool projects = problem_.gates == 4;
    const T scale = projects ? 1 : options_.highwayScale;
    forEachRow(step, [&](int64_t row, int64_t sample) {
        show(row, sample);
        T* dh = tape_.stateH[sample];
        T* dc = tape_.stateC[sample];
        const T* mask = tape_.cellMask[sample];
        const T* reset = gate(row, 2);
        T* candidate = tape_.z[row];
        const T* highway = projects ? slopes(row, 3) : scale != 0 ? tape_.x[row] + highwayOffset_ : nullptr;
        for (int64_t u = 0; u < units_; ++u) {
            slopes(row, 2)[u] *= dh[u] * (tape_.shown[sample][u] * mask[u] - (highway ? scale * highway[u] : 0));
        }
        GYRE_INDEPENDENT
        for (int64_t u = 0; u < units_; ++u) {
            const T dNewC = dc[u] + dh[u] * reset[u] * mask[u] * tape_.shownSlope[sample][u];
            slopes(row, 1)[u] *= dNewC * (tape_.c[row][u] - candidate[u]);
            candidate[u] = dNewC * (1 - gate(row, 1)[u]);
            dc[u] = dNewC * gate(row, 1)[u];
        }
        if (highway != nullptr) {
            T* dHighway = projects ? slopes(row, 3) : tape_.dx[row] + highwayOffset_;
            for (int64_t u = 0; u < units_; ++u) dHighway[u] = dh[u] * (1 - reset[u]) * scale;
        }
        addPeephole(dc, slopes(row, 1), 0);
        addPeephole(dc, slopes(row, 2), 1);
        // h isn't carried from step to step.
        std::fill_n(dh, units_, T{0});
    });
}

template <typename T>
void Cell<T>::sumPeephole(int64_t peephole, int64_t gate, const Block<T>& cells, StepRows run) const {
    const Block<T> target = tape_.peepholes.gradient.columnsFrom(peephole * units_, units_);
    if (problem_.hasPeepholeMatrices) {
        tape_.byGradients.set(gateColumns(run, gate, 1).matrix(), pool_);
        return tape_.addOuterProducts(cells.rowsFrom(run.firstRow, run.count), target, pool_);
    }
    for (int64_t row = run.firstRow; row < run.firstRow + run.count; ++row) {
        for (int64_t u = 0; u < units_; ++u) target[0][u] += slopes(row, gate)[u] * cells[row][u];
    }
}

template <typename T>
void Cell<T>::sumUp(StepRows run) const {
    if (problem_.hasRecurrentProduct()) {
        const bool isGru = options_.kind == CellKind::Gru;
        const Block<T> dProducts = (isGru ? tape_.fromH : tape_.z).rowsFrom(run.firstRow, run.count);
        if (isGru) tape_.byGradients.set(dProducts.matrix(), pool_);
        tape_.addOuterProducts(tape_.h.rowsFrom(run.firstRow, run.count), tape_.hidden.gradient, pool_);
        if (options_.kind != CellKind::Lstm) addRows(dProducts, tape_.hiddenBias.gradient[0]);
    }
    if (!tape_.hasPeepholes) return;
    const int64_t firstGate = options_.kind == CellKind::Sru ? 1 : 0;
    sumPeephole(0, firstGate, tape_.c, run);
    sumPeephole(1, firstGate + 1, tape_.c, run);
    if (options_.kind == CellKind::Lstm) sumPeephole(2, 3, tape_.newC, run);
}

template class Cell<float>;
template class Cell<double>;

}  // namespace gyre::kernels::gradient
