#include "runtime/stream/analysis/wiring.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using Kind = Wiring::Kind;

class WiringFinder {
public:
    WiringFinder(const ModelFacts& facts, const std::vector<bool>& isNew)
        : facts_(facts), isNew_(isNew), wiring_(facts.values.size()) {}

    const std::vector<Wiring>& from(ValueId input) {
        wiring_[input] = {Kind::Copied};
        spread();
        if (addCachedValues()) spread();
        return wiring_;
    }

private:
    void reach(ValueId value, Wiring from, Kind most, bool isRecurrent = false) {
        const Wiring path{std::min(from.kind, most), from.isRecurrent || isRecurrent, from.nodes + 1};
        if (value != kNoValue && path.kind != Kind::None && path.isCloserThan(wiring_[value])) wiring_[value] = path;
    }

    void spread() {
        for (const NodeFacts& entry : facts_.nodes) {
            const Node& node = *entry.node;
            if (entry.axes.as<Measuring>() != nullptr) continue;
            const bool choosesBranch = !node.subgraphs.empty() && node.subgraphs[0].inputs.empty();
            for (const Graph& branch : choosesBranch ? std::span(node.subgraphs) : std::span<const Graph>()) {
                for (size_t k = 0; k < node.outputs.size(); ++k)
                    reach(node.outputs[k], wiring_[branch.outputs[k].value], Kind::Copied);
            }
            for (size_t k = 0; k < node.inputs.size() && !choosesBranch; ++k) {
                if (node.inputs[k] != kNoValue && entry.axes.reads(k)) pass(entry, k, wiring_[node.inputs[k]]);
            }
        }
    }

    void pass(const NodeFacts& entry, size_t input, Wiring from) {
        const Node& node = *entry.node;
        if (from.kind == Kind::None) return;
        if (entry.recurrence) return passState(entry, input, from);
        for (const ValueId output : node.outputs) {
            if (output != kNoValue) reach(output, from, kindOfStep(entry, input, output));
        }
    }

    void passState(const NodeFacts& entry, size_t input, const Wiring& from) {
        const Recurrence& recurrence = *entry.recurrence;
        const auto state = std::ranges::find(recurrence.states, input, &Recurrence::State::initialInput);
        if (state == recurrence.states.end()) return;
        const auto outputAt = [&](size_t k) {
            return k < entry.node->outputs.size() ? entry.node->outputs[k] : kNoValue;
        };
        reach(outputAt(state->finalOutput), from, Kind::Copied, true);
        // The last step of the sequence may stand for the first state, as it does for h.
        if (state == recurrence.states.begin() && !recurrence.outputs.empty()) {
            reach(outputAt(recurrence.outputs[0].position), from, Kind::Updated);
        }
    }

    Kind kindOfStep(const NodeFacts& entry, size_t input, ValueId output) const {
        const AxisMap& axes = entry.axes;
        for (const auto& [past, present] : axes.caches) {
            if (past == input && present < entry.node->outputs.size() && entry.node->outputs[present] == output)
                return Kind::Copied;
        }
        const TensorSpec& source = facts_.spec(entry.node->inputs[input]);
        const bool isElementwise = input < axes.inputs.size() && axes.kind.index() == 0 && axes.windows.empty() &&
                                   std::ranges::all_of(axes.inputs[input], [&](int64_t label) {
                                       return axes.outputAxis(0, label) != kNoPosition;
                                   });
        if (isElementwise && facts_.spec(output).total() > source.total()) return Kind::None;
        if (axes.moves(input) || axes.arithmetic == Arithmetic::Convert) return Kind::Copied;
        return isElementwise ? Kind::Updated : Kind::Mixed;
    }

    /// New values that are joined to the input are what a cache holds, so a copy of them is wired to the input too.
    bool addCachedValues() {
        std::vector<bool> isCached(wiring_.size());
        bool found = false;
        for (auto entry = facts_.nodes.rbegin(); entry != facts_.nodes.rend(); ++entry) {
            const Node& node = *entry->node;
            const auto isCopy = [&](ValueId value) {
                return value != kNoValue && wiring_[value].kind == Kind::Copied && !isCached[value] && !isNew_[value];
            };
            const bool joins = entry->axes.as<Joining>() != nullptr && std::ranges::any_of(node.inputs, isCopy);
            const bool rearranges =
                node.outputs.size() == 1 && isCached[node.outputs[0]] && entry->axes.movedInputs == 1;
            for (const ValueId value : std::span(node.inputs).first(joins ? node.inputs.size() : rearranges ? 1 : 0)) {
                if (!isNew_[value] || wiring_[value].kind == Kind::Copied) continue;
                wiring_[value] = {Kind::Copied, false, 1};
                isCached[value] = found = true;
            }
        }
        return found;
    }

    const ModelFacts& facts_;
    const std::vector<bool>& isNew_;
    std::vector<Wiring> wiring_;
};

}  // namespace

std::vector<Wiring> wiringFrom(const Model& model, const ModelFacts& facts, ValueId input,
                               const std::vector<bool>& isNew) {
    WiringFinder finder(facts, isNew);
    const std::vector<Wiring>& all = finder.from(input);
    std::vector<Wiring> outputs;
    for (const Port& output : model.graph.outputs) outputs.push_back(all[output.value]);
    return outputs;
}

}  // namespace gyre::engine
