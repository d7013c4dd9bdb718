#pragma once

// Drives a stream from feeds, for the subcommands stream, bench and check.

#include <gyre/stream.hpp>

#include "inputs/feeds.hpp"

#include <map>

namespace gyre::command {

/// `inputs` are the constants and the states' first values.
Stream openStream(const Net& net, const std::vector<std::string>& frames, const std::vector<NamedTensor>& inputs,
                  const StreamingOptions& options);

/// The axis of time of a frame that the stream has described. It is an error if there is none.
std::size_t timeAxisOf(const StreamInfo& info, const std::string& frame);

/// Makes the frames of each step.
class Feeder {
public:
    /// With a `chunk` of 0 the feeds hold frames. Otherwise they are sequences, which are cut along the stream's axes
    /// of time, `chunk` positions of the first at a time. What can be known not to fit is refused at once.
    Feeder(const Net& net, const Stream& stream, std::vector<Feed> feeds, std::int64_t chunk);

    /// Gives one frame for each feed, or false after the last step.
    bool next(std::vector<Tensor>& frames);
    /// For sequences, in place of all the steps: gives each one whole.
    std::vector<NamedTensor> takeWhole();

    /// 0 where that isn't known beforehand.
    std::int64_t steps() const;
    /// For sequences: what the stream does with their chunks.
    const StreamInfo& info() const { return info_; }

private:
    /// -1 where that isn't known beforehand.
    std::int64_t lengthOf(std::size_t feed) const;
    void checkFrames() const;
    /// How many positions of a feed go with `count` of the first.
    std::int64_t shareOf(std::size_t feed, std::int64_t count) const;

    std::vector<Feed> feeds_;
    std::int64_t chunk_;
    std::vector<std::size_t> axes_;
    StreamInfo info_;
};

/// Sees each element of the outputs once. It gets a part of each output, or Tensor() for one that has nothing new.
using Observer = std::function<void(const std::vector<Tensor>& parts)>;

/// Feeds every frame, and stacks the outputs along a new first axis. Those of more than `mostKept` elements aren't
/// kept.
Outputs streamFrames(const Net& net, Stream& stream, Feeder& feeder, std::int64_t mostKept, const Observer& observe);

/// Feeds every chunk, flushes, and joins the outputs along time. Of an output without time, the last value counts.
Outputs streamSequences(Stream& stream, Feeder& feeder, std::int64_t mostKept, const Observer& observe);

}  // namespace gyre::command
