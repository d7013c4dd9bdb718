#pragma once

// A model that reaches across time, cut into segments that are ordinary programs with queues between them.
//
// Within a segment every value advances in step, by whole ticks. A queue holds the positions of one value that a later
// segment still needs, as rows with time outermost, so that a window of them is a dense tensor and costs no copy. How
// far each segment has come is a function of the number of positions fed, so that number, the queues' rows and a few
// registers are all of a stream's state.

#include "graph/trace/size.hpp"
#include "runtime/program.hpp"

#include "core/axes.hpp"

namespace gyre::engine {

/// The span of a window that never lets go of a position.
inline constexpr int64_t kEndless = int64_t{1} << 50;

/// How much of something exists once n positions have been fed, while more may follow.
struct Progress {
    int64_t at(int64_t n) const { return n < earliest ? 0 : std::max<int64_t>(amount.at(n), 0); }

    Size amount{};
    /// Before this, nothing does.
    int64_t earliest = 1;
};

struct RowRange {
    int64_t size() const { return last - first; }

    int64_t first = 0;
    int64_t last = 0;
};

struct SegmentInput {
    enum class Kind : uint8_t {
        /// `index` is an input of the model: a frame or a constant.
        Model,
        Register,
        /// The window's rows of a queue.
        Rows,
        /// The indices of the window's rows, as int64.
        Positions,
        /// For a mean over the window's rows of a queue: each tick's correction for the padding, as float32.
        Corrections,
        /// The number of the window's rows, as an int64 scalar.
        Count,
    };

    /// The rows that these ticks read. Those before 0 or past the end of the sequence are padding.
    RowRange rowsOf(RowRange ticks) const {
        const int64_t first = ticks.first * window.stride - window.padBefore;
        return {countsKeys ? std::max<int64_t>(first, 0) : first,
                (ticks.last - 1) * window.stride - window.padBefore + window.span};
    }

    Kind kind = Kind::Model;
    size_t index = 0;
    /// padAfter is the most that it can be. `fill` has the queue's type.
    SlidingWindow window{};
    /// The window ends with each tick's own row, and has no padding.
    bool countsKeys = false;
    /// The ticks must use up the queue exactly.
    bool readsAll = false;
    /// While the keys grow, the segment is given more than there are, so that its shapes and its plan seldom change.
    /// Its attention takes the true number from a Count.
    bool padsKeys = false;
};

struct SegmentOutput {
    enum class Kind : uint8_t { Rows, Register, Result };

    Kind kind = Kind::Result;
    /// A queue, a register or an output of the model.
    size_t index = 0;
    /// For a queue: where the rows of the first tick go, for a sequence of length n.
    Size firstRow{};
    int64_t rowsPerTick = 1;
};

struct Segment {
    /// The node that begins it, for messages.
    std::string head{};
    std::shared_ptr<const Program> program{};
    /// For a whole sequence of length n.
    Size ticks{};
    Progress ready{};
    /// It has no ticks, but gives the results so far at every step, once its registers are filled.
    bool summarises = false;
    std::vector<SegmentInput> inputs{};
    std::vector<SegmentOutput> outputs{};
};

struct QueueInfo {
    /// Of the value.
    std::string name{};
    TensorSpec row{};
    Size length{};
    Progress ready{};
    /// Each is a segment and one of its inputs.
    std::vector<std::pair<size_t, size_t>> readers{};
};

/// A tensor that is kept between steps: a recurrent state, a running sum, or a value from the first or last position.
struct RegisterInfo {
    std::string name{};
    std::string detail{};
    TensorSpec spec{};
    /// The number of positions from which on it is filled.
    int64_t earliest = 1;
};

struct Pipeline {
    /// The first row of a queue that some reader still needs once n positions have been fed.
    int64_t firstNeededRow(size_t queue, int64_t n) const;

    /// Each comes after those that it reads from.
    std::vector<Segment> segments{};
    std::vector<QueueInfo> queues{};
    std::vector<RegisterInfo> registers{};
};

}  // namespace gyre::engine
