#include "runtime/device/footprints.hpp"

#include <algorithm>
#include <numeric>

namespace gyre::engine {

Locations locationsOf(const Stage& stage) {
    Locations locations;
    for (const Stage::Binding& binding : stage.bindings) {
        for (const auto& [pointer, offset] : binding.offsets) locations[pointer] = {binding.base, offset};
    }
    return locations;
}

Extent extentOf(const TensorSpec& spec, Location first) {
    if (spec.total() == 0) return {};
    const auto elementBytes = static_cast<int64_t>(sizeOf(spec.type));
    Extent extent{first.base, first.offset, first.offset + elementBytes};
    for (size_t axis = 0; axis < spec.rank(); ++axis) {
        const int64_t reach = (spec.shape[axis] - 1) * spec.strides[axis] * elementBytes;
        (reach < 0 ? extent.begin : extent.end) += reach;
    }
    return extent;
}

std::vector<Footprint> footprintsOf(const Stage& stage, const Locations& locations) {
    const auto extentsOf = [&](const auto& views) {
        std::vector<Extent> extents;
        for (const TensorView& view : views) {
            const auto found = locations.find(&view.data);
            extents.push_back(found == locations.end() ? Extent() : extentOf(view, found->second));
        }
        return extents;
    };
    std::vector<Footprint> footprints;
    for (const Step& step : stage.steps) footprints.push_back({extentsOf(step.inputs), extentsOf(step.outputs)});
    footprints.push_back({extentsOf(stage.last.inputs), {}});
    return footprints;
}

void ByteMap::assign(const Extent& extent, int32_t value) {
    if (extent.empty()) return;
    const Location begin{extent.base, extent.begin};
    const Location end{extent.base, extent.end};
    const auto after = pieces_.try_emplace(end, std::prev(pieces_.upper_bound(end))->second).first;
    pieces_.erase(pieces_.lower_bound(begin), after);
    pieces_.emplace(begin, value);
}

std::vector<std::pair<Extent, int32_t>> ByteMap::piecesOf(const Extent& extent) const {
    std::vector<std::pair<Extent, int32_t>> found;
    if (extent.empty()) return found;
    auto piece = std::prev(pieces_.upper_bound({extent.base, extent.begin}));
    for (int64_t begin = extent.begin; begin < extent.end;) {
        const int32_t value = piece++->second;
        const bool goesOn = piece == pieces_.end() || piece->first.base != extent.base;
        const int64_t end = goesOn ? extent.end : std::min(extent.end, piece->first.offset);
        if (found.empty() || found.back().second != value) found.emplace_back(Extent{extent.base, begin}, value);
        found.back().first.end = begin = end;
    }
    return found;
}

Dataflow::Dataflow(const std::vector<Footprint>& footprints) : sources(footprints.size()) {
    ByteMap writers(kEarlier);
    for (size_t step = 0; step < footprints.size(); ++step) {
        for (const Extent& read : footprints[step].reads) {
            std::vector<int32_t>& found = sources[step].emplace_back();
            for (const auto& [extent, writer] : writers.piecesOf(read)) found.push_back(writer);
        }
        for (size_t output = 0; output < footprints[step].writes.size(); ++output) {
            writers.assign(footprints[step].writes[output], static_cast<int32_t>(writes.size()));
            writes.push_back({step, output});
        }
    }
}

Groups::Groups(size_t count) : leaders_(count) { std::iota(leaders_.begin(), leaders_.end(), size_t{0}); }

size_t Groups::of(size_t member) {
    while (leaders_[member] != member) member = leaders_[member] = leaders_[leaders_[member]];
    return member;
}

}  // namespace gyre::engine
