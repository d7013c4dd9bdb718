// Passes the axis through a node by the labels of its description. The axis may come in under two labels, which is how
// the scores and masks of attention arise: one of them then counts the queries, and the other the keys.

#include "graph/trace/traced_node.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// One way in which the axis enters the node: as an axis of an input, or as an element of AxisMap::sizes.
struct Entry {
    int64_t label;
    /// kNoPosition for an element of the sizes.
    size_t input;
    int64_t outer;
    Size length;
    Origin origin;
};

class LabelFollower {
public:
    explicit LabelFollower(TracedNode& node) : node_(node), axes_(node.axes) {}

    void follow() {
        for (size_t k = 0; k < node_.inputCount(); ++k) {
            if (node_.isAlong(k)) addInput(k);
        }
        if (node_.dependsOnLength(axes_.sizes.input)) addSizes();
        if (entries_.empty()) node_.refuseLengthUse();
        chooseLabels();
        // A uniform value fits any structure of the axis, so it leads only if nothing else does.
        const Entry leader = std::ranges::max(entries_, {}, &Entry::origin);
        for (const Entry& entry : entries_) checkInStep(entry, leader);
        for (size_t k = 0; k < node_.inputCount(); ++k) {
            if (node_.has(k) && axes_.reads(k)) checkBroadcast(k);
        }
        node_.result.treatment = sumsOverKeys() ? Treatment::Attend : Treatment::Pointwise;
        node_.result.ticks = leader.length;
        for (size_t k = 0; k < node_.node.outputs.size(); ++k) {
            if (node_.gives(k)) define(k, leader);
        }
    }

private:
    void addInput(size_t k) {
        const AxisFacts& input = node_.in(k);
        const int64_t label = axes_.inputLabel(k, input.axis);
        entries_.push_back({label, k, input.outer, input.length, input.origin});
        scores_.insert(scores_.end(), input.scores.begin(), input.scores.end());
        if (!input.hasKeys()) return;
        const int64_t keys = axes_.inputLabel(k, input.keyAxis);
        if (keys == kMixed || (keys_ != kMixed && (keys != keys_ || label != queries_))) node_.refuseMixing();
        queries_ = label;
        keys_ = keys;
    }

    void addSizes() {
        const std::vector<Size> sizes = node_.takeSizes(axes_.sizes.input);
        for (size_t k = 0; k < sizes.size(); ++k) {
            if (sizes[k].isConstant()) continue;
            if (!sizes[k].grows() || !sizes[k].isMonotone()) node_.refuseLengthUse();
            const auto axis = static_cast<size_t>(axes_.sizes.axes[k]);
            const int64_t pattern = axes_.sizes.areRepeats ? node_.shape(0)[axis] : 1;
            entries_.push_back({axes_.outputs[0][axis], kNoPosition, 1, sizes[k] * pattern,
                                pattern == 1 ? Origin::Uniform : Origin::Data});
        }
    }

    /// Where no input has keys yet, the label that comes first in the output counts the queries.
    void chooseLabels() {
        if (keys_ == kMixed) {
            const auto place = [&](const Entry& entry) { return axes_.outputAxis(0, entry.label); };
            const auto [first, last] = std::ranges::minmax(entries_, {}, place);
            queries_ = first.label;
            if (last.label != queries_) keys_ = last.label;
        }
        for (const Entry& entry : entries_) {
            if (entry.label == kMixed || (entry.label != queries_ && entry.label != keys_)) node_.refuseMixing();
            if (entry.label != keys_ || entry.input == kNoPosition) continue;
            if (entry.input >= 32) node_.refuseMixing();
            node_.result.keyInputs |= 1U << entry.input;
        }
        if (keys_ != kMixed) node_.requireFreeTime();
    }

    void checkInStep(const Entry& entry, const Entry& leader) const {
        const bool isAlike = entry.origin == Origin::Uniform
                                 ? node_.isEquivalent(entry.length * entry.outer, leader.length * leader.outer)
                                 : entry.outer == leader.outer && node_.isEquivalent(entry.length, leader.length);
        if (!isAlike || (keys_ != kMixed && entry.outer != 1)) node_.refuseMixing();
    }

    /// Any other axis with a label of the traced axis must be broadcast.
    void checkBroadcast(size_t k) const {
        const AxisFacts& input = node_.in(k);
        for (size_t axis = 0; axis < node_.shape(k).size(); ++axis) {
            const int64_t label = axes_.inputLabel(k, axis);
            const bool isTraced = input.isAlong() && (axis == input.axis || axis == input.keyAxis);
            if (label == kMixed || (label != queries_ && label != keys_) || isTraced || node_.shape(k)[axis] == 1)
                continue;
            if (input.isAlong()) node_.refuseMixing();
            throw Obstacle{fmt::format("has an operand that is laid out for one size of {}", node_.axisName())};
        }
    }

    /// Whether the keys end here. Only a product of values with weights from a softmax may sum over them.
    bool sumsOverKeys() const {
        if (keys_ == kMixed || axes_.outputAxis(0, keys_) != kNoPosition) return false;
        const bool isAttention =
            axes_.as<FusedAttention>() != nullptr || (!scores_.empty() && node_.result.keyInputs != 0);
        if (!isAttention || node_.node.outputs.size() != 1) node_.refuseMixing();
        return true;
    }

    Origin originOfResult(const Entry& leader) const {
        Origin origin = leader.origin;
        for (size_t k = 0; k < node_.inputCount(); ++k) {
            if (!node_.has(k) || !axes_.reads(k)) continue;
            const AxisFacts& input = node_.in(k);
            if (input.dependence == Dependence::First) return Origin::Data;
            const bool isComputed = input.isAlong() && input.origin == Origin::PositionCopies && !axes_.moves(k);
            if (isComputed) origin = std::max(origin, Origin::Positions);
        }
        return node_.result.treatment == Treatment::Attend ? Origin::Data : origin;
    }

    void define(size_t output, const Entry& leader) {
        AxisFacts facts{Dependence::Along, axes_.outputAxis(output, queries_), leader.outer, leader.length,
                        originOfResult(leader)};
        if (facts.axis == kNoPosition) node_.refuseMixing();
        if (keys_ != kMixed && node_.result.treatment != Treatment::Attend) {
            facts.keyAxis = axes_.outputAxis(output, keys_);
            if (!facts.hasKeys()) node_.refuseMixing();
            std::ranges::sort(scores_);
            std::ranges::unique_copy(scores_, std::back_inserter(facts.scores));
        }
        node_.out(output) = std::move(facts);
    }

    TracedNode& node_;
    const AxisMap& axes_;
    std::vector<Entry> entries_;
    std::vector<ValueId> scores_;
    int64_t queries_ = kMixed;
    int64_t keys_ = kMixed;
};

}  // namespace

void followLabels(TracedNode& node) {
    LabelFollower(node).follow();
    checkOutputSizes(node);
}

void checkOutputSizes(TracedNode& node) {
    const AxisMap::Sizes& source = node.axes.sizes;
    if (!node.has(source.input) || source.areRepeats) return;
    const AxisFacts& output = node.out(0);
    const std::vector<Size> sizes = node.takeSizes(source.input);
    for (size_t k = 0; k < sizes.size(); ++k) {
        const auto axis = static_cast<size_t>(source.axes[k]);
        const bool isTraced = axis == output.axis || axis == output.keyAxis;
        const bool isLeftAlone = sizes[k].isConstant() && (!isTraced || sizes[k].at(0) <= 1);
        if (!isLeftAlone && !(isTraced && node.isEquivalent(sizes[k], output.length * output.outer))) {
            node.refuseLengthUse();
        }
    }
}

}  // namespace gyre::engine
