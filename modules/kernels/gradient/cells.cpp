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
using recurrent::kNoClip;

template <typename T>
Cell<T>::Cell(const recurrent::Problem& problem, int64_t direction, const Tape<T>& tape, Workspace<T>& work,
              engine::ThreadPool& pool)
    : problem_(problem),
      options_(problem.cell),
      activations_(problem.cell.activations[direction]),
      units_(problem.units),
      highwayOffset_(direction * problem.units),
      highwayScale_(problem.gates == 4 ? 1 : problem.cell.highwayScale),
      tape_(tape),
      work_(work),
      pool_(pool) {}

template <typename T>
Block<T> Cell<T>::dzOf(RowSpan rows, int64_t firstGate, int64_t count) const {
    return work_.dz.rowsFrom(rows.inRun, rows.count).columnsFrom(firstGate * units_, count * units_);
}

template <typename T>
Block<T> Cell<T>::fromStatesOf(RowSpan step, int64_t firstGate, int64_t count) const {
    return work_.fromStates.rowsFrom(0, step.count).columnsFrom(firstGate * units_, count * units_);
}

template <typename T>
T* Cell<T>::openGate(const engine::Activation& activation, const Row& row, int64_t gate) const {
    T* values = work_.gates[row.spare] + gate * units_;
    activateClipped(activation, options_.clip, z(row, gate), values, units_);
    return values;
}

template <typename T>
T* Cell<T>::reopenGate(const engine::Activation& activation, const Row& row, int64_t gate) const {
    T* values = openGate(activation, row, gate);
    findSlopes(activation, options_.clip, z(row, gate), values, dz(row, gate), units_);
    return values;
}

template <typename T>
const T* Cell<T>::show(const Row& row) const {
    activateClipped(activations_.output, kNoClip, tape_.newC[row.onTape], work_.shown[row.spare], units_);
    return work_.shown[row.spare];
}

/// It follows show.
template <typename T>
const T* Cell<T>::slopeOfShown(const Row& row) const {
    T* slopes = work_.shownSlope[row.spare];
    findSlopes(activations_.output, kNoClip, tape_.newC[row.onTape], work_.shown[row.spare], slopes, units_);
    return slopes;
}

/// Null if the SRU has none.
template <typename T>
const T* Cell<T>::highwayOf(const Row& row) const {
    if (problem_.gates == 4) return z(row, 3);
    return highwayScale_ != 0 ? work_.x[row.inRun] + highwayOffset_ : nullptr;
}

template <typename T>
void Cell<T>::addFromStates(const Row& row, int64_t firstGate, int64_t count) const {
    addRows(work_.fromStates.rowsFrom(row.sample, 1).columnsFrom(firstGate * units_, count * units_),
            z(row, firstGate));
}

/// target += source * the peephole, if the layer has vectors of them.
template <typename T>
void Cell<T>::addPeephole(T* target, const T* source, int64_t peephole) const {
    if (!work_.hasPeepholes || problem_.hasPeepholeMatrices) return;
    const T* weights = work_.peepholes.values[0] + peephole * units_;
    for (int64_t u = 0; u < units_; ++u) target[u] += source[u] * weights[u];
}

template <typename T>
void Cell<T>::advance(RowSpan step, bool hasNewC) const {
    if (options_.kind == CellKind::Sru) return advanceSru(step, hasNewC);
    work_.byHidden.multiply(work_.stateH.rowsFrom(0, step.count).matrix(), fromStatesOf(step, 0, problem_.gates), pool_,
                            work_.hiddenBias.values[0]);
    if (options_.kind == CellKind::Lstm) return advanceLstm(step);
    if (options_.kind == CellKind::Gru) return advanceGru(step);
    work_.forEachRow(step, pool_, [&](const Row& row) {
        addFromStates(row, 0, 1);
        std::copy_n(openGate(activations_.candidate, row, 0), units_, work_.stateH[row.sample]);
    });
}

template <typename T>
void Cell<T>::retreat(RowSpan step) const {
    if (options_.kind == CellKind::Lstm) return retreatLstm(step);
    if (options_.kind == CellKind::Gru) return retreatGru(step);
    if (options_.kind == CellKind::Sru) return retreatSru(step);
    work_.forEachRow(step, pool_, [&](const Row& row) {
        reopenGate(activations_.candidate, row, 0);
        for (int64_t u = 0; u < units_; ++u) dz(row, 0)[u] *= work_.stateH[row.sample][u];
    });
    work_.byHidden.multiply(dzOf(step, 0, 1).matrix(), work_.stateH.rowsFrom(0, step.count), pool_);
}

template <typename T>
void Cell<T>::advanceLstm(RowSpan step) const {
    const Matrix<T> cells = work_.stateC.rowsFrom(0, step.count).matrix();
    if (problem_.hasPeepholeMatrices) work_.byEarlyPeepholes.accumulate(cells, fromStatesOf(step, 0, 2), pool_);
    work_.forEachRow(step, pool_, [&](const Row& row) {
        T* c = work_.stateC[row.sample];
        addFromStates(row, 0, 3);
        addPeephole(z(row, 0), c, 0);
        addPeephole(z(row, 1), c, 1);
        const T forgetBias = options_.forgetBias;
        for (int64_t u = 0; forgetBias != 0 && u < units_; ++u) z(row, 1)[u] += forgetBias;
        const T* input = openGate(activations_.gate, row, 0);
        T* forget = openGate(activations_.gate, row, 1);
        const T* candidate = openGate(activations_.candidate, row, 2);
        for (int64_t u = 0; options_.inputForget && u < units_; ++u) forget[u] = 1 - input[u];
        GYRE_INDEPENDENT
        for (int64_t u = 0; u < units_; ++u) c[u] = forget[u] * c[u] + input[u] * candidate[u];
        const T limit = options_.cellClip;
        for (int64_t u = 0; !std::isinf(limit) && u < units_; ++u) c[u] = std::clamp(c[u], -limit, limit);
        std::copy_n(c, units_, tape_.newC[row.onTape]);
    });
    if (problem_.hasPeepholeMatrices) work_.byLatePeephole.accumulate(cells, fromStatesOf(step, 3, 1), pool_);
    work_.forEachRow(step, pool_, [&](const Row& row) {
        addFromStates(row, 3, 1);
        addPeephole(z(row, 3), work_.stateC[row.sample], 2);
        const T* output = openGate(activations_.gate, row, 3);
        const T* shown = show(row);
        for (int64_t u = 0; u < units_; ++u) work_.stateH[row.sample][u] = output[u] * shown[u];
    });
}

template <typename T>
void Cell<T>::retreatLstm(RowSpan step) const {
    const Block<T> dCells = work_.stateC.rowsFrom(0, step.count);
    work_.forEachRow(step, pool_, [&](const Row& row) {
        const T* output = reopenGate(activations_.gate, row, 3);
        const T* shown = show(row);
        const T* shownSlope = slopeOfShown(row);
        const T* dh = work_.stateH[row.sample];
        T* dc = dCells[row.sample];
        GYRE_INDEPENDENT
        for (int64_t u = 0; u < units_; ++u) {
            dz(row, 3)[u] *= dh[u] * shown[u];
            dc[u] += dh[u] * output[u] * shownSlope[u];
        }
        addPeephole(dc, dz(row, 3), 2);
    });
    if (problem_.hasPeepholeMatrices) work_.byLatePeephole.accumulate(dzOf(step, 3, 1).matrix(), dCells, pool_);
    work_.forEachRow(step, pool_, [&](const Row& row) {
        const T* input = reopenGate(activations_.gate, row, 0);
        T* forget = reopenGate(activations_.gate, row, 1);
        const T* candidate = reopenGate(activations_.candidate, row, 2);
        for (int64_t u = 0; options_.inputForget && u < units_; ++u) forget[u] = 1 - input[u];
        const T* c = tape_.c[row.onTape];
        T* dc = dCells[row.sample];
        for (int64_t u = 0; !std::isinf(options_.cellClip) && u < units_; ++u) {
            if (std::abs(tape_.newC[row.onTape][u]) >= options_.cellClip) dc[u] = 0;
        }
        // With coupled gates, the input gate takes what would have gone to the forget gate, negated.
        const T coupling = options_.inputForget ? 1 : 0;
        GYRE_INDEPENDENT
        for (int64_t u = 0; u < units_; ++u) {
            dz(row, 0)[u] *= dc[u] * (candidate[u] - coupling * c[u]);
            dz(row, 1)[u] *= dc[u] * c[u] * (1 - coupling);
            dz(row, 2)[u] *= dc[u] * input[u];
            dc[u] *= forget[u];
        }
        addPeephole(dc, dz(row, 0), 0);
        addPeephole(dc, dz(row, 1), 1);
    });
    if (problem_.hasPeepholeMatrices) work_.byEarlyPeepholes.accumulate(dzOf(step, 0, 2).matrix(), dCells, pool_);
    work_.byHidden.multiply(dzOf(step, 0, 4).matrix(), work_.stateH.rowsFrom(0, step.count), pool_);
}

template <typename T>
void Cell<T>::advanceGru(RowSpan step) const {
    work_.forEachRow(step, pool_, [&](const Row& row) {
        addFromStates(row, 0, 2);
        const T* update = openGate(activations_.gate, row, 0);
        const T* reset = openGate(activations_.gate, row, 1);
        const T* beforeReset = work_.fromStates[row.sample] + 2 * units_;
        std::copy_n(beforeReset, units_, tape_.beforeReset[row.onTape]);
        for (int64_t u = 0; u < units_; ++u) z(row, 2)[u] += reset[u] * beforeReset[u];
        const T* candidate = openGate(activations_.candidate, row, 2);
        T* h = work_.stateH[row.sample];
        for (int64_t u = 0; u < units_; ++u) h[u] = update[u] * h[u] + (1 - update[u]) * candidate[u];
    });
}

template <typename T>
void Cell<T>::retreatGru(RowSpan step) const {
    work_.forEachRow(step, pool_, [&](const Row& row) {
        const T* update = reopenGate(activations_.gate, row, 0);
        const T* reset = reopenGate(activations_.gate, row, 1);
        const T* candidate = reopenGate(activations_.candidate, row, 2);
        T* dh = work_.stateH[row.sample];
        T* dFromH = work_.dFromH[row.inRun];
        GYRE_INDEPENDENT
        for (int64_t u = 0; u < units_; ++u) {
            const T dCandidate = dz(row, 2)[u] *= dh[u] * (1 - update[u]);
            dz(row, 0)[u] *= dh[u] * (tape_.h[row.onTape][u] - candidate[u]);
            dz(row, 1)[u] *= dCandidate * tape_.beforeReset[row.onTape][u];
            dFromH[2 * units_ + u] = dCandidate * reset[u];
            dh[u] *= update[u];
        }
        std::copy_n(dz(row, 0), 2 * units_, dFromH);
    });
    work_.byHidden.accumulate(work_.dFromH.rowsFrom(step.inRun, step.count).matrix(),
                              work_.stateH.rowsFrom(0, step.count), pool_);
}

template <typename T>
void Cell<T>::advanceSru(RowSpan step, bool hasNewC) const {
    work_.forEachRow(step, pool_, [&](const Row& row) {
        T* c = work_.stateC[row.sample];
        addPeephole(z(row, 1), c, 0);
        addPeephole(z(row, 2), c, 1);
        T* newC = tape_.newC[row.onTape];
        if (!hasNewC) {
            const T* forget = openGate(activations_.gate, row, 1);
            for (int64_t u = 0; u < units_; ++u) newC[u] = forget[u] * c[u] + (1 - forget[u]) * z(row, 0)[u];
        }
        std::copy_n(newC, units_, c);

        const T* reset = openGate(activations_.gate, row, 2);
        const T* shown = show(row);
        const T* highway = highwayOf(row);
        T* h = work_.stateH[row.sample];
        for (int64_t u = 0; u < units_; ++u) h[u] = reset[u] * shown[u] * work_.cellMask[row.sample][u];
        for (int64_t u = 0; highway != nullptr && u < units_; ++u) h[u] += (1 - reset[u]) * highwayScale_ * highway[u];
    });
}

template <typename T>
void Cell<T>::retreatSru(RowSpan step) const {
    work_.forEachRow(step, pool_, [&](const Row& row) {
        const T* forget = reopenGate(activations_.gate, row, 1);
        const T* reset = reopenGate(activations_.gate, row, 2);
        const T* shown = show(row);
        const T* shownSlope = slopeOfShown(row);
        const T* highway = highwayOf(row);
        const T scale = highwayScale_;
        const T* mask = work_.cellMask[row.sample];
        T* dh = work_.stateH[row.sample];
        T* dc = work_.stateC[row.sample];
        for (int64_t u = 0; u < units_; ++u) {
            dz(row, 2)[u] *= dh[u] * (shown[u] * mask[u] - (highway ? scale * highway[u] : 0));
        }
        GYRE_INDEPENDENT
        for (int64_t u = 0; u < units_; ++u) {
            const T dNewC = dc[u] + dh[u] * reset[u] * mask[u] * shownSlope[u];
            dz(row, 0)[u] = dNewC * (1 - forget[u]);
            dz(row, 1)[u] *= dNewC * (tape_.c[row.onTape][u] - z(row, 0)[u]);
            dc[u] = dNewC * forget[u];
        }
        if (highway != nullptr) {
            T* dHighway = problem_.gates == 4 ? dz(row, 3) : work_.dx[row.inRun] + highwayOffset_;
            for (int64_t u = 0; u < units_; ++u) dHighway[u] = dh[u] * (1 - reset[u]) * scale;
        }
        addPeephole(dc, dz(row, 1), 0);
        addPeephole(dc, dz(row, 2), 1);
        // h isn't carried from step to step.
        std::fill_n(dh, units_, T{0});
    });
}

template <typename T>
void Cell<T>::sumPeephole(int64_t peephole, int64_t gate, const Block<T>& cells, RowSpan run) const {
    const Block<T> target = work_.peepholes.gradient.columnsFrom(peephole * units_, units_);
    const Block<T> gradients = dzOf(run, gate, 1);
    if (problem_.hasPeepholeMatrices) {
        work_.byGradients.set(gradients.matrix(), pool_);
        return work_.addOuterProducts(cells.rowsFrom(run.onTape, run.count), target, pool_);
    }
    for (int64_t row = 0; row < run.count; ++row) {
        for (int64_t u = 0; u < units_; ++u) target[0][u] += gradients[row][u] * cells[run.onTape + row][u];
    }
}

template <typename T>
void Cell<T>::sumUp(RowSpan run) const {
    if (problem_.hasRecurrentProduct()) {
        const bool isGru = options_.kind == CellKind::Gru;
        const Block<T> dProducts = (isGru ? work_.dFromH : work_.dz).rowsFrom(0, run.count);
        if (isGru) work_.byGradients.set(dProducts.matrix(), pool_);
        work_.addOuterProducts(tape_.h.rowsFrom(run.onTape, run.count), work_.hidden.gradient, pool_);
        if (options_.kind != CellKind::Lstm) addRows(dProducts, work_.hiddenBias.gradient[0], pool_);
    }
    if (!work_.hasPeepholes) return;
    const int64_t firstGate = options_.kind == CellKind::Sru ? 1 : 0;
    sumPeephole(0, firstGate, tape_.c, run);
    sumPeephole(1, firstGate + 1, tape_.c, run);
    if (options_.kind == CellKind::Lstm) sumPeephole(2, 3, tape_.newC, run);
}

template class Cell<float>;
template class Cell<double>;

}  // namespace gyre::kernels::gradient
