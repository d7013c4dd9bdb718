// A pair needs evidence. In order of strength that is: a recurrent layer or a cache that leads from the input to the
// output, their names, and the output's being computed from the input where no other output has that shape to spare.

#include "runtime/stream/analysis/pairing.hpp"

#include "runtime/stream/analysis/state_names.hpp"
#include "runtime/stream/analysis/wiring.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace gyre::engine {
namespace {

std::string_view axisName(const Port& port, size_t axis) {
    return axis < port.axisNames.size() ? port.axisNames[axis] : std::string_view();
}

/// Shapes the states that were given no first value.
class StateShaper {
public:
    StateShaper(TraceSubject& subject, const StreamRoles& roles)
        : subject_(subject), ports_(subject.model.graph.inputs) {
        for (size_t k = 0; k < ports_.size(); ++k) {
            const Shape& shape = subject.inputs[k].spec.shape;
            for (size_t axis = 0; axis < shape.size(); ++axis) {
                if (!axisName(ports_[k], axis).empty()) named_.emplace(axisName(ports_[k], axis), shape[axis]);
                const bool isFree = !ports_[k].shape || (*ports_[k].shape)[axis] < 0;
                if (isFree && std::ranges::count(roles.frames, k) > 0) fallbacks_.push_back(shape[axis]);
            }
        }
        for (const size_t k : roles.states) {
            if (!subject.inputs[k].spec.present() && declaredSpec(ports_[k], 0).present()) open_.push_back(k);
        }
    }

    /// Whether nothing says what size a state has along an axis.
    bool isGuessed(size_t input, size_t axis) const {
        return std::ranges::count(open_, input) > 0 && (*ports_[input].shape)[axis] < 0 &&
               !named_.contains(axisName(ports_[input], axis));
    }

    ModelFacts shapeAndWalk() {
        // A mask that spans a cache and the frames fits only an empty cache, whose steps come after its batch.
        for (const bool emptiesLast : {false, true}) {
            for (const int64_t fallback : fallbacks_) {
                const bool isGuess = shapeWith(fallback, emptiesLast);
                ModelFacts facts = subject_.walk();
                if (!isGuess || facts.failure.empty()) return facts;
            }
        }
        shapeWith(1, false);
        return subject_.walk();
    }

private:
    /// Gives each guessed axis the fallback, or with `emptiesLast` 0 to each state's last one. Says whether there are
    /// any.
    bool shapeWith(int64_t fallback, bool emptiesLast) {
        bool isGuess = false;
        for (const size_t k : open_) {
            Shape shape = *ports_[k].shape;
            int64_t guess = emptiesLast ? 0 : fallback;
            for (size_t axis = shape.size(); axis-- > 0;) {
                if (shape[axis] >= 0) continue;
                isGuess = isGuess || isGuessed(k, axis);
                shape[axis] = isGuessed(k, axis) ? std::exchange(guess, fallback)
                                                 : named_.find(axisName(ports_[k], axis))->second;
            }
            // A single number may choose a branch, as a sample rate does. Like any state it starts as 0.
            subject_.inputs[k] = {{ports_[k].type, shape},
                                  shape.total() == 1 ? makeWeight({ports_[k].type, shape}) : nullptr};
        }
        return isGuess;
    }

    TraceSubject& subject_;
    const std::vector<Port>& ports_;
    std::map<std::string, int64_t, std::less<>> named_;
    std::vector<int64_t> fallbacks_ = {1};
    std::vector<size_t> open_;
};

/// `state` counts StreamRoles::states.
class PairFinder {
public:
    PairFinder(const TraceSubject& subject, const StreamRoles& roles, const StateShaper& shaper, Pairing& pairing)
        : subject_(subject),
          graph_(subject.model.graph),
          roles_(roles),
          shaper_(shaper),
          pairing_(pairing),
          isNew_(findDependents(pairing.facts, subject.inputValues(roles.frames))),
          isTaken_(graph_.outputs.size()) {
        for (const size_t input : roles.states) {
            wiring_.push_back(wiringFrom(subject.model, pairing.facts, subject.inputValue(input), isNew_));
        }
    }

    void find() {
        pairing_.sources.assign(roles_.states.size(), kNoPosition);
        pairing_.reasons.resize(roles_.states.size());
        pairUnique("it is the initial and the final state of a recurrent layer", [&](size_t state, size_t output) {
            return wiring_[state][output].kind == Wiring::Kind::Copied && wiring_[state][output].isRecurrent;
        });
        pairUnique("the output is a copy of it with new values", [&](size_t state, size_t output) {
            return isCache(state, output) && !isOverruledByName(state, output);
        });
        pairUnique("their names match",
                   [&](size_t state, size_t output) { return isNamedAs(state, output) && !isEcho(state, output); });
        pairUnique("the output is computed from it, and has no rival",
                   [&](size_t state, size_t output) { return isNearest(state, output); });
        const auto lone = std::ranges::find(pairing_.sources, kNoPosition);
        if (lone != pairing_.sources.end())
            pairing_.obstacle = explain(static_cast<size_t>(lone - pairing_.sources.begin()));
    }

private:
    using Test = FunctionRef<bool(size_t state, size_t output)>;

    const TensorSpec& specOf(size_t state) const { return subject_.inputs[roles_.states[state]].spec; }
    bool isOpen(size_t state) const { return pairing_.sources[state] == kNoPosition; }

    /// Whether the output could be the state's next value. With `mayGrow` a size that was guessed may differ.
    bool fits(size_t state, size_t output, bool mayGrow) const {
        const TensorSpec& spec = specOf(state);
        const TensorSpec& result = pairing_.facts.spec(graph_.outputs[output].value);
        if (!spec.present() || !result.present()) return spec.present() && fitsPort(spec, graph_.outputs[output]);
        if (spec.type != result.type || spec.rank() != result.rank()) return false;
        for (size_t axis = 0; axis < spec.rank(); ++axis) {
            if (spec.shape[axis] != result.shape[axis] && !(mayGrow && shaper_.isGuessed(roles_.states[state], axis)))
                return false;
        }
        return true;
    }

    /// Pairs each state with the only output that passes the test for it, unless another state has only that one too.
    void pairUnique(std::string_view reason, Test test) {
        for (bool hasPaired = true; hasPaired;) {
            std::vector<std::vector<size_t>> claimants(isTaken_.size());
            for (size_t state = 0; state < wiring_.size(); ++state) {
                std::vector<size_t> partners;
                for (size_t output = 0; output < isTaken_.size() && isOpen(state); ++output) {
                    if (!isTaken_[output] && fits(state, output, true) && test(state, output))
                        partners.push_back(output);
                }
                if (partners.size() == 1) claimants[partners[0]].push_back(state);
            }
            hasPaired = false;
            for (size_t output = 0; output < claimants.size(); ++output) {
                if (claimants[output].size() != 1) continue;
                pairing_.sources[claimants[output][0]] = output;
                pairing_.reasons[claimants[output][0]] = reason;
                isTaken_[output] = hasPaired = true;
            }
        }
    }

    bool isCache(size_t state, size_t output) const {
        return wiring_[state][output].kind == Wiring::Kind::Copied && isNew_[graph_.outputs[output].value];
    }
    /// The output only hands the input back, which makes the input a constant.
    bool isEcho(size_t state, size_t output) const {
        const Wiring& wiring = wiring_[state][output];
        return wiring.kind == Wiring::Kind::Copied && !wiring.isRecurrent && !isNew_[graph_.outputs[output].value] &&
               wiring.nodes <= 1;
    }
    bool isNamedAs(size_t state, size_t output) const {
        return namesMatch(subject_.inputName(roles_.states[state]), subject_.outputName(output));
    }

    /// A result may be a delayed copy of the state. An output with the state's name that is no other state's cache
    /// then has the better claim.
    bool isOverruledByName(size_t state, size_t output) const {
        for (size_t other = 0; other < isTaken_.size(); ++other) {
            if (other == output || isTaken_[other] || !fits(state, other, true) || !isNamedAs(state, other)) continue;
            bool isAnothers = false;
            for (size_t rival = 0; rival < wiring_.size(); ++rival)
                isAnothers = isAnothers || (rival != state && isCache(rival, other));
            if (!isAnothers) return true;
        }
        return false;
    }

    /// Whether the output has an axis that follows a frame's where the state doesn't, so that they agree by chance.
    bool followsFrame(size_t state, size_t output) const {
        const Port& port = graph_.outputs[output];
        for (size_t axis = 0; axis < port.axisNames.size(); ++axis) {
            const std::string_view name = axisName(port, axis);
            if (name.empty() || name == axisName(graph_.inputs[roles_.states[state]], axis)) continue;
            for (const size_t frame : roles_.frames) {
                if (std::ranges::count(graph_.inputs[frame].axisNames, name) > 0) return true;
            }
        }
        return false;
    }

    std::vector<size_t> openStatesLike(size_t state) const {
        std::vector<size_t> states;
        for (size_t other = 0; other < wiring_.size(); ++other) {
            if (isOpen(other) && specOf(other).type == specOf(state).type && specOf(other).shape == specOf(state).shape)
                states.push_back(other);
        }
        return states;
    }

    std::vector<size_t> openOutputsLike(size_t state) const {
        std::vector<size_t> outputs;
        for (size_t output = 0; output < isTaken_.size(); ++output) {
            if (!isTaken_[output] && fits(state, output, false) && !followsFrame(state, output))
                outputs.push_back(output);
        }
        return outputs;
    }

    /// Whether every open output of this shape is needed as state, and each of the two is the other's nearest.
    bool isNearest(size_t state, size_t output) const {
        const Wiring& wiring = wiring_[state][output];
        if (wiring.kind == Wiring::Kind::None || isEcho(state, output)) return false;
        const std::vector<size_t> states = openStatesLike(state);
        const std::vector<size_t> outputs = openOutputsLike(state);
        const bool leavesResult =
            std::ranges::count(isTaken_, false) > std::ranges::count(pairing_.sources, kNoPosition) ||
            std::cmp_greater(std::ranges::count(isTaken_, false), outputs.size());
        if (states.size() != outputs.size() || std::ranges::count(outputs, output) == 0 || !leavesResult) return false;
        return std::ranges::all_of(
                   outputs,
                   [&](size_t other) { return other == output || wiring.isCloserThan(wiring_[state][other]); }) &&
               std::ranges::all_of(
                   states, [&](size_t other) { return other == state || wiring.isCloserThan(wiring_[other][output]); });
    }

    std::string explain(size_t state) const {
        const std::string& name = subject_.inputName(roles_.states[state]);
        if (!specOf(state).present()) return fmt::format("the model doesn't declare the shape of '{}'", name);
        std::string outputs;
        for (size_t output = 0; output < isTaken_.size(); ++output) {
            if (isTaken_[output] || !fits(state, output, true)) continue;
            outputs += fmt::format("{}'{}'", outputs.empty() ? "" : ", ", subject_.outputName(output));
        }
        if (outputs.empty())
            return fmt::format("the input '{}' has no value, and no output that is left is {}", name, specOf(state));
        return fmt::format(
            "the input '{}' has no value, and neither the graph nor the names show which output of the type {} renews "
            "it, if any does: {}",
            name, specOf(state), outputs);
    }

    const TraceSubject& subject_;
    const Graph& graph_;
    const StreamRoles& roles_;
    const StateShaper& shaper_;
    Pairing& pairing_;
    std::vector<bool> isNew_;
    /// By state, and then by output.
    std::vector<std::vector<Wiring>> wiring_;
    std::vector<bool> isTaken_;
};

/// A cache whose output is longer along an axis of unknown size starts empty there. Says whether any is such a one.
bool emptyGrowingStates(TraceSubject& subject, const StreamRoles& roles, const StateShaper& shaper,
                        const Pairing& pairing) {
    bool found = false;
    for (size_t state = 0; state < roles.states.size(); ++state) {
        if (pairing.sources[state] == kNoPosition) continue;
        const TensorSpec& next = pairing.facts.spec(subject.model.graph.outputs[pairing.sources[state]].value);
        ValueFacts& input = subject.inputs[roles.states[state]];
        Shape shape = input.spec.shape;
        for (size_t axis = 0; axis < std::min(shape.size(), next.rank()); ++axis) {
            if (next.shape[axis] != shape[axis] && shaper.isGuessed(roles.states[state], axis)) shape[axis] = 0;
        }
        if (shape == input.spec.shape) continue;
        input = {{input.spec.type, shape}};
        found = true;
    }
    return found;
}

}  // namespace

bool fitsPort(const TensorSpec& spec, const Port& port) {
    const auto fits = [](int64_t size, int64_t declared) { return declared < 0 || size == declared; };
    return (port.type == DataType::Undefined || spec.type == port.type) &&
           (!port.shape || std::ranges::equal(spec.shape, *port.shape, fits));
}

Pairing pairStates(TraceSubject& subject, const StreamRoles& roles) {
    StateShaper shaper(subject, roles);
    Pairing pairing{
        roles.sources, std::vector<std::string>(roles.sources.size(), "the pair is named"), {}, shaper.shapeAndWalk()};
    if (roles.sources.empty()) PairFinder(subject, roles, shaper, pairing).find();
    if (emptyGrowingStates(subject, roles, shaper, pairing)) pairing.facts = subject.walk();
    return pairing;
}

}  // namespace gyre::engine
