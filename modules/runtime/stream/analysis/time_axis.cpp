#include "runtime/stream/analysis/time_axis.hpp"

#include "graph/trace/one_step.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

namespace gyre::engine {
namespace {

// A proof needs one length that the model takes, and then holds for all. The short ones fit tables of positions, and
// most are multiples of the usual strides. The long ones cover wide windows of sound, and framings such as 441.
constexpr int64_t kShortProbes[] = {240, 48, 12, 241};
constexpr int64_t kLongProbes[] = {46'080, 46'081, 2'822'400};

constexpr std::string_view kHowToCarry =
    "name the layers that should carry state with --carry (StreamOptions::carriedLayers)";

struct Candidate {
    bool holds() const { return proof.trace.obstacle.empty(); }
    bool has(std::initializer_list<Treatment> treatments) const {
        return std::ranges::any_of(proof.trace.nodes, [&](const NodeTrace& node) {
            return std::ranges::count(treatments, node.treatment) > 0;
        });
    }
    /// Whether a position depends on others.
    bool reachesAcross() const {
        return has({Treatment::Window, Treatment::Join, Treatment::Accumulate, Treatment::Attend, Treatment::First});
    }
    /// Whether the model treats every position alike and apart, as it would the samples of a batch.
    bool isLikeBatch() const {
        return holds() && !reachesAcross() && !has({Treatment::Recur, Treatment::Count, Treatment::Table});
    }

    TimeProof proof;
    /// The recurrent nodes whose number of steps changes with the axis.
    std::vector<const NodeFacts*> driven{};
};

const NodeFacts* findEntry(const ModelFacts& facts, const Node* node) {
    const auto found = std::ranges::find(facts.nodes, node, &NodeFacts::node);
    return found == facts.nodes.end() ? nullptr : &*found;
}

std::vector<AxisChoice> expectFew(std::vector<AxisChoice> choices) {
    if (choices.size() > InputAxes::kMostChoices)
        refuseStream("the frames have too many axes that could be time: name them");
    return choices;
}

/// Also counts it as a failure if a recurrent node gets no steps.
ModelFacts walkWithSteps(const TraceSubject& subject) {
    ModelFacts facts = subject.walk();
    for (const NodeFacts& entry : facts.nodes) {
        if (facts.failure.empty() && facts.stepsOf(entry) == 0)
            facts.failure = describe(*entry.node) + " would get no steps from these frames";
    }
    return facts;
}

class TimeSearch {
public:
    TimeSearch(TraceSubject subject, const StreamRoles& roles, int64_t likelyProbe)
        : subject_(std::move(subject)), roles_(roles), frames_(subject_, roles.frames), likelyProbe_(likelyProbe) {}

    /// Time is, in this order: a free axis that sets the steps of a recurrent layer; the only free axis that doesn't
    /// act like a batch; or an axis of fixed length that leads to the recurrent layers' steps.
    TimeProof find() {
        const std::vector<AxisChoice> choices = expectFew(timeCandidates(frames_, roles_));
        const std::optional<AxisChoice> lengthened = walkAsGiven(choices);
        findRecurrentNodes();
        for (const AxisChoice& choice : choices) {
            if (std::optional<Candidate> candidate = tryAxes(choice)) candidates_.push_back(*std::move(candidate));
        }
        const auto drives = [](const Candidate& candidate) { return !candidate.driven.empty(); };
        if (std::ranges::any_of(candidates_, drives)) return chooseAmongDrivers();

        std::vector<Candidate*> unusual;
        for (Candidate& candidate : candidates_) {
            if (!candidate.isLikeBatch() || isNamed()) unusual.push_back(&candidate);
        }
        const bool isSole = unusual.size() == 1 && unusual[0]->holds();
        if (isSole && (recurrent_.empty() || isNamed() || (unusual[0]->reachesAcross() && meetsAll(*unusual[0])))) {
            return std::move(unusual[0]->proof);
        }
        if (recurrent_.empty() && (clocks_.empty() || !unusual.empty())) refuseWithoutRecurrence(unusual);
        if (lengthened) fail(Fault::Input, givenFailure_);
        for (const Candidate& candidate : candidates_) {
            if (roles_.carriedNames.empty()) refuseVanishingAxis(candidate);
        }
        return proveFixedLength();
    }

private:
    bool isNamed() const {
        return std::ranges::any_of(roles_.timeAxes, [](const auto& axis) { return axis.has_value(); });
    }
    bool mayCarry(const NodeFacts& entry) const {
        return roles_.carriedNames.empty() || std::ranges::binary_search(roles_.carriedNames, entry.node->name);
    }

    std::vector<int64_t> probesFor(const AxisChoice& choice) const {
        const int64_t length = frames_.commonLength(choice);
        std::vector<int64_t> probes = {likelyProbe_};
        probes.insert(probes.end(), std::begin(kShortProbes), std::end(kShortProbes));
        probes.insert(probes.end(), std::begin(kLongProbes), std::end(kLongProbes));
        probes.push_back(2 * length);
        std::erase(probes, 0);
        std::erase(probes, length);
        return probes;
    }

    std::optional<TraceSubject> resized(const AxisChoice& choice, int64_t length) const {
        try {
            return frames_.resized(choice, frames_.commonLength(choice), length);
        } catch (...) {
            caughtFault();  // too many elements for a tensor
            return std::nullopt;
        }
    }

    /// A chunk may be too short for the model to run on by itself. The subject is then lengthened, along the axes that
    /// this returns.
    std::optional<AxisChoice> walkAsGiven(const std::vector<AxisChoice>& choices) {
        given_ = walkWithSteps(subject_);
        givenFailure_ = given_.failure;
        if (givenFailure_.empty()) return std::nullopt;
        for (const AxisChoice& choice : choices) {
            for (const int64_t probe : probesFor(choice)) {
                std::optional<TraceSubject> longer = resized(choice, probe);
                if (!longer || !(given_ = walkWithSteps(*longer)).failure.empty()) continue;
                subject_.inputs = std::move(longer->inputs);
                return choice;
            }
        }
        fail(Fault::Input, givenFailure_);
    }

    void findRecurrentNodes() {
        const std::vector<bool> followsFrames = findDependents(given_, subject_.inputValues(roles_.frames), true);
        const std::vector<bool> followsConstants = findDependents(given_, subject_.inputValues(roles_.constants));
        for (const NodeFacts& entry : given_.nodes) {
            if (!entry.recurrence || entry.isNested || !mayCarry(entry)) continue;
            const ValueId x = entry.node->inputs[entry.recurrence->inputs[0].position];
            if (followsFrames[x] || !roles_.carriedNames.empty()) {
                recurrent_.push_back(&entry);
            } else if (entry.recurrence->isForward) {
                (followsConstants[x] ? onConstants_ : clocks_).push_back(&entry);
            }
        }
    }

    /// Empty if the model takes no other length along these axes.
    std::optional<Candidate> tryAxes(const AxisChoice& choice) {
        std::optional<Candidate> best;
        LikeliestObstacle failure;
        for (const int64_t probe : probesFor(choice)) {
            if (best && (best->holds() || probe >= kLongProbes[0])) break;
            const std::optional<TraceSubject> subject = resized(choice, probe);
            Candidate candidate{{choice, true, probe, subject ? walkWithSteps(*subject) : ModelFacts()}};
            failure.add(candidate.proof.facts.failure, candidate.proof.facts.nodesPassed);
            if (!subject || !candidate.proof.facts.failure.empty()) continue;
            trace(candidate.proof, frames_.commonLength(choice), TraceGoal::FreeTime);
            for (const NodeFacts* before : recurrent_) {
                const NodeFacts* after = findEntry(candidate.proof.facts, before->node);
                const bool isCarried = std::ranges::count(candidate.proof.carried, before->node) > 0;
                if (isCarried ||
                    (after != nullptr && candidate.proof.facts.stepsOf(*after) != given_.stepsOf(*before))) {
                    candidate.driven.push_back(before);
                }
            }
            const bool isBetter = !best || candidate.holds() || candidate.driven.size() > best->driven.size() ||
                                  candidate.proof.trace.nodes.size() > best->proof.trace.nodes.size();
            if (isBetter) best = std::move(candidate);
        }
        if (!best) tied_ = failure.text();
        return best;
    }

    void trace(TimeProof& proof, int64_t length, TraceGoal goal) const {
        proof.trace = traceAxis(subject_.model, proof.facts, frames_.traced(proof.axes, length),
                                {goal, proof.probe, roles_.carriedNames}, subject_.evaluate);
        for (size_t k = 0; k < proof.trace.nodes.size(); ++k) {
            if (proof.trace.nodes[k].treatment == Treatment::Recur) proof.carried.push_back(proof.facts.nodes[k].node);
        }
        for (size_t k = 0; k < frames_.count() && goal == TraceGoal::FreeTime && !isNamed(); ++k) {
            if (proof.axes[k] != kNoPosition || frames_.freeAxes(k).empty()) continue;
            proof.trace = {fmt::format("the frame '{}' has no axis of time", frames_.name(k)),
                           std::move(proof.trace.values)};
            return;
        }
    }

    static bool meets(const TimeProof& proof, const NodeFacts& entry) {
        return proof.trace.values[entry.node->inputs[entry.recurrence->inputs[0].position]].isAlong();
    }
    bool meetsAll(const Candidate& candidate) const {
        return std::ranges::all_of(recurrent_, [&](const NodeFacts* entry) { return meets(candidate.proof, *entry); });
    }

    /// Why a proof that doesn't carry this node won't do, or "". A layer that also runs backwards can't be meant to
    /// run through time, but a forward one may be.
    std::string leftOut(const TimeProof& proof, const NodeFacts& entry) const {
        const bool isSettled = roles_.carriedNames.empty() && (isNamed() || !entry.recurrence->isForward);
        if (isSettled || std::ranges::count(proof.carried, entry.node) > 0) return {};
        return fmt::format("{} steps along another axis than time; name only the layers that should carry state",
                           describe(*entry.node));
    }

    TimeProof chooseAmongDrivers() {
        std::vector<const NodeFacts*> needed =
            roles_.carriedNames.empty() ? std::vector<const NodeFacts*>() : recurrent_;
        for (const Candidate& candidate : candidates_)
            needed.insert(needed.end(), candidate.driven.begin(), candidate.driven.end());
        LikeliestObstacle likeliest;
        for (Candidate& candidate : candidates_) {
            if (candidate.driven.empty()) continue;
            std::string obstacle = candidate.proof.trace.obstacle;
            for (const NodeFacts* entry : needed) {
                if (obstacle.empty()) obstacle = leftOut(candidate.proof, *entry);
            }
            if (obstacle.empty()) return std::move(candidate.proof);
            likeliest.add(obstacle, candidate.proof.trace.nodes.size() + (obstacle.starts_with("the frame") ? 0 : 1));
        }
        refuseStream(likeliest.text());
    }

    [[noreturn]] void refuseWithoutRecurrence(const std::vector<Candidate*>& unusual) const {
        constexpr std::string_view kIndependent =
            "if each frame is to be run on its own, say so with --independent (StreamOptions::independentFrames)";
        if (unusual.size() > 1) {
            failUnsupported(
                "several free axes of the frames could be time: name the axis with "
                "--axis (StreamOptions::timeAxes); {}",
                kIndependent);
        }
        if (unusual.size() == 1) refuseStream(fmt::format("{}; {}", unusual[0]->proof.trace.obstacle, kIndependent));
        if (!tied_.empty() && subject_.model.graph.inputs[roles_.frames[0]].shape) {
            refuseStream(
                fmt::format("it declares a free axis, but is tied to one size by {}; {}", tied_, kIndependent));
        }
        failUnsupported(
            "a stream of this model would carry nothing from step to step: it exposes no state, has no recurrent "
            "layer, and nothing in it reaches along a free axis. If it has a convolution over time or a cell that the "
            "exporter unrolled, export it with a free length; {}",
            kIndependent);
    }

    /// A free axis that ends before a recurrent layer may be an image's side, but may as well be time that is pooled.
    void refuseVanishingAxis(const Candidate& candidate) const {
        const TimeProof& proof = candidate.proof;
        for (const NodeFacts* entry : recurrent_) {
            const NodeFacts* traced = findEntry(proof.facts, entry->node);
            const bool isReached =
                traced != nullptr && std::cmp_less_equal(traced - proof.facts.nodes.data(), proof.trace.nodes.size());
            if (isReached && meets(proof, *entry)) continue;
            const std::string cause = isReached || candidate.holds()
                                          ? describe(*entry->node) + " sees only the last step"
                                          : proof.trace.obstacle;
            refuseStream(fmt::format("{}; if each frame is one step, {}", cause, kHowToCarry));
        }
    }

    TimeProof proveFixedLength() const {
        std::set<int64_t> lengths;
        for (const NodeFacts* entry : recurrent_.empty() ? clocks_ : recurrent_) {
            lengths.insert(given_.stepsOf(*entry));
            if (*lengths.begin() >= 0) continue;
            refuseStream(describe(*entry->node) +
                         (entry->node->subgraphs.empty()
                              ? " has a number of steps that depends on data"
                              : " has shapes that change from step to step or depend on data"));
        }
        if (lengths == std::set<int64_t>{1}) return proveOneStep();
        lengths.erase(1);
        LikeliestObstacle likeliest;
        for (const int64_t steps : lengths) {
            for (const AxisChoice& choice : fixedChoices(steps)) {
                TimeProof proof{choice, false, steps, given_};
                trace(proof, steps, TraceGoal::FixedTime);
                std::string obstacle = proof.trace.obstacle;
                for (const NodeFacts* entry : recurrent_) {
                    const bool mustCarry = !roles_.carriedNames.empty() || meets(proof, *entry);
                    if (obstacle.empty() && mustCarry) obstacle = leftOut(proof, *entry);
                }
                if (obstacle.empty() && !proof.carried.empty()) return proof;
                // A choice that takes time for the samples of every recurrent layer is the least likely.
                likeliest.add(obstacle,
                              proof.trace.obstacle.empty() && proof.carried.empty() ? 0 : 1 + proof.trace.nodes.size());
            }
        }
        if (!likeliest.text().empty()) refuseStream(likeliest.text());
        refuseStream(
            fmt::format("no one axis of the frames leads to the steps of the recurrent layers; {}", kHowToCarry));
    }

    /// The axes that could hold this many steps, and along which the model takes no other size.
    std::vector<AxisChoice> fixedChoices(int64_t steps) const {
        std::vector<std::vector<size_t>> axes(frames_.count());
        for (size_t k = 0; k < frames_.count(); ++k) {
            const Shape& shape = frames_.shape(k);
            for (size_t axis = 0; axis < shape.size(); ++axis) {
                const auto isFree = [&](const Candidate& candidate) { return candidate.proof.axes[k] == axis; };
                const bool isAllowed = !roles_.timeAxes[k] || resolveAxis(*roles_.timeAxes[k], shape.size()) == axis;
                if (shape[axis] % steps == 0 && isAllowed && std::ranges::none_of(candidates_, isFree))
                    axes[k].push_back(axis);
            }
            if (std::ranges::count(shape, steps) == 0) axes[k].push_back(kNoPosition);
        }
        return expectFew(frames_.choices(axes));
    }

    std::vector<const Node*> carriedInOneStep() const {
        for (const NodeFacts* entry : onConstants_) {
            if (given_.stepsOf(*entry) != 1) continue;
            refuseStream(fmt::format("{} takes one step on a constant input, and may or may not run through time; {}",
                                     describe(*entry->node), kHowToCarry));
        }
        const std::vector<bool> changes = findDependents(given_, subject_.inputValues(roles_.frames));
        std::vector<const Node*> carried;
        for (const NodeFacts& entry : given_.nodes) {
            const bool isListed = std::ranges::count(recurrent_, &entry) + std::ranges::count(clocks_, &entry) > 0;
            if (!isListed || given_.stepsOf(entry) != 1) continue;
            std::string obstacle = obstacleToCarrying(entry, changes);
            if (const ValueId lengths = entry.node->input(entry.recurrence->lengthsInput); lengths != kNoValue) {
                const bool areOnes = given_.values[lengths].known &&
                                     std::ranges::count(given_.integers(lengths), 1) == given_.spec(lengths).total();
                if (!areOnes) obstacle = "has sequence_lens that may differ from the chunk's length";
            }
            if (!obstacle.empty()) refuseStream(fmt::format("{} {}", describe(*entry.node), obstacle));
            if (const Node* shortening = roles_.carriedNames.empty() ? findShorteningNode(given_, entry) : nullptr) {
                refuseStream(fmt::format("{} makes one step of several positions; if each frame is one step, {}",
                                         describe(*shortening), kHowToCarry));
            }
            carried.push_back(entry.node);
        }
        return carried;
    }

    /// An axis of size 1 is cleared of being time only if it doesn't become the steps while another one does.
    TimeProof proveOneStep() const {
        TimeProof proof{
            .axes = AxisChoice(frames_.count(), kNoPosition), .facts = given_, .carried = carriedInOneStep()};
        std::vector<AxisMask> masks(subject_.inputs.size());
        for (size_t k = 0; k < frames_.count(); ++k) {
            const Shape& shape = frames_.shape(k);
            const AxisMask units =
                unitAxes(shape) & (roles_.timeAxes[k] ? 1U << resolveAxis(*roles_.timeAxes[k], shape.size()) : ~0U);
            AxisMask reaching = 0;
            for (AxisMask axis = 1; axis <= units; axis <<= 1) {
                std::vector<AxisMask> alone(masks.size());
                alone[roles_.frames[k]] = axis & units;
                if ((axis & units) != 0 && traceOneStep(subject_.model, given_, alone, proof.carried).reachesSteps)
                    reaching |= axis;
            }
            masks[roles_.frames[k]] = reaching != 0 ? reaching : units;
            if (std::has_single_bit(reaching)) proof.axes[k] = static_cast<size_t>(std::countr_zero(reaching));
        }
        const OneStepTrace trace = traceOneStep(subject_.model, given_, masks, proof.carried);
        if (!trace.obstacle.empty()) {
            refuseStream(trace.obstacle +
                         ", as far as a model that is exported for one step can show; export it with a free length");
        }
        proof.trace.values.resize(trace.masks.size());
        for (const Port& output : subject_.model.graph.outputs) {
            const AxisMask mask = trace.masks[output.value];
            const bool isLikeFrame = proof.axes[0] != kNoPosition && (mask >> proof.axes[0] & 1) != 0;
            const size_t axis = isLikeFrame ? proof.axes[0] : static_cast<size_t>(std::countr_zero(mask));
            if (mask != 0) proof.trace.values[output.value] = {Dependence::Along, axis, 1, Size::proportional(1)};
        }
        return proof;
    }

    TraceSubject subject_;
    const StreamRoles& roles_;
    InputAxes frames_;
    int64_t likelyProbe_;
    ModelFacts given_;
    std::string givenFailure_;
    /// The recurrent nodes that may carry state, by where their input comes from: the frames or their shapes, the
    /// model's weights alone, or the stream's constant inputs.
    std::vector<const NodeFacts*> recurrent_;
    std::vector<const NodeFacts*> clocks_;
    std::vector<const NodeFacts*> onConstants_;
    /// The choices of axes along which the model really takes other lengths.
    std::vector<Candidate> candidates_;
    /// Why the model takes no other length along an axis that it declares as free, or "".
    std::string tied_;
};

}  // namespace

void refuseStream(std::string_view obstacle) {
    failUnsupported("the model can't be streamed, as chunks wouldn't give what the whole sequence gives: {}", obstacle);
}

std::vector<AxisChoice> timeCandidates(const InputAxes& frames, const StreamRoles& roles) {
    std::vector<std::vector<size_t>> axes;
    for (size_t k = 0; k < frames.count(); ++k) {
        std::vector<size_t>& own = axes.emplace_back(frames.freeAxes(k));
        if (!roles.timeAxes[k]) {
            own.push_back(kNoPosition);
            continue;
        }
        const size_t named = resolveAxis(*roles.timeAxes[k], frames.shape(k).size(),
                                         fmt::format("the time axis of '{}'", frames.name(k)));
        std::erase_if(own, [&](size_t axis) { return axis != named; });
    }
    return frames.choices(axes);
}

std::string obstacleToCarrying(const NodeFacts& entry, const std::vector<bool>& changes) {
    if (!entry.recurrence->isForward) return "runs backwards through time";
    for (const Recurrence::State& state : entry.recurrence->states) {
        const ValueId initial = entry.node->input(state.initialInput);
        if (initial == kNoValue || !changes[initial]) continue;
        return fmt::format("takes its {} from what changes with each chunk",
                           Signature(entry.node->op->info.inputs).name(state.initialInput));
    }
    return {};
}

TimeProof proveTime(const TraceSubject& subject, const StreamRoles& roles, int64_t likelyProbe) {
    for (const size_t frame : roles.frames) {
        if (subject.inputs[frame].spec.total() == 0) failInput("the frame '{}' is empty", subject.inputName(frame));
    }
    return TimeSearch(subject, roles, likelyProbe).find();
}

}  // namespace gyre::engine
