// The recurrent engine: directions, lengths, layouts, states and threads, for every cell.
//
// A scan sorts its samples by length, so those still running are always the first rows. It multiplies the inputs of
// many steps by W at once, and then takes those steps: a product with R, and the cell. Odd steps walk R backwards, so
// that they begin with what is still in the cache.
//
// Looking ahead. With few samples a step takes as long as reading R, and this halves the reading.
// The units are cut into stages, which even steps take upwards and odd steps downwards. By the time a stage runs, the
// stages before it have their new h already. So one read of the weights from their units serves two products: with the
// old h for this step, and with the new h for the next. The next step, going the other way, then lacks only the weights
// from the other side. Each step thus reads one triangle of R, and the blocks on its diagonal.

#include "kernels/recurrent/engine.hpp"

#include "core/cancellation.hpp"
#include "core/types.hpp"
#include "kernels/recurrent/workspace.hpp"

#include <algorithm>
#include <type_traits>

namespace gyre::kernels::recurrent {
namespace {

using engine::ceilDiv;
using engine::ThreadPool;

struct Call {
    const Problem& problem;
    const Schedule& schedule;
    const Weights& weights;
    const Operands& operands;
    /// The calling thread's, since scans may run on workers.
    const engine::CancelScope* cancelScope = engine::CancelScope::current();
};

/// One group of samples through one direction.
template <typename T>
class Scan {
public:
    Scan(const Call& call, int64_t direction, int64_t group, BumpAllocator memory, ThreadPool& pool)
        : problem_(call.problem),
          schedule_(call.schedule),
          weights_(call.weights),
          operands_(call.operands),
          cancelScope_(call.cancelScope),
          pool_(pool),
          direction_(direction),
          blocks_{0, blocksOf(problem_.units)},
          cell_(findCell<T>(problem_.cell.kind, problem_.cell.activations[direction])),
          work_(problem_, schedule_, memory) {
        listSamples(group);
    }

    void run() {
        loadStates();
        listStepRows();
        if (problem_.ranges != Ranges::None) findInputRanges();
        for (Step step = firstStep(); step.rows > 0;) {
            engine::CancelScope::check(cancelScope_);
            const int64_t end = multiplyInputs(step);
            step.firstInput = 0;
            if (!problem_.hasRecurrentProduct()) {
                inSlices(blocks_, schedule_.stepSlices, [this, step, end](IndexRange blocks) {
                    for (Step own = step; own.index < end; own = after(own)) finish(own, Pass::Only, blocks);
                });
            }
            for (; step.index < end; step = after(step)) {
                if (problem_.hasRecurrentProduct()) schedule_.stageBlocks != 0 ? takeLookingAhead(step) : take(step);
            }
        }
        storeFinalStates();
    }

private:
    using Row = ProductRow<T>;

    struct Step {
        int64_t parity() const { return index & 1; }

        /// Counted from each sample's own beginning in this direction.
        int64_t index;
        /// The samples that are longer than `index`.
        int64_t rows;
        /// Where its rows begin in inputRows and fromInput.
        int64_t firstInput;
    };

    Step after(const Step& step) const {
        Step next{step.index + 1, step.rows, step.firstInput + step.rows};
        while (next.rows > 0 && work_.samples[next.rows - 1].length <= next.index) --next.rows;
        return next;
    }
    Step firstStep() const { return after({-1, sampleCount_, 0}); }

    int64_t firstTime(const Sample& sample) const { return problem_.alignsRight ? problem_.steps - sample.length : 0; }
    int64_t timeOf(const Sample& sample, int64_t step) const {
        return firstTime(sample) + (direction_ == 1 || problem_.reverses ? sample.length - 1 - step : step);
    }
    int64_t offsetOf(const Array& array, const Sample& sample, int64_t time) const {
        return time * array.layout.step + sample.index * array.layout.sample + direction_ * array.layout.direction;
    }
    T* at(const Array& array, const Sample& sample, int64_t time = 0) const {
        return static_cast<T*>(array.data) + offsetOf(array, sample, time);
    }
    IndexRange unitsOf(IndexRange blocks) const {
        return {std::min(blocks.first * kBlockUnits, problem_.units),
                std::min(blocks.last * kBlockUnits, problem_.units)};
    }
    const T* vectorOf(const std::array<GateStrips, 2>& packed) const {
        return static_cast<const T*>(packed[direction_].data);
    }
    bool walksBackwards(const Step& step) const { return (step.parity() == 1) != operands_.startsBackwards; }
    bool addsToOutputs() const { return problem_.sumsDirections && direction_ == 1; }

    /// Equal calls give each thread the same blocks, so its weights stay in its cache. While the pool's other threads
    /// have no core, this one takes every slice, and then their order should follow the walk's too.
    template <typename Work>
    void inSlices(IndexRange blocks, int64_t slices, const Work& work, bool backwards = false) const {
        if (slices == 1) return work(blocks);
        int64_t takenOver = 0;
        pool_.run(slices,
                  [blocks, slices, work, reverses = backwards && worksAlone_, &takenOver](int64_t task, int worker) {
                      if (worker == 0 && task != 0) ++takenOver;
                      const int64_t slice = reverses ? slices - 1 - task : task;
                      const IndexRange own{blocks.first + blocks.size() * slice / slices,
                                           blocks.first + blocks.size() * (slice + 1) / slices};
                      if (own.size() > 0) work(own);
                  });
        // Written only on a change, since the other threads read this object's cache lines.
        if (worksAlone_ != (takenOver == slices - 1)) worksAlone_ = !worksAlone_;
    }

    void listSamples(int64_t group) {
        const int64_t groups = schedule_.groups;
        if (operands_.lengths == nullptr) {
            const int64_t size = groups == 1 ? problem_.batch : ceilDiv(problem_.batch, groups);
            for (int64_t index = group * size; index < std::min((group + 1) * size, problem_.batch); ++index) {
                work_.samples[sampleCount_++] = {index, problem_.steps};
            }
            return;
        }
        // Dealt in turn, since a batch is often sorted already and each group should get its share of long samples.
        for (int64_t index = group; index < problem_.batch; index += groups) {
            const int64_t length = operands_.lengthType == DataType::Int32
                                       ? static_cast<const int32_t*>(operands_.lengths)[index]
                                       : static_cast<const int64_t*>(operands_.lengths)[index];
            int64_t place = sampleCount_++;
            for (; place > 0 && work_.samples[place - 1].length < length; --place) {
                work_.samples[place] = work_.samples[place - 1];
            }
            work_.samples[place] = {index, length};
        }
    }

    void loadStates() {
        const auto load = [&](const Array& initial, T* states) {
            std::fill_n(states, sampleCount_ * work_.stateStride, T{0});
            for (int64_t row = 0; initial.data != nullptr && row < sampleCount_; ++row) {
                std::copy_n(at(initial, work_.samples[row]), problem_.units, states + row * work_.stateStride);
            }
        };
        load(operands_.initialH, work_.h[0]);
        if (problem_.hasCellState()) load(operands_.initialC, work_.c[0]);
        startsFromZero_ =
            std::all_of(work_.h[0], work_.h[0] + sampleCount_ * work_.stateStride, [](T h) { return h == 0; });
    }

    void listStepRows() {
        const T* bias = vectorOf(weights_.recurrentBias.early);
        for (int64_t row = 0; row < sampleCount_; ++row) {
            if (operands_.cellMask.data != nullptr) work_.masks[row] = at(operands_.cellMask, work_.samples[row]);
            const int64_t state = row * work_.stateStride;
            const int64_t sum = row * work_.sumStride;
            for (int now = 0; now < 2 && problem_.hasRecurrentProduct(); ++now) {
                const int next = 1 - now;
                T* sums = work_.fromH[now] + sum;
                work_.hRows[now][row] = {work_.h[now] + state, bias, sums, rangeOf(work_.hRanges, row)};
                if (problem_.hasPeepholeMatrices)
                    work_.cRows[now][row] = {work_.c[now] + state, nullptr, work_.fromC + sum};
                if (problem_.takesTwoPasses()) {
                    work_.newCRows[now][row] = {work_.c[next] + state, vectorOf(weights_.recurrentBias.late),
                                                work_.fromNewC + sum};
                }
                if (schedule_.stageBlocks != 0) {
                    work_.pairedRows[now][2 * row] = work_.begunRows[now][row] = {work_.h[now] + state, sums, sums};
                    work_.pairedRows[now][2 * row + 1] = {work_.h[next] + state, bias, work_.fromH[next] + sum};
                }
            }
        }
    }

    ByteRange* rangeOf(ByteRange* ranges, int64_t row) const {
        return problem_.ranges == Ranges::OfSample ? ranges + row : ranges;
    }

    static void include(ByteRange* range, const T* values, int64_t count) {
        if constexpr (std::is_same_v<T, float>) range->include(values, count);
    }

    /// The range of a batch also covers its samples' padding, as far as the longest goes.
    void findInputRanges() const {
        std::fill_n(work_.inputRanges, sampleCount_, ByteRange{});
        for (int64_t row = 0; row < sampleCount_; ++row) {
            const int64_t length = work_.samples[problem_.ranges == Ranges::OfSample ? row : 0].length;
            for (int64_t time = 0; time < length; ++time) {
                include(rangeOf(work_.inputRanges, row), at(operands_.x, work_.samples[row], time), problem_.inputSize);
            }
        }
    }

    /// The range of a batch also covers the samples that ended with the step before.
    void findRangesOfH(const Step& step) const {
        std::fill_n(work_.hRanges, step.rows, ByteRange{});
        for (int64_t row = 0; row < sampleCount_ && work_.samples[row].length >= step.index; ++row) {
            include(rangeOf(work_.hRanges, row), work_.h[step.parity()] + row * work_.stateStride, problem_.units);
        }
    }

    /// A sample's x at one time, as consecutive elements of type T: in X itself, or else in this row of `gathered`.
    const T* inputOf(const Sample& sample, int64_t time, int64_t row) const {
        if (!problem_.gathersInput) return at(operands_.x, sample, time);
        T* target = work_.gathered + row * work_.gatheredStride;
        const int64_t stride = operands_.x.layout.feature;
        if (operands_.inputType == problem_.type) {
            const T* source = at(operands_.x, sample, time);
            for (int64_t k = 0; k < problem_.inputSize; ++k) target[k] = source[k * stride];
        } else {
            const auto size = static_cast<int64_t>(sizeOf(operands_.inputType));
            const char* source =
                static_cast<const char*>(operands_.x.data) + offsetOf(operands_.x, sample, time) * size;
            const int64_t atOnce = stride == 1 ? problem_.inputSize : 1;
            for (int64_t k = 0; k < problem_.inputSize; k += atOnce) {
                engine::convertElements(source + k * stride * size, operands_.inputType, target + k, problem_.type,
                                        atOnce);
            }
        }
        if (operands_.inputMask.data != nullptr) {
            const T* mask = at(operands_.inputMask, sample);
            for (int64_t k = 0; k < problem_.inputSize; ++k) target[k] *= mask[k];
        }
        return target;
    }

    /// Fills fromInput for as many steps as fit, from this one on. Returns the index of the first that didn't.
    int64_t multiplyInputs(Step step) const {
        const T* bias = problem_.cell.kind == CellKind::Sru ? nullptr : vectorOf(weights_.inputBias.early);
        step.firstInput = 0;
        for (; step.rows > 0 && step.firstInput + step.rows <= schedule_.inputRows; step = after(step)) {
            for (int64_t row = 0; row < step.rows; ++row) {
                const Sample& sample = work_.samples[row];
                const int64_t input = step.firstInput + row;
                work_.inputRows[input] = {inputOf(sample, timeOf(sample, step.index), input), bias,
                                          work_.fromInput + input * work_.sumStride, rangeOf(work_.inputRanges, row)};
            }
        }
        inSlices(blocks_, schedule_.inputSlices, [this, rows = step.firstInput](IndexRange blocks) {
            multiplyRows(weights_.input.early, work_.inputRows, rows, blocks, {0, problem_.inputSize});
        });
        return step.index;
    }

    void multiplyRows(const std::array<GateStrips, 2>& weights, const Row* rows, int64_t count, IndexRange blocks,
                      IndexRange depth, bool backwards = false) const {
        const GateStrips& own = weights[direction_];
        const IndexRange strips{blocks.first * own.gates, blocks.last * own.gates};
        multiply(StripProduct<T>{own, {rows, static_cast<size_t>(count)}, strips, depth, backwards});
    }

    void multiplyWholeH(const Step& step, IndexRange blocks) const {
        const IndexRange depth{0, step.index == 0 && startsFromZero_ ? 0 : problem_.units};
        multiplyRows(weights_.recurrent.early, work_.hRows[step.parity()], step.rows, blocks, depth,
                     walksBackwards(step));
    }

    void take(const Step& step) const {
        if (problem_.ranges != Ranges::None) findRangesOfH(step);
        const auto firstPass = [this, step](IndexRange blocks) {
            multiplyWholeH(step, blocks);
            if (problem_.hasPeepholeMatrices) {
                multiplyRows(weights_.peepholes.early, work_.cRows[step.parity()], step.rows, blocks,
                             {0, problem_.units});
            }
            finish(step, problem_.takesTwoPasses() ? Pass::First : Pass::Only, blocks);
        };
        const auto secondPass = [this, step](IndexRange blocks) {
            const PackedGates& weights = problem_.hasPeepholeMatrices ? weights_.peepholes : weights_.recurrent;
            multiplyRows(weights.late, work_.newCRows[step.parity()], step.rows, blocks, {0, problem_.units},
                         walksBackwards(step));
            finish(step, Pass::Second, blocks);
        };
        inSlices(blocks_, schedule_.stepSlices, firstPass, walksBackwards(step));
        if (problem_.takesTwoPasses()) inSlices(blocks_, schedule_.stepSlices, secondPass, walksBackwards(step));
    }

    void takeLookingAhead(const Step& step) const {
        const int64_t size = schedule_.stageBlocks;
        const int64_t stages = ceilDiv(blocks_.last, size);
        const bool downwards = step.parity() == 1;
        for (int64_t done = 0; done < stages; ++done) {
            const int64_t first = (downwards ? stages - 1 - done : done) * size;
            const IndexRange stage{first, std::min(first + size, blocks_.last)};
            const IndexRange earlier =
                unitsOf(downwards ? IndexRange{stage.last, blocks_.last} : IndexRange{0, stage.first});
            inSlices(stage, schedule_.stepSlices, [this, step, own = unitsOf(stage), earlier](IndexRange blocks) {
                const std::array<GateStrips, 2>& weights = weights_.recurrent.early;
                if (step.index == 0) {
                    multiplyWholeH(step, blocks);
                    multiplyRows(weights, work_.hRows[1], step.rows, blocks, earlier);
                } else {
                    multiplyRows(weights, work_.begunRows[step.parity()], step.rows, blocks, own);
                    multiplyRows(weights, work_.pairedRows[step.parity()], 2 * step.rows, blocks, earlier);
                }
                finish(step, Pass::Only, blocks);
            });
        }
    }

    /// Runs the cell on the sums of these blocks, and writes their outputs.
    void finish(const Step& step, Pass pass, IndexRange blocks) const {
        const int64_t now = step.parity();
        const IndexRange units = unitsOf(blocks);
        cell_({.options = problem_.cell,
               .activations = problem_.cell.activations[direction_],
               .pass = pass,
               .rows = step.rows,
               .units = units,
               .sumStride = work_.sumStride,
               .fromInput = work_.fromInput + step.firstInput * work_.sumStride,
               .fromH = work_.fromH[now],
               .fromC = work_.fromC,
               .fromNewC = work_.fromNewC,
               .stateStride = work_.stateStride,
               .h = work_.h[now],
               .c = work_.c[now],
               .newH = work_.h[1 - now],
               .newC = work_.c[1 - now],
               .peepholes = vectorOf(weights_.peepholes.early),
               .bias = vectorOf(weights_.inputBias.early),
               .inputGates = problem_.gates,
               .inputs = work_.inputRows + step.firstInput,
               .highwayOffset = direction_ * problem_.units,
               .masks = operands_.cellMask.data != nullptr ? work_.masks : nullptr});
        if (pass == Pass::First) return;
        if (operands_.everyH.data != nullptr) storeStep(step, work_.h[1 - now], units, operands_.everyH);
        if (operands_.everyC.data != nullptr) storeStep(step, work_.c[1 - now], units, operands_.everyC);
    }

    void storeStep(const Step& step, const T* states, IndexRange units, const Array& sequence) const {
        for (int64_t row = 0; row < step.rows; ++row) {
            const Sample& sample = work_.samples[row];
            const T* source = states + row * work_.stateStride + units.first;
            T* target = at(sequence, sample, timeOf(sample, step.index)) + units.first;
            if (addsToOutputs()) {
                for (int64_t unit = 0; unit < units.size(); ++unit) target[unit] += source[unit];
            } else {
                std::copy_n(source, units.size(), target);
            }
            // A long sequence has left the cache, and a store that misses holds up those of the next step.
            if (step.index + 1 == sample.length) continue;
            const T* next = at(sequence, sample, timeOf(sample, step.index + 1)) + units.first;
            for (int64_t unit = 0; unit < units.size(); unit += kBlockUnits) __builtin_prefetch(next + unit, 1);
        }
    }

    void storeFinalStates() const {
        const auto store = [&](T* const* states, const Array& final, const Array& sequence) {
            for (int64_t row = 0; row < sampleCount_; ++row) {
                const Sample& sample = work_.samples[row];
                if (final.data != nullptr && sample.length == 0) {
                    std::fill_n(at(final, sample), problem_.units, T{0});
                } else if (final.data != nullptr) {
                    std::copy_n(states[sample.length & 1] + row * work_.stateStride, problem_.units, at(final, sample));
                }
                if (sequence.data == nullptr || addsToOutputs()) continue;
                const int64_t firstPadded = problem_.alignsRight ? 0 : sample.length;
                for (int64_t padded = 0; padded < problem_.steps - sample.length; ++padded) {
                    std::fill_n(at(sequence, sample, firstPadded + padded), problem_.units, T{0});
                }
            }
        };
        store(work_.h, operands_.finalH, operands_.everyH);
        store(work_.c, operands_.finalC, operands_.everyC);
    }

    const Problem& problem_;
    const Schedule& schedule_;
    const Weights& weights_;
    const Operands& operands_;
    const engine::CancelScope* cancelScope_;
    ThreadPool& pool_;
    int64_t direction_;
    IndexRange blocks_;
    CellFunction<T> cell_;
    Workspace<T> work_;
    int64_t sampleCount_ = 0;
    bool startsFromZero_ = false;
    mutable bool worksAlone_ = false;
};

/// Directions that are summed write to the same places, so one task takes both.
int64_t directionsPerTask(const Problem& problem) { return problem.sumsDirections ? 2 : 1; }

int64_t taskCount(const Problem& problem, const Schedule& schedule) {
    return schedule.groups * (problem.sumsDirections ? 1 : problem.directions);
}

template <typename T>
void runScans(const Call& call, void* scratch, ThreadPool& pool) {
    const int64_t groups = call.schedule.groups;
    const int64_t tasks = taskCount(call.problem, call.schedule);
    const auto runTask = [&](int64_t task, void* memory, ThreadPool& helpers) {
        const int64_t first = task < groups ? 0 : 1;
        for (int64_t direction = first; direction < first + directionsPerTask(call.problem); ++direction) {
            Scan<T>(call, direction, task - first * groups, BumpAllocator(memory), helpers).run();
        }
    };
    if (!call.schedule.scansInParallel) {
        for (int64_t task = 0; task < tasks; ++task) runTask(task, scratch, pool);
        return;
    }
    const size_t bytes = workspaceBytes<T>(call.problem, call.schedule);
    pool.run(tasks, [&](int64_t task, int worker) {
        const auto workspace = static_cast<size_t>(tasks <= pool.threads() ? task : worker);
        runTask(task, static_cast<char*>(scratch) + workspace * bytes, ThreadPool::serial());
    });
}

}  // namespace

size_t scratchBytes(const Problem& problem, const Schedule& schedule, int threads) {
    const int64_t workspaces = schedule.scansInParallel ? std::min<int64_t>(threads, taskCount(problem, schedule)) : 1;
    const size_t bytes =
        (problem.type == DataType::Float64 ? workspaceBytes<double> : workspaceBytes<float>)(problem, schedule);
    return static_cast<size_t>(engine::checkedMultiply(workspaces, static_cast<int64_t>(bytes)));
}

void run(const Problem& problem, const Schedule& schedule, const Weights& weights, const Operands& operands,
         void* scratch, ThreadPool& pool) {
    const Call call{problem, schedule, weights, operands};
    problem.type == DataType::Float64 ? runScans<double>(call, scratch, pool) : runScans<float>(call, scratch, pool);
}

}  // namespace gyre::kernels::recurrent
