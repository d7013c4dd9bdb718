#pragma once

#include "kernels/gradient/matrices.hpp"
#include "kernels/recurrent/problem.hpp"

namespace gyre::kernels::gradient {

/// One direction's record. Samples are sorted by falling length, and the tape has a row for each step of each sample
/// that is still running, step after step: so padding costs nothing, and needs no mask. It holds no activated values,
/// which are cheaper to compute again than to fetch.
template <typename T>
struct Tape {
    Tape(const recurrent::Problem& problem, Scratch& scratch);

    /// The gates' inputs.
    Block<T> z;
    /// Before the step, and after.
    Block<T> h;
    Block<T> c;
    Block<T> newC;
    /// What the GRU's reset gate multiplies.
    Block<T> beforeReset;
};

/// A weight of one direction as [depth, gates * units], with the gates in the engine's order. One that the layer lacks
/// is zeros.
template <typename T>
struct Learned {
    Learned(Scratch& scratch, int64_t depth, int64_t columns)
        : values(scratch.block<T>(depth, columns)), gradient(scratch.block<T>(depth, columns)) {}

    /// Where the layer's own tensors have this form, these are pointed at them.
    Block<T> values;
    Block<T> gradient;
};

/// Rows that follow each other: one step's, or a run's. Whatever doesn't depend on the step before is done in large
/// products for a run of steps.
struct RowSpan {
    int64_t onTape = 0;
    int64_t inRun = 0;
    int64_t count = 0;
};

/// One step of one sample, by its row in each kind of block.
struct Row {
    int64_t onTape;
    int64_t inRun;
    int64_t sample;
    int64_t spare;
};

template <typename T>
struct Workspace {
    Workspace(const recurrent::Problem& problem, Scratch& scratch);

    /// Shares a step's rows among the threads, in the same way on every call.
    void forEachRow(RowSpan step, engine::ThreadPool& pool, engine::FunctionRef<void(const Row&)> visit) const;
    /// target += rows' @ byGradients
    void addOuterProducts(const Block<T>& rows, const Block<T>& target, engine::ThreadPool& pool) const;

    Learned<T> input;
    Learned<T> hidden;
    Learned<T> inputBias;
    Learned<T> hiddenBias;
    Learned<T> peepholes;
    bool hasPeepholes = false;

    /// With room for the longest run. dFromH is the gradient of the GRU's product of h.
    Block<T> x;
    Block<T> dx;
    Block<T> dz;
    Block<T> dFromH;

    /// A row for each sample. The first two hold the states while advancing, and their gradients while retreating.
    Block<T> stateH;
    Block<T> stateC;
    Block<T> cellMask;
    Block<T> fromStates;

    /// A spare row for each task: the gates' values, and the activated newC with its slope.
    Block<T> gates;
    Block<T> shown;
    Block<T> shownSlope;

    /// `hidden`, of a matrix of peepholes the first two gates and the last, and `input`; transposed while retreating.
    Factor<T> byHidden;
    Factor<T> byEarlyPeepholes;
    Factor<T> byLatePeephole;
    Factor<T> byInput;
    /// The gradients of a run, and room to transpose what multiplies them.
    Factor<T> byGradients;
    Block<T> transposed;
};

/// What a cell adds to the loop that all share.
template <typename T>
class Cell {
public:
    Cell(const recurrent::Problem& problem, int64_t direction, const Tape<T>& tape, Workspace<T>& work,
         engine::ThreadPool& pool);

    /// From z, which holds x's product and bias, and the states: the rest of the step's record, and the new states.
    /// `hasNewC` says that an SRU's is on the tape already.
    void advance(RowSpan step, bool hasNewC) const;
    /// From the gradients of the new states: dz, and those of the old states.
    void retreat(RowSpan step) const;
    /// Adds a retreated run, whose dz is in byGradients, to the gradients of `hidden`, its bias and the peepholes.
    void sumUp(RowSpan run) const;

private:
    T* z(const Row& row, int64_t gate) const { return tape_.z[row.onTape] + gate * units_; }
    T* dz(const Row& row, int64_t gate) const { return work_.dz[row.inRun] + gate * units_; }
    Block<T> dzOf(RowSpan rows, int64_t firstGate, int64_t count) const;
    Block<T> fromStatesOf(RowSpan step, int64_t firstGate, int64_t count) const;

    /// These return the values, in the row's spare memory.
    T* openGate(const engine::Activation& activation, const Row& row, int64_t gate) const;
    /// Also starts the gate's dz, as its slope.
    T* reopenGate(const engine::Activation& activation, const Row& row, int64_t gate) const;
    const T* show(const Row& row) const;
    const T* slopeOfShown(const Row& row) const;
    const T* highwayOf(const Row& row) const;

    void addFromStates(const Row& row, int64_t firstGate, int64_t count) const;
    void addPeephole(T* target, const T* source, int64_t peephole) const;
    void sumPeephole(int64_t peephole, int64_t gate, const Block<T>& cells, RowSpan run) const;

    void advanceLstm(RowSpan step) const;
    void advanceGru(RowSpan step) const;
    void advanceSru(RowSpan step, bool hasNewC) const;
    void retreatLstm(RowSpan step) const;
    void retreatGru(RowSpan step) const;
    void retreatSru(RowSpan step) const;

    const recurrent::Problem& problem_;
    const recurrent::CellOptions& options_;
    const recurrent::CellActivations& activations_;
    int64_t units_;
    /// Where the SRU's highway begins in x, and what multiplies it.
    int64_t highwayOffset_;
    T highwayScale_;
    const Tape<T>& tape_;
    Workspace<T>& work_;
    engine::ThreadPool& pool_;
};

}  // namespace gyre::kernels::gradient
