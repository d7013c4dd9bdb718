// A Scan becomes recurrent layers if each result that is read is the h of a cell at every step, or a cell's last state.
// A cell takes a scanned input, or the new h of another cell.

#include "graph/hidden_state.hpp"
#include "graph/passes/loops/cells.hpp"
#include "graph/passes/loops/loops.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// A sequence has the axes [steps, batch, width], in some order that keeps the last two as they are.
constexpr size_t kSequenceRank = 3;

class CellFuser {
public:
    CellFuser(Rewriter& rewriter, SymbolicFacts& facts, const Node& scan, Recurrence recurrence)
        : rewriter_(rewriter), facts_(facts), scan_(scan), recurrence_(std::move(recurrence)) {}

    bool fuse() {
        const Graph& body = scan_.subgraphs[0];
        std::vector<std::optional<int64_t>> widths;
        for (size_t k = 0; k < scan_.inputs.size(); ++k) {
            const std::optional<std::vector<Symbol>> sizes = sizesOfStep(k);
            widths.push_back(!sizes ? std::nullopt
                                    : std::optional(sizes->back().isConstant() ? sizes->back().offset : kUnknownWidth));
            // A state of one column may be broadcast to the cell's width.
            if (k < stateCount() && widths.back() == 1) widths.back() = kUnknownWidth;
        }
        StepAlgebra algebra(body, widths, facts_);
        findLevels(algebra);

        std::vector<const Level*> sources(scan_.outputs.size());
        for (size_t k = 0; k < sources.size(); ++k) {
            if (!rewriter_.isRead(scan_.outputs[k])) continue;
            const Sum* sum = algebra.sumOf(body.outputs[k].value);
            const auto gives = [&](const Level& level) {
                if (k < stateCount()) return std::ranges::count(level.cell.states, k) > 0;
                return sum != nullptr && algebra.asAtom(*sum) == level.output && stepAxis(recurrence_.outputs, k);
            };
            const auto source = std::ranges::find_if(levels_, gives);
            if (source == levels_.end()) return false;
            sources[k] = &*source;
        }
        if (levels_.empty()) return false;

        for (Level& level : levels_) insertLayer(level);
        for (size_t k = 0; k < sources.size(); ++k) {
            if (sources[k] != nullptr) k < stateCount() ? defineState(k, *sources[k]) : defineSequence(k, *sources[k]);
        }
        return true;
    }

private:
    /// One cell of a stack.
    struct Level {
        Cell cell;
        /// The cell's new h.
        AtomId output;
        /// These are set once its node is inserted. `sequence` is [steps, batch, units].
        Symbol steps{};
        std::optional<Symbol> batch{};
        ValueId sequence = kNoValue;
        /// For each of the cell's states, as [1, batch, units].
        std::vector<ValueId> initial{};
        std::vector<ValueId> final{};
    };

    size_t stateCount() const { return recurrence_.states.size(); }
    ValueId list(const std::vector<int64_t>& values) {
        return rewriter_.addConstant(Tensor({std::ssize(values)}, values));
    }
    ValueId add(NodeRecipe recipe) { return rewriter_.insert(std::move(recipe))[0]; }
    ValueId sizeOfAxis(ValueId value, int64_t axis) {
        return add({"Shape", {value}, {{"start", axis}, {"end", axis + 1}}});
    }

    std::optional<int64_t> stepAxis(const std::vector<Recurrence::Sequence>& sequences, size_t position) const {
        constexpr auto kRank = static_cast<int64_t>(kSequenceRank);
        const int64_t axis = sequences[position - stateCount()].stepAxis;
        return axis >= -kRank && axis < kRank ? std::optional((axis + kRank) % kRank) : std::nullopt;
    }

    /// [batch, width], if the body gets this input of the Scan as a matrix of float32.
    std::optional<std::vector<Symbol>> sizesOfStep(size_t position) const {
        if (facts_.type(scan_.inputs[position]) != DataType::Float32) return std::nullopt;
        std::vector<Symbol> sizes = *facts_.sizes(scan_.inputs[position]);
        if (position >= stateCount()) {
            const std::optional<int64_t> axis = stepAxis(recurrence_.inputs, position);
            if (!axis || sizes.size() != kSequenceRank) return std::nullopt;
            sizes.erase(sizes.begin() + *axis);
        }
        return sizes.size() == 2 ? std::optional(sizes) : std::nullopt;
    }

    /// Finds the cells whose inputs can be had as sequences, each after the one that it reads.
    void findLevels(StepAlgebra& algebra) {
        std::vector<const Sum*> updates;
        for (size_t k = 0; k < stateCount(); ++k) updates.push_back(algebra.sumOf(scan_.subgraphs[0].outputs[k].value));
        std::vector<Level> waiting;
        for (size_t k = 0; k < stateCount(); ++k) {
            if (std::optional<Cell> cell = findCell(algebra, updates, k))
                waiting.push_back({*std::move(cell), algebra.asAtom(*updates[k])});
        }
        const auto isReady = [&](const Level& level) {
            const AtomId input = level.cell.input;
            return (input >= stateCount() && input < scan_.inputs.size()) ||
                   std::ranges::count(levels_, input, &Level::output) > 0;
        };
        for (auto next = std::ranges::find_if(waiting, isReady); next != waiting.end();
             next = std::ranges::find_if(waiting, isReady)) {
            levels_.push_back(std::move(*next));
            waiting.erase(next);
        }
    }

    /// Gives X as [steps, batch, width], and notes its sizes.
    ValueId inputOf(Level& level) {
        const size_t position = level.cell.input;
        if (position >= scan_.inputs.size()) {
            const Level& below = *std::ranges::find(levels_, position, &Level::output);
            level.steps = below.steps;
            level.batch = below.batch;
            return below.sequence;
        }
        const ValueId input = scan_.inputs[position];
        const int64_t axis = *stepAxis(recurrence_.inputs, position);
        level.steps = (*facts_.sizes(input))[axis];
        level.batch = sizesOfStep(position)->front();
        if (axis == 0) return input;
        return add({"Transpose", {input}, {{"perm", std::vector<int64_t>{axis, 0, 3 - axis}}}});
    }

    /// The cell's arithmetic broadcasts X and the states against each other, and the layer doesn't.
    void insertLayer(Level& level) {
        const Cell& cell = level.cell;
        const auto joined = [&](ValueId batch, int64_t width) {
            return add({"Concat", {list({1}), batch, list({width})}, {{"axis", int64_t{0}}}});
        };
        ValueId x = inputOf(level);
        for (const size_t state : cell.states) {
            const Symbol batch = sizesOfStep(state)->front();
            if (batch == level.batch || batch == Symbol::constant(1)) continue;
            x = add({"Expand", {x, joined(sizeOfAxis(scan_.inputs[state], 0), 1)}});
            level.batch.reset();
        }
        std::vector<ValueId> inputs = {x};
        for (const Tensor& weight : cell.weights) inputs.push_back(rewriter_.addConstant(weight));
        inputs.push_back(kNoValue);
        // Saved streams know a layer by the name of its first output.
        std::vector<ValueId> outputs = {rewriter_.addValue(
            fmt::format("{}/cell{}", uniqueName(rewriter_.model(), scan_), &level - levels_.data()))};
        for (const size_t state : cell.states) {
            const std::vector<Symbol> sizes = *sizesOfStep(state);
            // Only c may have one column for all: h is multiplied by R.
            const bool widens = state != cell.states[0] && sizes[1] != Symbol::constant(cell.units);
            const bool fits = sizes[0] == level.batch && !widens;
            const ValueId initial = add({"Unsqueeze", {scan_.inputs[state], list({0})}});
            level.initial.push_back(
                fits ? initial : add({"Expand", {initial, joined(sizeOfAxis(x, 1), widens ? cell.units : 1)}}));
            level.final.push_back(rewriter_.addValue());
            inputs.push_back(level.initial.back());
            outputs.push_back(level.final.back());
        }
        rewriter_.insert(rewriter_.makeNode({cell.type, inputs, cell.attributes}, outputs));
        level.sequence = add({"Squeeze", {outputs[0], list({1})}});
    }

    void defineState(size_t position, const Level& level) {
        const auto k = static_cast<size_t>(std::ranges::find(level.cell.states, position) - level.cell.states.begin());
        ValueId state = level.final[k];
        // After no steps a Scan gives its initial state, and the layer gives zeros.
        if (!level.steps.isConstant() || level.steps.offset == 0) {
            const ValueId isEmpty = add({"Equal", {sizeOfAxis(level.sequence, 0), list({0})}});
            state = add({"Where", {isEmpty, level.initial[k], state}});
        }
        rewriter_.define(scan_.outputs[position], {"Squeeze", {state, list({0})}});
    }

    void defineSequence(size_t position, const Level& level) {
        std::vector<int64_t> order = {1, 2};
        order.insert(order.begin() + *stepAxis(recurrence_.outputs, position), 0);
        rewriter_.define(scan_.outputs[position], {"Transpose", {level.sequence}, {{"perm", order}}});
    }

    Rewriter& rewriter_;
    SymbolicFacts& facts_;
    const Node& scan_;
    const Recurrence recurrence_;
    std::vector<Level> levels_;
};

}  // namespace

bool fuseCells(Rewriter& rewriter, SymbolicFacts& facts, const Node& scan) {
    std::optional<Recurrence> recurrence = recurrenceOf(scan);
    return recurrence && recurrence->isForward && CellFuser(rewriter, facts, scan, *std::move(recurrence)).fuse();
}

}  // namespace gyre::engine
