// The loop that all cells share. For each direction it takes the steps in runs: forwards, a run begins with the product
// of its x; backwards, it ends with the products that give the gradients of x and of the weights.

#include "kernels/gradient/recurrent.hpp"

#include "core/types.hpp"
#include "kernels/copy.hpp"
#include "kernels/gradient/tape.hpp"

#include <algorithm>
#include <numeric>

namespace gyre::kernels::gradient {
namespace {

using recurrent::Array;
using recurrent::CellKind;
using recurrent::Problem;

constexpr double kNanosecondsPerMovedElement = 0.5;

template <typename T>
bool isLaidOutLike(const recurrent::GateLayout& layout, const Block<T>& block) {
    return layout.gates * layout.units == block.columns && layout.unitStride == 1 &&
           layout.gateStride == layout.units && std::ranges::is_sorted(layout.order);
}

template <typename T>
class Loop {
public:
    Loop(const Problem& problem, Scratch& scratch)
        : problem_(problem),
          work_(problem, scratch),
          lengths_(scratch.take<int64_t>(problem.batch)),
          order_(scratch.take<int64_t>(problem.batch)),
          firstRows_(scratch.take<int64_t>(problem.batch > 0 ? problem.steps + 1 : 1)) {}

    void run(bool records, const RecurrentOperands& operands, void* tapes, engine::ThreadPool& pool) {
        in_ = &operands;
        pool_ = &pool;
        sortSamples();
        Scratch memory(tapes);
        for (direction_ = 0; direction_ < problem_.directions; ++direction_) {
            const Tape<T> tape(problem_, memory);
            const Cell<T> cell(problem_, direction_, tape, work_, pool);
            for (int64_t k = 0; isSru() && k < problem_.batch; ++k) {
                load(work_.cellMask[k], problem_.units, operands.forward.cellMask, k, 0, 1);
            }
            records ? record(cell, tape) : retrace(cell);
        }
    }

private:
    enum class Move { LoadValues, StartGradient, StoreGradient };

    bool isSru() const { return problem_.cell.kind == CellKind::Sru; }
    bool isEmpty(int64_t k) const { return lengths_[order_[k]] == 0; }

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
        firstRows_[0] = 0;
        for (int64_t step = 0, running = problem_.batch; step < stepCount_; ++step) {
            while (lengths_[order_[running - 1]] <= step) --running;
            firstRows_[step + 1] = firstRows_[step] + running;
        }
    }

    /// For some steps of a run.
    RowSpan rowsOf(IndexRange steps, IndexRange run) const {
        const int64_t first = firstRows_[steps.first];
        return {first, first - firstRows_[run.first], firstRows_[steps.last] - first};
    }
    bool fitsRun(IndexRange steps) const { return rowsOf(steps, steps).count <= work_.x.rows; }

    /// Calls visit(row, step) for each row of a run, to move about `elements` elements.
    template <typename Visit>
    void forEachRow(IndexRange run, int64_t elements, const Visit& visit) const {
        const double nanoseconds = kNanosecondsPerMovedElement * static_cast<double>(problem_.batch * elements);
        pool_->parallelFor(run.size(), nanoseconds, [&](int64_t first, int64_t last, int) {
            for (int64_t step = run.first + first; step < run.first + last; ++step) {
                const RowSpan rows = rowsOf({step, step + 1}, run);
                for (int64_t k = 0; k < rows.count; ++k) visit(Row{rows.onTape + k, rows.inRun + k, k, 0}, step);
            }
        });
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

    void store(const T* state, const Array& array, int64_t k, int64_t step = 0) const {
        if (T* target = at(array, k, step)) std::copy_n(state, problem_.units, target);
    }

    void add(T* target, const Array& array, int64_t k, int64_t step) const {
        T* source = at(array, k, step);
        if (source == nullptr) return;
        if (array.layout.feature == 1) return addRows(Block<T>{source, 1, problem_.units}, target);
        for (int64_t u = 0; u < problem_.units; ++u) target[u] += source[u * array.layout.feature];
    }

    void applyInputMask(T* x, int64_t k) const {
        const T* mask = at(in_->forward.inputMask, k);
        for (int64_t f = 0; mask != nullptr && f < problem_.inputSize; ++f) x[f] *= mask[f];
    }

    void clear(const Block<T>& block) const {
        const double nanoseconds = kNanosecondsPerMovedElement * static_cast<double>(block.columns);
        pool_->parallelFor(block.rows, nanoseconds,
                           [&](int64_t first, int64_t last, int) { block.rowsFrom(first, last - first).clear(); });
    }

    void gatherX(IndexRange run) const {
        forEachRow(run, problem_.inputSize, [&](const Row& row, int64_t step) {
            load(work_.x[row.inRun], problem_.inputSize, in_->forward.x, row.sample, step);
            applyInputMask(work_.x[row.inRun], row.sample);
        });
    }

    void moveWeights(Move move) {
        work_.hasPeepholes = in_->peepholes.values != nullptr;
        moveWeight(move, in_->input, work_.input);
        moveWeight(move, in_->hidden, work_.hidden);
        moveWeight(move, in_->inputBias, work_.inputBias, isSru() ? 1 : 0);
        moveWeight(move, in_->hiddenBias, work_.hiddenBias);
        moveWeight(move, in_->peepholes, work_.peepholes);
    }

    void moveWeight(Move move, const Parameter& parameter, Learned<T>& learned, int64_t firstGate = 0) const {
        const recurrent::GateLayout& layout = parameter.layout;
        T* const data =
            static_cast<T*>(move == Move::LoadValues ? const_cast<void*>(parameter.values) : parameter.gradient);
        Block<T>& block = move == Move::LoadValues ? learned.values : learned.gradient;
        const bool staysInPlace = data != nullptr && isLaidOutLike(layout, block);
        if (staysInPlace) {
            block.data = data + layout.offset(direction_, 0, 0);
            block.stride = layout.depth > 1 ? layout.depthStride : block.columns;
        }
        if (move == Move::StartGradient) return clear(block);
        const bool outwards = move == Move::StoreGradient;
        if (!outwards && (data == nullptr || firstGate > 0)) block.clear();
        if (data == nullptr || staysInPlace) return;
        const engine::Strides theirs{layout.depthStride, layout.unitStride};
        const engine::Strides ours{block.stride, 1};
        const StridedCopy copy(sizeof(T), {layout.depth, layout.units}, outwards ? ours : theirs,
                               outwards ? theirs : ours);
        for (int64_t gate = 0; gate < layout.gates; ++gate) {
            T* const their = data + layout.offset(direction_, gate, 0);
            T* const our = block.data + (firstGate + gate) * layout.units;
            copy.run(outwards ? our : their, outwards ? their : our, *pool_);
        }
    }

    void loadWeights(bool transposed) {
        moveWeights(Move::LoadValues);
        const auto set = [&](Factor<T>& factor, const Block<T>& block) {
            factor.set(transposed ? block.matrix().transposed() : block.matrix(), *pool_);
        };
        set(work_.byInput, work_.input.values);
        if (problem_.hasRecurrentProduct()) set(work_.byHidden, work_.hidden.values);
        if (!problem_.hasPeepholeMatrices) return;
        set(work_.byEarlyPeepholes, work_.peepholes.values.columnsFrom(0, 2 * problem_.units));
        set(work_.byLatePeephole, work_.peepholes.values.columnsFrom(2 * problem_.units, problem_.units));
    }

    /// A sample without steps has states of zeros, and passes on no gradient.
    void loadStates(const Array& h, const Array& c) const {
        for (int64_t k = 0; k < problem_.batch; ++k) {
            load(work_.stateH[k], problem_.units, isEmpty(k) ? Array{} : h, k);
            load(work_.stateC[k], problem_.units, isEmpty(k) ? Array{} : c, k);
        }
    }

    void storeStates(const Array& h, const Array& c) const {
        for (int64_t k = 0; k < problem_.batch; ++k) {
            store(work_.stateH[k], h, k);
            store(work_.stateC[k], c, k);
        }
    }

    void record(const Cell<T>& cell, const Tape<T>& tape) {
        const recurrent::Operands& forward = in_->forward;
        const bool hasNewC = in_->savedC.data != nullptr;
        const bool hasGates = in_->savedGateInputs.data != nullptr;
        if (!hasGates) loadWeights(false);
        loadStates(forward.initialH, forward.initialC);
        for (IndexRange run; run.last < stepCount_; run.first = run.last) {
            while (run.last < stepCount_ && fitsRun({run.first, run.last + 1})) ++run.last;
            if (!hasGates) multiplyX(run, tape);
            for (int64_t step = run.first; step < run.last; ++step) {
                const RowSpan rows = rowsOf({step, step + 1}, run);
                work_.forEachRow(rows, *pool_, [&](const Row& row) {
                    std::copy_n(work_.stateH[row.sample], tape.h.columns, tape.h[row.onTape]);
                    std::copy_n(work_.stateC[row.sample], tape.c.columns, tape.c[row.onTape]);
                    if (hasNewC) load(tape.newC[row.onTape], problem_.units, in_->savedC, row.sample, step);
                    if (hasGates) load(tape.z[row.onTape], tape.z.columns, in_->savedGateInputs, row.sample, step);
                });
                if (!hasGates) cell.advance(rows, hasNewC);
                work_.forEachRow(rows, *pool_, [&](const Row& row) {
                    store(work_.stateH[row.sample], forward.everyH, row.sample, step);
                    store(work_.stateC[row.sample], forward.everyC, row.sample, step);
                });
            }
        }
        storeStates(forward.finalH, forward.finalC);
    }

    void multiplyX(IndexRange run, const Tape<T>& tape) const {
        const RowSpan rows = rowsOf(run, run);
        gatherX(run);
        work_.byInput.multiply(work_.x.rowsFrom(0, rows.count).matrix(), tape.z.rowsFrom(rows.onTape, rows.count),
                               *pool_, work_.inputBias.values[0]);
    }

    /// A sample joins at its own last step, with the gradients of its final states.
    void retrace(const Cell<T>& cell) {
        loadWeights(true);
        moveWeights(Move::StartGradient);
        loadStates(in_->dFinalH, in_->dFinalC);
        for (IndexRange run{stepCount_, stepCount_}; run.first > 0; run.last = run.first) {
            while (run.first > 0 && fitsRun({run.first - 1, run.last})) --run.first;
            gatherX(run);
            if (isSru()) clear(work_.dx);
            for (int64_t step = run.last; step-- > run.first;) {
                const RowSpan rows = rowsOf({step, step + 1}, run);
                work_.forEachRow(rows, *pool_, [&](const Row& row) {
                    add(work_.stateH[row.sample], in_->dEveryH, row.sample, step);
                    add(work_.stateC[row.sample], in_->dEveryC, row.sample, step);
                });
                cell.retreat(rows);
            }
            if (in_->dX.data != nullptr) storeDx(run);
            sumUp(cell, rowsOf(run, run));
        }
        storeStates(in_->dInitialH, in_->dInitialC);
        moveWeights(Move::StoreGradient);
    }

    void storeDx(IndexRange run) const {
        const int64_t count = rowsOf(run, run).count;
        const Matrix<T> dz = work_.dz.rowsFrom(0, count).matrix();
        // The SRU's highway has begun dx.
        isSru() ? work_.byInput.accumulate(dz, work_.dx, *pool_) : work_.byInput.multiply(dz, work_.dx, *pool_);
        forEachRow(run, problem_.inputSize, [&](const Row& row, int64_t step) {
            T* dx = work_.dx[row.inRun];
            applyInputMask(dx, row.sample);
            T* target = at(in_->dX, row.sample, step);
            const int64_t stride = in_->dX.layout.feature;
            if (direction_ == 0 && stride == 1) return void(std::copy_n(dx, problem_.inputSize, target));
            for (int64_t f = 0; f < problem_.inputSize; ++f) {
                target[f * stride] = dx[f] + (direction_ > 0 ? target[f * stride] : 0);
            }
        });
    }

    void sumUp(const Cell<T>& cell, RowSpan run) {
        const Block<T> dz = work_.dz.rowsFrom(0, run.count);
        addRows(dz, work_.inputBias.gradient[0], *pool_);
        work_.byGradients.set(dz.matrix(), *pool_);
        work_.addOuterProducts(work_.x.rowsFrom(0, run.count), work_.input.gradient, *pool_);
        cell.sumUp(run);
    }

    const Problem& problem_;
    Workspace<T> work_;
    int64_t* lengths_;
    /// The samples by falling length.
    int64_t* order_;
    /// Where each step begins on the tape, and where the last ends.
    int64_t* firstRows_;
    int64_t stepCount_ = 0;
    int64_t direction_ = 0;
    const RecurrentOperands* in_ = nullptr;
    engine::ThreadPool* pool_ = nullptr;
};

void runLoop(bool records, const Problem& problem, const RecurrentOperands& operands, void* tape, void* buffer,
             engine::ThreadPool& pool) {
    Scratch scratch(buffer);
    engine::visitFloat(problem.type,
                       [&]<typename T>(T) { Loop<T>(problem, scratch).run(records, operands, tape, pool); });
}

}  // namespace

size_t tapeBytes(const Problem& problem) {
    Scratch scratch;
    for (int64_t direction = 0; direction < problem.directions; ++direction) {
        engine::visitFloat(problem.type, [&]<typename T>(T) { const Tape<T> measured(problem, scratch); });
    }
    return scratch.bytes();
}

size_t recurrentScratchBytes(const Problem& problem) {
    Scratch scratch;
    engine::visitFloat(problem.type, [&]<typename T>(T) { const Loop<T> measured(problem, scratch); });
    return scratch.bytes();
}

void recordTape(const Problem& problem, const RecurrentOperands& operands, void* tape, void* buffer,
                engine::ThreadPool& pool) {
    runLoop(true, problem, operands, tape, buffer, pool);
}

void retraceTape(const Problem& problem, const RecurrentOperands& operands, const void* tape, void* buffer,
                 engine::ThreadPool& pool) {
    runLoop(false, problem, operands, const_cast<void*>(tape), buffer, pool);
}

}  // namespace gyre::kernels::gradient
