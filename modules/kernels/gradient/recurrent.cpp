// The loop that all cells share: for each direction it records a tape, walks it backwards, and then takes the
// gradients of the weights and of x in large products.

#include "kernels/gradient/recurrent.hpp"

#include "core/types.hpp"
#include "kernels/copy.hpp"
#include "kernels/gradient/tape.hpp"

#include <algorithm>
#include <numeric>

namespace gyre::kernels::gradient {

using recurrent::Array;
using recurrent::CellKind;
using recurrent::Problem;

template <typename T>
Tape<T>::Tape(const Problem& problem, Scratch& scratch)
    : input(scratch, problem.inputSize, problem.gates * problem.units),
      hidden(scratch, problem.hasRecurrentProduct() ? problem.units : 0, problem.gates * problem.units),
      inputBias(scratch, 1, problem.gates * problem.units),
      hiddenBias(scratch, 1, problem.gates * problem.units),
      peepholes(scratch, problem.hasPeepholeMatrices ? problem.units : 1, 3 * problem.units) {
    const int64_t rows = problem.steps * problem.batch;
    const int64_t units = problem.units;
    const int64_t sums = problem.gates * units;
    for (Block<T>* block : {&x, &dx}) *block = scratch.block<T>(rows, problem.inputSize);
    for (Block<T>* block : {&z, &gates}) *block = scratch.block<T>(rows, sums);
    h = scratch.block<T>(rows, problem.hasRecurrentProduct() ? units : 0);
    for (Block<T>* block : {&c, &newC}) {
        *block = scratch.block<T>(rows, problem.hasCellState() ? units : 0);
    }
    fromH = scratch.block<T>(rows, problem.cell.kind == CellKind::Gru ? sums : 0);
    for (Block<T>* block : {&stateH, &stateC, &cellMask, &shown, &shownSlope})
        *block = scratch.block<T>(problem.batch, units);

    // Each serves a matrix and its transpose.
    const auto eitherWay = [&](int64_t depth, int64_t columns) {
        return Factor<T>(scratch, engine::roundUp(depth, Factor<T>::kMostLanes), columns);
    };
    byHidden = eitherWay(hidden.values.rows, sums);
    byEarlyPeepholes = eitherWay(peepholes.values.rows, 2 * units);
    byLatePeephole = eitherWay(peepholes.values.rows, units);
    byInput = eitherWay(problem.inputSize, sums);
    byGradients = Factor<T>(scratch, std::min(rows, kRunRows), sums);
    transposed = scratch.block<T>(std::max(problem.inputSize, units), std::min(rows, kRunRows));
}

/// The product reads its left-hand side a third faster along rows than down columns, which repays the copy.
template <typename T>
void Tape<T>::addOuterProducts(const Block<T>& rows, const Block<T>& target, engine::ThreadPool& pool) const {
    const Block<T> columns = transposed.rowsFrom(0, rows.columns).columnsFrom(0, rows.rows);
    StridedCopy(sizeof(T), {rows.rows, rows.columns}, {rows.stride, 1}, {1, columns.stride})
        .run(rows.data, columns.data, pool);
    byGradients.accumulate(columns.matrix(), target, pool);
}

template struct Tape<float>;
template struct Tape<double>;

namespace {

template <typename T>
class Backward {
public:
    Backward(const Problem& problem, Scratch& scratch)
        : problem_(problem),
          tape_(problem, scratch),
          lengths_(scratch.take<int64_t>(problem.batch)),
          order_(scratch.take<int64_t>(problem.batch)),
          steps_(scratch.take<StepRows>(problem.batch > 0 ? problem.steps : 0)) {}

    void run(const RecurrentOperands& operands, engine::ThreadPool& pool) {
        in_ = &operands;
        pool_ = &pool;
        sortSamples();
        for (direction_ = 0; direction_ < problem_.directions; ++direction_) {
            moveWeights(false);
            const Cell<T> cell(problem_, direction_, tape_, pool);
            if (rows_ > 0) record(cell);
            retrace(cell);
            if (rows_ > 0) sumUp(cell);
            moveWeights(true);
        }
    }

private:
    bool isSru() const { return problem_.cell.kind == CellKind::Sru; }

    void sortSamples() {
        const recurrent::Operands& forward = in_->forward;
        std::fill_n(lengths_, problem_.batch, problem_.steps);
        if (forward.lengths != nullptr) {
            engine::convertElements(forward.lengths, forward.lengthType, lengths_, DataType::Int64, problem_.batch);
        }
        std::iota(order_, order_ + problem_.batch, 0);
        std::sort(order_, order_ + problem_.batch,
                  [&](int64_t a, int64_t b) { return std::pair(-lengths_[a], a) < std::pair(-lengths_[b], b); });
        stepCount_ = problem_.batch > 0 ? lengths_[order_[0]] : 0;
        for (int64_t step = 0, running = problem_.batch; step < stepCount_; ++step) {
            while (lengths_[order_[running - 1]] <= step) --running;
            steps_[step] = {rows_, running};
            rows_ += running;
        }
    }

    /// The features of the k-th longest sample in an array, at its `step` if that is a sequence. Null if absent.
    T* at(const Array& array, int64_t k, int64_t step = 0) const {
        if (array.data == nullptr) return nullptr;
        const int64_t sample = order_[k];
        const int64_t length = lengths_[sample];
        const bool runsBackwards = problem_.reverses || direction_ == 1;
        const int64_t time =
            (problem_.alignsRight ? problem_.steps - length : 0) + (runsBackwards ? length - 1 - step : step);
        const recurrent::Layout& layout = array.layout;
        return static_cast<T*>(array.data) + time * layout.step + sample * layout.sample +
               direction_ * layout.direction;
    }

    void load(T* target, int64_t count, const Array& array, int64_t k, int64_t step = 0, T absent = 0) const {
        const T* source = at(array, k, step);
        if (source == nullptr) {
            std::fill_n(target, count, absent);
        } else if (array.layout.feature == 1) {
            std::copy_n(source, count, target);
        } else {
            for (int64_t f = 0; f < count; ++f) target[f] = source[f * array.layout.feature];
        }
    }

    void add(T* target, const Array& array, int64_t k, int64_t step) const {
        const T* source = at(array, k, step);
        for (int64_t u = 0; source != nullptr && u < problem_.units; ++u) target[u] += source[u * array.layout.feature];
    }

    void applyInputMask(T* x, int64_t k) const {
        const T* mask = at(in_->forward.inputMask, k);
        for (int64_t f = 0; mask != nullptr && f < problem_.inputSize; ++f) x[f] *= mask[f];
    }

    template <typename Visit>
    void forEachRow(const Visit& visit) const {
        for (int64_t step = 0; step < stepCount_; ++step) {
            for (int64_t k = 0; k < steps_[step].count; ++k) visit(steps_[step].firstRow + k, k, step);
        }
    }

    /// Brings this direction's weights onto the tape, or takes their gradients from it.
    void moveWeights(bool outwards) {
        const int64_t firstBiasedGate = isSru() ? 1 : 0;
        tape_.hasPeepholes = in_->peepholes.values != nullptr;
        moveWeight(in_->input, tape_.input, 0, outwards);
        moveWeight(in_->hidden, tape_.hidden, 0, outwards);
        moveWeight(in_->inputBias, tape_.inputBias, firstBiasedGate, outwards);
        moveWeight(in_->hiddenBias, tape_.hiddenBias, 0, outwards);
        moveWeight(in_->peepholes, tape_.peepholes, 0, outwards);
    }

    void moveWeight(const Parameter& parameter, const Learned<T>& learned, int64_t firstGate, bool outwards) const {
        if (!outwards) {
            learned.gradient.clear();
            if (parameter.values == nullptr || firstGate > 0) learned.values.clear();
        }
        if (outwards ? parameter.gradient == nullptr : parameter.values == nullptr) return;
        const recurrent::GateLayout& layout = parameter.layout;
        const engine::Strides theirs{layout.depthStride, layout.unitStride};
        const engine::Strides ours{learned.values.stride, 1};
        const StridedCopy copy(sizeof(T), {layout.depth, layout.units}, outwards ? ours : theirs,
                               outwards ? theirs : ours);
        for (int64_t gate = 0; gate < layout.gates; ++gate) {
            const int64_t offset = layout.offset(direction_, gate, 0);
            const int64_t column = (firstGate + gate) * layout.units;
            if (outwards) {
                copy.run(learned.gradient.data + column, static_cast<T*>(parameter.gradient) + offset, *pool_);
            } else {
                copy.run(static_cast<const T*>(parameter.values) + offset, learned.values.data + column, *pool_);
            }
        }
    }

    void setStepFactors(bool transposed) {
        const auto set = [&](Factor<T>& factor, const Block<T>& block) {
            factor.set(transposed ? block.matrix().transposed() : block.matrix(), *pool_);
        };
        if (problem_.hasRecurrentProduct()) set(tape_.byHidden, tape_.hidden.values);
        if (!problem_.hasPeepholeMatrices) return;
        set(tape_.byEarlyPeepholes, tape_.peepholes.values.columnsFrom(0, 2 * problem_.units));
        set(tape_.byLatePeephole, tape_.peepholes.values.columnsFrom(2 * problem_.units, problem_.units));
    }

    void record(const Cell<T>& cell) {
        const recurrent::Operands& forward = in_->forward;
        const bool hasNewC = forward.everyC.data != nullptr;
        const bool hasGates = in_->savedGateInputs.data != nullptr;
        forEachRow([&](int64_t row, int64_t k, int64_t step) {
            load(tape_.x[row], problem_.inputSize, forward.x, k, step);
            applyInputMask(tape_.x[row], k);
            if (hasNewC) load(tape_.newC[row], problem_.units, forward.everyC, k, step);
            if (!hasGates) return;
            load(tape_.z[row], tape_.z.columns, in_->savedGateInputs, k, step);
            load(tape_.gates[row], tape_.z.columns, in_->savedGateValues, k, step);
        });
        if (!hasGates) {
            tape_.byInput.set(tape_.input.values.matrix(), *pool_);
            tape_.byInput.multiply(tape_.x.rowsFrom(0, rows_).matrix(), tape_.z, *pool_, tape_.inputBias.values[0]);
            setStepFactors(false);
        }
        for (int64_t k = 0; k < problem_.batch; ++k) {
            load(tape_.stateH[k], problem_.units, forward.initialH, k);
            load(tape_.stateC[k], problem_.units, forward.initialC, k);
            load(tape_.cellMask[k], problem_.units, forward.cellMask, k, 0, 1);
        }
        for (int64_t step = 0; step < stepCount_; ++step) {
            const StepRows rows = steps_[step];
            for (int64_t k = 0; k < rows.count; ++k) {
                std::copy_n(tape_.stateH[k], tape_.h.columns, tape_.h[rows.firstRow + k]);
                std::copy_n(tape_.stateC[k], tape_.c.columns, tape_.c[rows.firstRow + k]);
            }
            cell.advance(rows, hasNewC, hasGates);
        }
    }

    /// A sample joins at its own last step, with the gradients of its final states.
    void retrace(const Cell<T>& cell) {
        for (int64_t k = 0; k < problem_.batch; ++k) {
            const bool isEmpty = lengths_[order_[k]] == 0;
            load(tape_.stateH[k], problem_.units, isEmpty ? Array{} : in_->dFinalH, k);
            load(tape_.stateC[k], problem_.units, isEmpty ? Array{} : in_->dFinalC, k);
        }
        setStepFactors(true);
        if (isSru()) tape_.dx.rowsFrom(0, rows_).clear();
        for (int64_t step = stepCount_; step-- > 0;) {
            for (int64_t k = 0; k < steps_[step].count; ++k) {
                add(tape_.stateH[k], in_->dEveryH, k, step);
                add(tape_.stateC[k], in_->dEveryC, k, step);
            }
            cell.retreat(steps_[step]);
        }
        for (int64_t k = 0; k < problem_.batch; ++k) {
            if (T* target = at(in_->dInitialH, k)) std::copy_n(tape_.stateH[k], problem_.units, target);
            if (T* target = at(in_->dInitialC, k)) std::copy_n(tape_.stateC[k], problem_.units, target);
        }
    }

    void sumUp(const Cell<T>& cell) {
        const bool wantsDx = in_->dX.data != nullptr;
        if (wantsDx) tape_.byInput.set(tape_.input.values.matrix().transposed(), *pool_);
        for (int64_t first = 0; first < rows_; first += Tape<T>::kRunRows) {
            const int64_t count = std::min(Tape<T>::kRunRows, rows_ - first);
            const Block<T> dz = tape_.z.rowsFrom(first, count);
            // The SRU's highway has begun dx.
            if (wantsDx && isSru()) tape_.byInput.accumulate(dz.matrix(), tape_.dx.rowsFrom(first, count), *pool_);
            if (wantsDx && !isSru()) tape_.byInput.multiply(dz.matrix(), tape_.dx.rowsFrom(first, count), *pool_);
            addRows(dz, tape_.inputBias.gradient[0]);
            tape_.byGradients.set(dz.matrix(), *pool_);
            tape_.addOuterProducts(tape_.x.rowsFrom(first, count), tape_.input.gradient, *pool_);
            cell.sumUp({first, count});
        }
        if (!wantsDx) return;
        forEachRow([&](int64_t row, int64_t k, int64_t step) {
            applyInputMask(tape_.dx[row], k);
            T* target = at(in_->dX, k, step);
            const int64_t stride = in_->dX.layout.feature;
            if (stride == 1) return addRows(tape_.dx.rowsFrom(row, 1), target);
            for (int64_t f = 0; f < problem_.inputSize; ++f) target[f * stride] += tape_.dx[row][f];
        });
    }

    const Problem& problem_;
    Tape<T> tape_;
    int64_t* lengths_;
    /// The samples by falling length.
    int64_t* order_;
    StepRows* steps_;
    int64_t stepCount_ = 0;
    int64_t rows_ = 0;
    int64_t direction_ = 0;
    const RecurrentOperands* in_ = nullptr;
    engine::ThreadPool* pool_ = nullptr;
};

}  // namespace

size_t recurrentScratchBytes(const Problem& problem) {
    Scratch scratch;
    engine::visitFloat(problem.type, [&]<typename T>(T) { const Backward<T> measured(problem, scratch); });
    return scratch.bytes();
}

void recurrentBackward(const Problem& problem, const RecurrentOperands& operands, void* buffer,
                       engine::ThreadPool& pool) {
    Scratch scratch(buffer);
    engine::visitFloat(problem.type, [&]<typename T>(T) { Backward<T>(problem, scratch).run(operands, pool); });
}

}  // namespace gyre::kernels::gradient
