// In a Loop that runs once for each position of an axis, x[i] becomes a scanned input and y[i] = ... a scanned output.
// The values that never change are read from outside, and the counters and conditions go unless the body uses them.

#include "graph/passes/loops/loops.hpp"

#include <algorithm>
#include <functional>
#include <unordered_set>

namespace gyre::engine {
namespace {

class ScanBuilder {
public:
    ScanBuilder(Rewriter& rewriter, SymbolicFacts& facts, const Node& loop, const Symbol& count)
        : rewriter_(rewriter), facts_(facts), loop_(loop), count_(count), body_(loop.subgraphs[0]) {}

    bool build() {
        refreshCaptures(body_);
        sortCarriedValues();
        hoistInvariantNodes();
        findScannedInputs();
        dropUnused();
        const auto hasCount = [&](const ScannedInput& input) { return lengthOf(input) == count_; };
        const auto clock = std::ranges::find_if(inputs_, hasCount);
        if (clock == inputs_.end() || needed_.contains(loop_.subgraphs[0].inputs[1].value)) return false;

        for (Node& node : hoisted_) rewriter_.insert(std::move(node));
        for (ScannedInput& input : inputs_) {
            if (!hasCount(input)) input.whole = cutToLength(input, *clock);
        }
        insertScan();
        for (const auto& [output, initial] : unchanged_) rewriter_.define(output, {"Identity", {initial}});
        return true;
    }

private:
    struct State {
        ValueId initial;
        Port input;
        Port output;
        ValueId final;
    };
    struct ScannedInput {
        ValueId whole;
        int64_t axis;
        ValueId step;
    };
    struct ScannedOutput {
        Port step;
        ValueId whole;
    };

    /// kNoValue if nothing reads that output of the Loop.
    ValueId result(size_t position) const {
        const bool isRead = position < loop_.outputs.size() && rewriter_.isRead(loop_.outputs[position]);
        return isRead ? loop_.outputs[position] : kNoValue;
    }

    Symbol lengthOf(const ScannedInput& input) const { return (*facts_.sizes(input.whole))[input.axis]; }
    ValueId list(const std::vector<int64_t>& values) {
        return rewriter_.addConstant(Tensor({std::ssize(values)}, values));
    }

    /// The rank of a tensor whose one element is the number of the iteration, plus `offset`.
    std::optional<size_t> rankOfIndex(ValueId value, int64_t offset = 0) {
        const std::optional<Symbols> index = facts_.symbols(value);
        if (!index || index->elements != std::vector{Symbol::iteration(offset)}) return std::nullopt;
        return index->rank;
    }

    void sortCarriedValues() {
        const Graph& source = loop_.subgraphs[0];
        const size_t carriedCount = source.inputs.size() - kFirstCarriedInput;
        Renaming renaming;
        for (size_t k = 0; k < carriedCount; ++k) {
            const State state{loop_.inputs[kFirstCarriedInput + k], source.inputs[kFirstCarriedInput + k],
                              source.outputs[kFirstCarriedOutput + k], result(k)};
            if (isInvariant(source, k)) {
                renaming[state.input.value] = state.initial;
                if (state.final != kNoValue) unchanged_.emplace_back(state.final, state.initial);
            } else if (takeBuffer(state)) {
                renaming[state.input.value] = state.initial;
            } else {
                states_.push_back(state);
            }
        }
        for (size_t k = carriedCount; kFirstCarriedOutput + k < source.outputs.size(); ++k) {
            if (result(k) != kNoValue) outputs_.push_back({source.outputs[kFirstCarriedOutput + k], result(k)});
        }

        const Port& iteration = source.inputs[0];
        const Shape shape = filledShape(iteration.shape.value_or(Shape()).size(), 1);
        const ValueId next = rewriter_.addValue();
        const ValueId one = rewriter_.addConstant(Tensor(Shape(), std::vector<int64_t>{1}));
        body_.nodes.push_back(rewriter_.makeNode({"Add", {iteration.value, one}}, {next}));
        states_.push_back({rewriter_.addConstant(Tensor(DataType::Int64, shape)), iteration, {next}, kNoValue});

        body_.outputs.clear();
        for (const State& state : states_) body_.outputs.push_back(state.output);
        for (const ScannedOutput& output : outputs_) body_.outputs.push_back(output.step);
        renameReads(body_, renaming);
        refreshCaptures(body_);
        auto port = body_.outputs.begin();
        for (State& state : states_) state.output = *port++;
        for (ScannedOutput& output : outputs_) output.step = *port++;
    }

    /// Takes a carried tensor of which each iteration writes its own row, and which has no other rows. Until that
    /// write, its shape and that row are those of the initial tensor.
    bool takeBuffer(const State& state) {
        const std::vector<Symbol>* sizes = facts_.sizes(state.initial);
        const auto writer = std::ranges::find_if(body_.nodes, [&](const Node& node) {
            return node.is("ScatterND") && node.inputs[0] == state.input.value && node.outputs[0] == state.output.value;
        });
        if (sizes == nullptr || sizes->empty() || sizes->front() != count_ || writer == body_.nodes.end()) return false;
        const auto* reduction = findAttribute<std::string>(writer->attributes, "reduction");
        const size_t indexRank = rankOfIndex(writer->inputs[1]).value_or(0);
        if ((reduction != nullptr && *reduction != "none") || indexRank < 1 || indexRank > 2) return false;

        const auto readsOtherRows = [&](const Node& node) {
            const bool isHarmless =
                &node == &*writer || node.is("Shape") ||
                (node.is("Gather") && attributeOr(node, "axis", 0) == 0 && rankOfIndex(node.inputs[1]));
            return std::ranges::count(node.inputs, state.input.value) > (isHarmless ? 1 : 0) ||
                   std::ranges::count(node.captures, state.input.value) > 0;
        };
        if (std::ranges::any_of(body_.nodes, readsOtherRows) || !rewriter_.hasOneReader(state.output.value) ||
            std::ranges::count(body_.outputs, state.input.value, &Port::value) > 0) {
            return false;
        }
        const ValueId row = rewriter_.addValue();
        const ValueId update = writer->inputs[2];
        *writer = indexRank == 1 ? rewriter_.makeNode({"Identity", {update}}, {row})
                                 : rewriter_.makeNode({"Squeeze", {update, list({0})}}, {row});
        if (state.final != kNoValue) outputs_.push_back({{row}, state.final});
        return true;
    }

    /// Moves out views and sizes of outer values, so that the Scan sees the sequence only through its inputs. Other
    /// nodes stay, because they might fail in a run that takes no steps.
    void hoistInvariantNodes() {
        for (const Port& port : body_.inputs) inner_.insert(port.value);
        std::vector<Node> kept;
        for (Node& node : body_.nodes) {
            const auto isThis = [&](std::string_view type) { return node.is(type); };
            const bool isSafe =
                std::ranges::any_of(std::array{"Shape", "Slice", "Transpose", "Identity", "Cast", "Unsqueeze"},
                                    isThis) ||
                (node.outputs.size() == 1 && facts_.symbols(node.outputs[0]));
            const bool leaves =
                isSafe && node.subgraphs.empty() && !node.op->info.isRandom &&
                std::ranges::none_of(node.inputs, [&](ValueId value) { return inner_.contains(value); });
            if (!leaves) inner_.insert(node.outputs.begin(), node.outputs.end());
            inner_.erase(kNoValue);
            (leaves ? hoisted_ : kept).push_back(std::move(node));
        }
        body_.nodes = std::move(kept);
    }

    /// For x[i] and x[i : i + 1]: the axis, and the number of axes of size 1 that take its place.
    std::optional<std::pair<int64_t, size_t>> readOfOwnPosition(const Node& node) {
        if (node.is("Gather")) {
            if (const auto rank = rankOfIndex(node.inputs[1])) return std::pair(attributeOr(node, "axis", 0), *rank);
        } else if (node.is("Slice") && rankOfIndex(node.input(1)) == 1U && rankOfIndex(node.input(2), 1) == 1U) {
            const auto axes = facts_.integers(node, 3, "axes"), steps = facts_.integers(node, 4, "steps");
            if (axes && steps && (steps->empty() || steps->front() == 1))
                return std::pair(axes->empty() ? 0 : axes->front(), size_t{1});
        }
        return std::nullopt;
    }

    void findScannedInputs() {
        for (Node& node : body_.nodes) {
            const ValueId whole = node.input(0);
            const auto read = inner_.contains(whole) ? std::nullopt : readOfOwnPosition(node);
            const std::vector<Symbol>* sizes = facts_.sizes(whole);
            if (!read || sizes == nullptr) continue;
            const int64_t axis = read->first < 0 ? read->first + std::ssize(*sizes) : read->first;
            // Beyond the end a Gather fails, as the Scan would, but a Slice gives nothing.
            if (axis < 0 || axis >= std::ssize(*sizes) || (node.is("Slice") && (*sizes)[axis] != count_)) continue;
            auto input = std::ranges::find_if(
                inputs_, [&](const ScannedInput& known) { return known.whole == whole && known.axis == axis; });
            if (input == inputs_.end()) input = inputs_.insert(input, {whole, axis, rewriter_.addValue()});
            std::vector<int64_t> added;
            while (added.size() < read->second) added.push_back(axis + std::ssize(added));
            node = added.empty() ? rewriter_.makeNode({"Identity", {input->step}}, node.outputs)
                                 : rewriter_.makeNode({"Unsqueeze", {input->step, list(added)}}, node.outputs);
        }
    }

    /// Keeps the states, inputs and nodes that the Loop's results depend on.
    void dropUnused() {
        const auto isNeeded = [&](ValueId value) { return value != kNoValue && needed_.contains(value); };
        const auto isLive = [&](const Node& node) { return std::ranges::any_of(node.outputs, isNeeded); };
        const auto isKept = [&](const State& state) { return state.final != kNoValue || isNeeded(state.input.value); };
        for (const ScannedOutput& output : outputs_) needed_.insert(output.step.value);
        for (size_t before = kNoPosition; before != needed_.size();) {
            before = needed_.size();
            for (const State& state : states_) {
                if (isKept(state)) needed_.insert(state.output.value);
            }
            for (auto node = body_.nodes.rbegin(); node != body_.nodes.rend(); ++node) {
                if (!isLive(*node)) continue;
                needed_.insert(node->inputs.begin(), node->inputs.end());
                needed_.insert(node->captures.begin(), node->captures.end());
            }
        }
        std::erase_if(body_.nodes, std::not_fn(isLive));
        std::erase_if(states_, std::not_fn(isKept));
        std::erase_if(inputs_, [&](const ScannedInput& input) { return !isNeeded(input.step); });
    }

    /// An input that may be longer than the Loop, such as a table of positions.
    ValueId cutToLength(const ScannedInput& input, const ScannedInput& clock) {
        const ValueId length =
            rewriter_.insert({"Shape", {clock.whole}, {{"start", clock.axis}, {"end", clock.axis + 1}}})[0];
        return rewriter_.insert({"Slice", {input.whole, list({0}), length, list({input.axis})}})[0];
    }

    void insertScan() {
        std::vector<ValueId> inputs, outputs;
        std::vector<int64_t> axes;
        body_.inputs.clear();
        body_.outputs.clear();
        for (const State& state : states_) {
            inputs.push_back(state.initial);
            outputs.push_back(state.final);
            body_.inputs.push_back(state.input);
            body_.outputs.push_back(state.output);
        }
        for (const ScannedInput& input : inputs_) {
            inputs.push_back(input.whole);
            axes.push_back(input.axis);
            body_.inputs.push_back({input.step});
        }
        for (const ScannedOutput& output : outputs_) {
            outputs.push_back(output.whole);
            body_.outputs.push_back(output.step);
        }
        const Attributes attributes = {{"body", SubgraphRef{0, body_.inputs.size(), body_.outputs.size()}},
                                       {"num_scan_inputs", std::ssize(inputs_)},
                                       {"scan_input_axes", axes}};
        Node scan = rewriter_.makeNode({"Scan", inputs, attributes}, outputs);
        scan.subgraphs.push_back(std::move(body_));
        rewriter_.insert(std::move(scan));
    }

    Rewriter& rewriter_;
    SymbolicFacts& facts_;
    const Node& loop_;
    const Symbol count_;
    Graph body_;
    std::vector<Node> hoisted_;
    /// The values that may differ from one iteration to the next.
    std::unordered_set<ValueId> inner_;
    std::unordered_set<ValueId> needed_;
    std::vector<State> states_;
    std::vector<ScannedInput> inputs_;
    std::vector<ScannedOutput> outputs_;
    /// Outputs of the Loop, each with the input that it equals.
    std::vector<std::pair<ValueId, ValueId>> unchanged_;
};

}  // namespace

bool rewriteAsScan(Rewriter& rewriter, SymbolicFacts& facts, const Node& loop, const Symbol& count) {
    return ScanBuilder(rewriter, facts, loop, count).build();
}

}  // namespace gyre::engine
