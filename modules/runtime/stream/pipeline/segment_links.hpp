#pragma once

#include "runtime/stream/pipeline/segment_graph.hpp"

#include <deque>

namespace gyre::engine {

/// The segments of a pipeline under construction, and the queues and registers through which they hand on values.
class SegmentLinks {
public:
    explicit SegmentLinks(const TracedModel& traced);
    SegmentLinks(const SegmentLinks&) = delete;
    SegmentLinks& operator=(const SegmentLinks&) = delete;

    /// A segment that runs after all the others so far. Until it reads a queue, all its ticks are ready at once.
    SegmentGraph& addSegment(std::string head, const Size& ticks, int64_t earliest = 1);
    /// A segment that runs once, just before `next` first does.
    SegmentGraph& addPrologue(const SegmentGraph& next);
    std::deque<SegmentGraph>& segments() { return segments_; }
    /// Its position in segments().
    size_t indexOf(const SegmentGraph& graph) const;

    /// Notes the segment that computes a value, or the queue or register that holds it.
    void setHome(ValueId value, const SegmentGraph& graph) { places_[value].home = indexOf(graph); }
    void setQueue(ValueId value, size_t queue) { places_[value].queue = queue; }
    void setRegister(ValueId value, size_t index) { places_[value].registerIndex = index; }
    /// Null for a value that only a queue holds.
    SegmentGraph* homeOf(ValueId value);
    /// How many positions of a value with a home or a queue exist.
    Progress progressOf(ValueId value) const;

    /// A queue for rows like those of `like`.
    size_t addQueue(ValueId like, Size length, Progress ready);
    /// The queue of a value with a home, which is added if there is none yet.
    size_t queueOf(ValueId value);
    /// Appends a local value, laid out like `like`, to a queue.
    void write(SegmentGraph& graph, ValueId local, ValueId like, SegmentOutput output);
    /// A window of a queue, laid out like `like`. The segment waits for its rows.
    ValueId read(SegmentGraph& graph, SegmentInput input, ValueId like);

    size_t addRegister(RegisterInfo info);
    const Pipeline& pipeline() const { return pipeline_; }
    Pipeline finish(const DisabledPasses& disabled) &&;

private:
    struct Place {
        size_t home = kNoPosition;
        size_t queue = kNoPosition;
        size_t registerIndex = kNoPosition;
    };

    ValueId import(SegmentGraph& graph, ValueId value, Role role);

    const TracedModel& traced_;
    Pipeline pipeline_;
    std::deque<SegmentGraph> segments_;
    std::map<const SegmentGraph*, size_t> indices_;
    /// The segments run in the order of these.
    std::vector<size_t> ranks_;
    std::vector<Place> places_;
};

}  // namespace gyre::engine
