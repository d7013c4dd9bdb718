#pragma once

// Models on [batch, channels, time], and the check that a stream of one gives what the whole sequence gives.

#include "streams/sequences.hpp"

namespace gyre::test {

inline constexpr int64_t kOpenEnd = INT64_MAX;

/// A model under construction. Its input x and its latest value are [kBatch, kChannels, time].
struct SequenceModel {
    static constexpr int64_t kBatch = 2;
    static constexpr int64_t kChannels = 3;

    /// A length of -1 is free.
    explicit SequenceModel(int64_t length = -1, int opset = 19);

    SequenceModel& then(const std::string& op, const Names& others = {}, const Attributes& attributes = {});
    SequenceModel& convolve(int64_t kernel, const Attributes& attributes = {}, const std::string& op = "Conv");
    SequenceModel& pad(int64_t before, int64_t after, const std::string& mode = "constant");
    SequenceModel& slice(int64_t start, int64_t end, int64_t step = 1);
    SequenceModel& recur(const std::string& op = "GRU", const Attributes& attributes = {});
    /// Attention whose queries see the keys from `reach` - 1 before them to `ahead` after them. 0 is no limit on the
    /// past.
    SequenceModel& attend(int64_t reach = 0, int64_t ahead = 0);

    std::string list(const Ints& values);
    std::string weight(const Shape& shape);
    /// Of the latest value, as a vector of one.
    std::string length();
    /// 0, 1 ... up to that length, as int64.
    std::string positions();

    /// With the latest value as its first output, and then `moreOutputs`.
    Net load(const Names& moreOutputs = {}) const;

    ModelBuilder model;
    std::string value = "x";
};

Tensor randomSequence(int64_t length);

/// Feeds the chunks, flushes, and joins the first output along the axis that the stream reports. With `interrupts` it
/// goes on at random points in a fork, or in a new stream that restores the state.
Tensor streamChunks(const Net& net, const std::vector<Tensor>& chunks, bool interrupts = false,
                    const StreamOptions& options = {});

}  // namespace gyre::test
