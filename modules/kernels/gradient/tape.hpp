#pragma once

#include "kernels/gradient/matrices.hpp"
#include "kernels/recurrent/problem.hpp"

namespace gyre::kernels::gradient {

/// A weight of one direction as [depth, gates * units], with the gates in the engine's order. One that the layer lacks
/// is zeros.
template <typename T>
struct Learned {
    Learned(Scratch& scratch, int64_t depth, int64_t columns)
        : values(scratch.block<T>(depth, columns)), gradient(scratch.block<T>(depth, columns)) {}

    Block<T> values;
    Block<T> gradient;
};

/// One direction's record of a run. Samples are sorted by falling length, and the tape has a row for each step of each
/// sample that is still running, step after step: so padding costs nothing, and needs no mask.
template <typename T>
struct Tape {
    /// The gradients of the weights are summed over runs of this many rows, whose z stays in the second cache.
    static constexpr int64_t kRunRows = 192;

    Tape(const recurrent::Problem& problem, Scratch& scratch);

    /// target += rows' @ byGradients
    void addOuterProducts(const Block<T>& rows, const Block<T>& target, engine::ThreadPool& pool) const;

    Learned<T> input;
    Learned<T> hidden;
    Learned<T> inputBias;
    Learned<T> hiddenBias;
    Learned<T> peepholes;
    bool hasPeepholes = false;

    Block<T> x;
    Block<T> dx;
    /// The gates' inputs; after a step has advanced, their slopes; after it has retreated, their gradients.
    Block<T> z;
    Block<T> gates;
    /// Before the step, and after.
    Block<T> h;
    Block<T> c;
    Block<T> newC;
    /// The GRU's product of h with its bias, and then the gradient of that.
    Block<T> fromH;

    /// A row for each sample: the states while advancing, and their gradients while retreating.
    Block<T> stateH;
    Block<T> stateC;
    Block<T> cellMask;
    /// The activated newC of the current step, and its slope: cheaper to compute again than to record.
    Block<T> shown;
    Block<T> shownSlope;

    /// `hidden`, and of a matrix of peepholes the first two gates and the last; transposed while retreating.
    Factor<T> byHidden;
    Factor<T> byEarlyPeepholes;
    Factor<T> byLatePeephole;
    Factor<T> byInput;
    /// The gradients of a run of rows, and room to transpose what multiplies them.
    Factor<T> byGradients;
    Block<T> transposed;
};

/// One step's rows of the tape. Row firstRow + k belongs to the sample whose state is in row k.
struct StepRows {
    int64_t firstRow = 0;
    int64_t count = 0;
};

/// What a cell adds to the loop that all share.
template <typename T>
class Cell {
public:
    Cell(const recurrent::Problem& problem, int64_t direction, Tape<T>& tape, engine::ThreadPool& pool);

    /// From z, which holds x's product and bias, and the states: the gates, their slopes, and the new states. The flags
    /// say that newC, or z and the gates too, hold saved values already.
    void advance(StepRows step, bool hasNewC, bool hasGates) const;
    /// From the gradients of the new states: those of z and of the old states.
    void retreat(StepRows step) const;
    /// Adds a run of retreated rows, whose z is in byGradients, to the gradients of `hidden`, its bias and the
    /// peepholes.
    void sumUp(StepRows run) const;

private:
    template <typename Visit>
    void forEachRow(StepRows step, const Visit& visit) const;
    void openGate(const engine::Activation& activation, int64_t row, int64_t gate, bool hasValue = false) const;
    void show(int64_t row, int64_t sample) const;
    T* slopes(int64_t row, int64_t gate) const { return tape_.z[row] + gate * units_; }
    const T* gate(int64_t row, int64_t index) const { return tape_.gates[row] + index * units_; }
    Block<T> gateColumns(StepRows step, int64_t firstGate, int64_t count) const;
    void addPeephole(T* target, const T* source, int64_t peephole) const;
    void sumPeephole(int64_t peephole, int64_t gate, const Block<T>& cells, StepRows run) const;

    void advanceLstm(StepRows step, bool hasGates) const;
    void advanceGru(StepRows step) const;
    void advanceSru(StepRows step, bool hasNewC) const;
    void retreatLstm(StepRows step) const;
    void retreatGru(StepRows step) const;
    void retreatSru(StepRows step) const;

    const recurrent::Problem& problem_;
    const recurrent::CellOptions& options_;
    const recurrent::CellActivations& activations_;
    int64_t units_;
    /// Where the SRU's highway begins in x.
    int64_t highwayOffset_;
    Tape<T>& tape_;
    engine::ThreadPool& pool_;
};

}  // namespace gyre::kernels::gradient
