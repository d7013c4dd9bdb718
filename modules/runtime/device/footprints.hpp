#pragma once

// Which bytes each step of a finished stage reads and writes. Views, layers that work in place and the reuse of the
// arena all come down to that, so nothing else here needs to know about them.

#include "runtime/stage.hpp"

#include <map>
#include <unordered_map>
#include <vector>

namespace gyre::engine {

struct Location {
    bool operator<(const Location& other) const {
        return base != other.base ? base < other.base : offset < other.offset;
    }

    BaseId base = kConstantBase;
    int64_t offset = 0;
};

/// Maps the address of each pointer in the steps to the location that it points to. Pointers to constants, and null
/// pointers, aren't listed.
using Locations = std::unordered_map<void* const*, Location>;

Locations locationsOf(const Stage& stage);

/// The bytes from a tensor's lowest element to its highest.
struct Extent {
    size_t bytes() const { return static_cast<size_t>(end - begin); }
    bool empty() const { return begin == end; }
    bool overlaps(const Extent& other) const { return base == other.base && begin < other.end && other.begin < end; }
    bool operator==(const Extent&) const = default;

    BaseId base = kConstantBase;
    int64_t begin = 0;
    int64_t end = 0;
};

Extent extentOf(const TensorSpec& spec, Location first);

/// An extent for each input and output of a step. It is empty for a constant.
struct Footprint {
    std::vector<Extent> reads;
    std::vector<Extent> writes;
};

/// One for each step, and then one for Stage::last.
std::vector<Footprint> footprintsOf(const Stage& stage, const Locations& locations);

/// A number for every byte of every base.
class ByteMap {
public:
    explicit ByteMap(int32_t initial) : pieces_{{Location(), initial}} {}

    void assign(const Extent& extent, int32_t value);
    /// The extent in pieces of one value each, in order.
    std::vector<std::pair<Extent, int32_t>> piecesOf(const Extent& extent) const;

private:
    /// Each entry's value holds from its location up to the next entry's.
    std::map<Location, int32_t> pieces_;
};

/// Which outputs each input of each step is made of.
struct Dataflow {
    struct Write {
        size_t step;
        size_t output;
    };
    /// Stands for what was there when the stage began.
    static constexpr int32_t kEarlier = -1;

    explicit Dataflow(const std::vector<Footprint>& footprints);

    std::vector<Write> writes;
    /// Positions in `writes`, by step and input.
    std::vector<std::vector<std::vector<int32_t>>> sources;
};

/// Union-find over the numbers from 0 to count - 1.
class Groups {
public:
    explicit Groups(size_t count);

    size_t of(size_t member);
    void join(size_t first, size_t second) { leaders_[of(first)] = of(second); }

private:
    std::vector<size_t> leaders_;
};

}  // namespace gyre::engine
