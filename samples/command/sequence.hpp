#pragma once

#include <gyre/stream.hpp>

#include "common.hpp"

#include <map>

namespace gyre::command {

/// Cuts the sequences along time, `chunk` positions of the first at a time, feeds them to a stream that has them as its
/// frames, and flushes it. Gives each output that is not state, joined, by its number.
std::map<std::size_t, Tensor> streamSequences(const Net& net, Stream& stream, const std::vector<NamedTensor>& sequences,
                                              std::int64_t chunk);

}  // namespace gyre::command
