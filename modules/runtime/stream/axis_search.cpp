#include "runtime/stream/axis_search.hpp"

#include "runtime/compiler.hpp"

#include <algorithm>
#include <set>

namespace gyre::engine {
namespace {

/// How many chunks or streams a proof joins. Any number would be sound. A prime that models don't use can't be mistaken
/// for a factor of some other size, which would fail a proof that holds.
constexpr int64_t kProbeParts = 251;
/// Between them, these get past a stride that hides a small growth, and a table of positions that a large one overruns.
constexpr int64_t kSurveyParts[] = {2, 16, kProbeParts};
constexpr size_t kMostChoices = 256;

/// The candidates for each input.
using AxisOptions = std::vector<std::vector<size_t>>;

/// The axes of some inputs, as the model declares them and as they are now.
class InputAxes {
public:
    InputAxes(const TraceSubject& subject, std::span<const size_t> inputs) : subject_(subject), inputs_(inputs) {}

    size_t count() const { return inputs_.size(); }
    const Shape& shape(size_t k) const { return subject_.inputs[inputs_[k]].spec.shape; }
    const std::string& name(size_t k) const { return subject_.model.values[port(k).value].name; }

    std::vector<size_t> freeAxes(size_t k) const {
        std::vector<size_t> axes;
        for (size_t axis = 0; axis < shape(k).size(); ++axis) {
            const std::optional<Shape>& declared = port(k).shape;
            if (!declared || (axis < declared->size() && (*declared)[axis] < 0)) axes.push_back(axis);
        }
        return axes;
    }

    /// The combinations in which axes of one name are chosen together; more than kMostChoices if there are too many.
    std::vector<AxisChoice> choices(const AxisOptions& options) const {
        std::vector<AxisChoice> found(1);
        for (size_t k = 0; k < count() && found.size() <= kMostChoices; ++k) {
            std::vector<AxisChoice> longer;
            for (const AxisChoice& start : found) {
                for (const size_t axis : options[k]) {
                    if (!fitsNames(start, axis)) continue;
                    longer.push_back(start);
                    longer.back().push_back(axis);
                }
            }
            found = std::move(longer);
        }
        return found;
    }

    /// The inputs with each chosen axis this many times as long.
    std::vector<Fact> stretched(const AxisChoice& choice, int64_t parts) const {
        std::vector<Fact> facts = subject_.inputs;
        for (size_t k = 0; k < count(); ++k) {
            if (choice[k] == kNoAxis) continue;
            Fact& fact = facts[inputs_[k]];
            Shape longer = fact.spec.shape;
            longer[choice[k]] = checkedMultiply(longer[choice[k]], parts);
            fact.spec = TensorSpec(fact.spec.type, longer);
        }
        return facts;
    }

    /// Follows the chosen axes, which are first stretched unless the model takes only their present size.
    Trace prove(const AxisChoice& choice, const TraceOptions& options) const {
        std::vector<Fact> facts = stretched(choice, options.isFixed ? 1 : options.parts);
        for (size_t k = 0; k < count(); ++k) {
            Fact& fact = facts[inputs_[k]];
            fact.dependence = Dependence::None;
            if (choice[k] == kNoAxis) continue;
            fact = {fact.spec, Dependence::Along, choice[k], fact.spec.shape[choice[k]] / options.parts};
        }
        return subject_.trace(facts, options);
    }

private:
    const Port& port(size_t k) const { return subject_.model.graph.inputs[inputs_[k]]; }

    /// Whether input `other` has no axis of the name that `axis` has in input `k`, or has chosen it.
    bool agrees(size_t k, size_t axis, size_t other, size_t otherAxis) const {
        if (axis >= port(k).axisNames.size() || port(k).axisNames[axis].empty()) return true;
        const std::vector<std::string>& names = port(other).axisNames;
        const auto same = std::ranges::find(names, port(k).axisNames[axis]);
        return same == names.end() || static_cast<size_t>(same - names.begin()) == otherAxis;
    }

    bool fitsNames(const AxisChoice& start, size_t axis) const {
        for (size_t k = 0; k < start.size(); ++k) {
            if (!agrees(k, start[k], start.size(), axis) || !agrees(start.size(), axis, k, start[k])) return false;
        }
        return true;
    }

    const TraceSubject& subject_;
    std::span<const size_t> inputs_;
};

/// Keeps the obstacle that the most likely candidate met: one that got the furthest.
class Blame {
public:
    void add(const std::string& obstacle, size_t progress) {
        if (obstacle.empty() || (!text_.empty() && progress <= progress_)) return;
        text_ = obstacle;
        progress_ = progress;
    }
    const std::string& text() const { return text_; }

private:
    std::string text_;
    size_t progress_ = 0;
};

[[noreturn]] void refuseStream(std::string_view obstacle) {
    failUnsupported("the model can't be streamed, as chunks wouldn't give what the whole sequence gives: {}", obstacle);
}

class TimeSearch {
public:
    TimeSearch(const TraceSubject& subject, std::span<const size_t> frames, const Carriers& carriers)
        : subject_(subject), frames_(subject, frames), carriers_(carriers) {}

    TimeAxis find(const TimeAxis& earlier) {
        if (!earlier.axes.empty() && fitsRanks(earlier.axes)) {
            const Trace trace = frames_.prove(earlier.axes, freeLength());
            if (trace.obstacle.empty() && carriedIn(trace) == earlier.carried) return earlier;
        }
        surveyAsGiven();
        if (visits_.empty()) return {};
        const std::vector<AxisChoice> drivers = findDrivers();
        if (!drivers.empty()) return proveFreeLength(drivers);
        for (const AxisChoice& choice : flexible_) {
            if (!carriers_.areNamed) refuseVanishingAxis(choice);
        }
        const auto longer = std::ranges::find_if(visits_, [](const RecurrentVisit& visit) { return visit.steps != 1; });
        return longer == visits_.end() ? singleSteps() : proveFixedLength(*longer);
    }

private:
    TraceOptions freeLength() const { return {.parts = kProbeParts, .carriers = carriers_.nodes}; }
    size_t positionOf(const Node* node) const { return static_cast<size_t>(node - subject_.model.graph.nodes.data()); }
    bool isCarrier(const Node* node) const { return std::ranges::find(carriers_.nodes, node) != carriers_.nodes.end(); }

    bool fitsRanks(const AxisChoice& choice) const {
        for (size_t k = 0; k < choice.size(); ++k) {
            if (choice[k] != kNoAxis && choice[k] >= frames_.shape(k).size()) return false;
        }
        return true;
    }

    std::vector<AxisChoice> choices(const AxisOptions& options) const {
        std::vector<AxisChoice> found = frames_.choices(options);
        if (found.size() > kMostChoices) refuseStream("the frames have too many axes that could be time: name them");
        std::erase(found, AxisChoice(frames_.count(), kNoAxis));
        return found;
    }

    std::vector<size_t> carriedIn(const Trace& trace) const {
        std::vector<size_t> carried;
        for (const RecurrentVisit& visit : trace.recurrent) {
            if (visit.runsAlongAxis && isCarrier(visit.node)) carried.push_back(positionOf(visit.node));
        }
        return carried;
    }

    void surveyAsGiven() {
        const Trace trace = subject_.trace(subject_.inputs);
        if (!trace.obstacle.empty()) fail(Fault::Input, trace.obstacle);
        for (const Node* node : carriers_.nodes) {
            const auto visit = std::ranges::find(trace.recurrent, node, &RecurrentVisit::node);
            if (visit != trace.recurrent.end()) {
                if (visit->steps == 0) failInput("{} would get no steps from these frames", describe(*node));
                visits_.push_back(*visit);
            } else if (carriers_.areNamed) {
                failInput("{} has no state to carry: its input doesn't come from the frames", describe(*node));
            }
        }
    }

    /// The choices of free axes whose length changes the steps of a carrier.
    std::vector<AxisChoice> findDrivers() {
        AxisOptions options;
        for (size_t k = 0; k < frames_.count(); ++k) options.emplace_back(frames_.freeAxes(k)).push_back(kNoAxis);
        std::vector<AxisChoice> drivers;
        for (const AxisChoice& choice : choices(options)) {
            bool drives = false;
            for (const int64_t parts : kSurveyParts) {
                const Trace trace = subject_.trace(frames_.stretched(choice, parts));
                if (trace.obstacle.empty()) flexible_.insert(choice);
                for (const RecurrentVisit& visit : trace.recurrent) {
                    const auto before = std::ranges::find(visits_, visit.node, &RecurrentVisit::node);
                    if (before == visits_.end() || before->steps == visit.steps) continue;
                    driven_.insert(positionOf(visit.node));
                    drives = true;
                }
            }
            if (drives) drivers.push_back(choice);
        }
        return drivers;
    }

    /// Why a trace without an obstacle still won't do, or "".
    std::string leftOut(const std::vector<size_t>& carried) const {
        for (const RecurrentVisit& visit : visits_) {
            const size_t position = positionOf(visit.node);
            if (std::ranges::binary_search(carried, position)) continue;
            if (!carriers_.areNamed && !driven_.contains(position)) continue;
            return fmt::format("{} steps along another axis than time; name only the layers that should carry state",
                               describe(*visit.node));
        }
        return {};
    }

    TimeAxis proveFreeLength(const std::vector<AxisChoice>& drivers) const {
        Blame blame;
        for (const AxisChoice& choice : drivers) {
            size_t timeless = 0;
            while (timeless < choice.size() && (choice[timeless] != kNoAxis || frames_.freeAxes(timeless).empty())) {
                ++timeless;
            }
            if (timeless < choice.size()) {
                blame.add(fmt::format("the frame '{}' has no axis of time", frames_.name(timeless)), 0);
                continue;
            }
            const Trace trace = frames_.prove(choice, freeLength());
            const std::string obstacle = trace.obstacle.empty() ? leftOut(carriedIn(trace)) : trace.obstacle;
            if (obstacle.empty()) return {choice, carriedIn(trace)};
            blame.add(obstacle, 1 + trace.nodesPassed);
        }
        refuseStream(blame.text());
    }

    /// A free axis that ends before a recurrent layer may be an image's side, but may as well be time that is pooled.
    void refuseVanishingAxis(const AxisChoice& choice) const {
        const Trace trace = frames_.prove(choice, freeLength());
        for (const RecurrentVisit& carrier : visits_) {
            const auto visit = std::ranges::find(trace.recurrent, carrier.node, &RecurrentVisit::node);
            if (visit == trace.recurrent.end() ? trace.obstacle.empty() : visit->meetsAxis) continue;
            const std::string cause =
                visit == trace.recurrent.end() ? trace.obstacle : describe(*carrier.node) + " sees only the last step";
            refuseStream(cause + "; if each frame is one step, name the layers that should carry state");
        }
    }

    /// The model can't take a longer sequence, so there is nothing for it to differ from.
    TimeAxis singleSteps() const {
        TimeAxis found;
        for (const RecurrentVisit& visit : visits_) {
            if (!visit.obstacle.empty()) refuseStream(fmt::format("{} {}", describe(*visit.node), visit.obstacle));
            found.carried.push_back(positionOf(visit.node));
        }
        return found;
    }

    TimeAxis proveFixedLength(const RecurrentVisit& model) const {
        if (model.steps < 0) refuseStream(fmt::format("{} {}", describe(*model.node), model.obstacle));
        AxisOptions options(frames_.count());
        for (size_t k = 0; k < frames_.count(); ++k) {
            const Shape& shape = frames_.shape(k);
            for (size_t axis = 0; axis < shape.size(); ++axis) {
                const bool holdsSteps = shape[axis] > 0 && shape[axis] % model.steps == 0;
                const auto stretches = [&](const AxisChoice& choice) { return choice[k] == axis; };
                if (holdsSteps && std::ranges::none_of(flexible_, stretches)) options[k].push_back(axis);
            }
            if (std::ranges::count(shape, model.steps) == 0) options[k].push_back(kNoAxis);
        }
        Blame blame;
        for (const AxisChoice& choice : choices(options)) {
            const Trace trace = frames_.prove(choice, {model.steps, true, carriers_.nodes});
            const auto crosses = [&](const RecurrentVisit& visit) {
                return visit.meetsAxis && !visit.runsAlongAxis && isCarrier(visit.node);
            };
            if (std::ranges::any_of(trace.recurrent, crosses)) continue;
            const std::vector<size_t> carried = carriedIn(trace);
            if (trace.obstacle.empty() && !carried.empty() && leftOut(carried).empty()) return {.carried = carried};
            blame.add(trace.obstacle, trace.nodesPassed);
        }
        if (!blame.text().empty()) refuseStream(blame.text());
        refuseStream(fmt::format("no one axis of the frames leads to the steps of {} and of the other recurrent layers",
                                 describe(*model.node)));
    }

    const TraceSubject& subject_;
    InputAxes frames_;
    const Carriers& carriers_;
    /// The carriers that the frames reach, at the frames' present shapes.
    std::vector<RecurrentVisit> visits_;
    /// The positions of those whose steps change with a free axis.
    std::set<size_t> driven_;
    /// The choices of free axes at which the model really takes other sizes.
    std::set<AxisChoice> flexible_;
};

Interleaving interleavingOf(const Fact& fact) {
    return {fact.axis, totalOf(fact.spec.shape, 0, fact.axis + 1) / (kProbeParts * fact.inner)};
}

}  // namespace

Trace TraceSubject::trace(std::span<const Fact> facts, const TraceOptions& options) const {
    return traceAxis(model, facts, options, [&](const Node& node, std::span<const WeightPtr> known) {
        return evaluateNode(node, known, registry, 0);
    });
}

TimeAxis findTimeAxis(const TraceSubject& subject, std::span<const size_t> frames, const Carriers& carriers,
                      const TimeAxis& earlier) {
    for (const size_t frame : frames) {
        if (subject.inputs[frame].spec.total() > 0) continue;
        failInput("the frame '{}' is empty", subject.model.values[subject.model.graph.inputs[frame].value].name);
    }
    return TimeSearch(subject, frames, carriers).find(earlier);
}

BatchLayout findBatchLayout(const TraceSubject& subject, std::span<const size_t> separate) {
    const InputAxes inputs(subject, separate);
    AxisOptions options;
    for (size_t k = 0; k < inputs.count(); ++k) {
        if (inputs.shape(k).total() == 0) return {fmt::format("the input '{}' is empty", inputs.name(k))};
        if (options.emplace_back(inputs.freeAxes(k)).empty()) {
            return {fmt::format("the input '{}' has a fixed shape", inputs.name(k))};
        }
    }
    const std::vector<AxisChoice> choices = inputs.choices(options);
    if (choices.size() > kMostChoices) return {"the inputs have too many unnamed axes that could be the batch"};

    Blame blame;
    for (const AxisChoice& choice : choices) {
        const Trace trace = inputs.prove(choice, {.parts = kProbeParts});
        const auto isAlong = [](const Fact& fact) { return fact.dependence == Dependence::Along; };
        if (!trace.obstacle.empty() || !std::ranges::all_of(trace.outputs, isAlong)) {
            blame.add(trace.obstacle.empty() ? "an output has no batch axis" : trace.obstacle, trace.nodesPassed);
            continue;
        }
        BatchLayout layout{.inputs = std::vector<Interleaving>(subject.inputs.size())};
        for (size_t k = 0; k < separate.size(); ++k) {
            layout.inputs[separate[k]] = {choice[k], totalOf(inputs.shape(k), 0, choice[k])};
        }
        for (const Fact& output : trace.outputs) layout.outputs.push_back(interleavingOf(output));
        return layout;
    }
    return {blame.text().empty() ? "the inputs have no free axis in common" : blame.text()};
}

}  // namespace gyre::engine
