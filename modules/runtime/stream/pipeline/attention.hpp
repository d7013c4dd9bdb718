#pragma once

#include "runtime/stream/pipeline/segment_graph.hpp"

namespace gyre::engine {

/// Computes a node that sums over keys, in a segment of its own, and bounds the segment's cache of keys where the mask
/// is a sliding window. It is an Unsupported fault if a query can see a later key. `pipeline` has the queues and
/// registers so far.
void addAttention(SegmentGraph& graph, size_t index, const TracedModel& traced, const Pipeline& pipeline);

}  // namespace gyre::engine
