#pragma once

// Resize works through the output in the order of its memory, a row at a time. A row runs along the innermost axis that
// changes, and its pixels hold whatever lies further in: the channels, where those come last. Pixels of one float are
// filtered with vectors along the row if that is long, and are otherwise taken as groups of planes.

#include "kernels/plane_groups.hpp"
#include "layers/resampling/resize_axis.hpp"

#include <optional>

namespace gyre::engine {

class ResizeRows {
public:
    /// The scratch memory, in the order of the layer's internals.
    enum Internal { TapLists, Blends, Groups, InternalCount };

    /// Some axis changes, and no tensor is empty. Input and output are both dense, or both channels-last.
    ResizeRows(std::vector<ResizeAxis> axes, const ResizeMethod& method, DataType type, bool channelsLast, int threads);

    std::vector<size_t> scratchBytes(int threads) const;
    bool hasLongRows() const { return hasLongRows_; }

    /// Before any run. `filterOf` is asked for each axis that changes.
    void takeFilters(FunctionRef<AxisFilter(size_t axis)> filterOf);

    /// The nearest pixels are picked in the tensors' own type. Any other method takes float32 as it is, and all other
    /// types as float64.
    void run(const void* input, void* output, std::span<void* const> internals, const ThreadPool& pool) const;

private:
    /// Some rows of the output, for one thread.
    struct Task {
        const void* input;
        void* output;
        kernels::IndexRange rows;
        std::span<void* const> internals;
        int worker;
    };

    template <typename Visitor>
    void forOuterAxes(int64_t row, const Visitor& visit) const;
    /// Where the input's row for an output's begins, or the rows that it blends.
    int64_t nearestRow(int64_t row) const;
    template <typename T>
    TapList<T> listRows(const Task& task, int64_t row) const;

    void compute(const Task& task) const;
    void copyNearest(const Task& task) const;
    template <typename T>
    void interpolate(const Task& task, const std::vector<T>& weights) const;
    /// The task's rows count through planesAtOnce_ planes at a time.
    void filterPlanes(const Task& task) const;

    std::vector<ResizeAxis> axes_;
    bool isNearest_;
    DataType type_;
    /// The axes in memory's order, as far as the one that the rows run along.
    std::vector<size_t> order_;
    int64_t count_ = 1;
    int64_t pixelLength_ = 1;
    int64_t inputLength_;
    int64_t outputLength_;
    /// The input's rows that one of the output's may need, and the room for their blend.
    int64_t mostTaps_ = 1;
    int64_t blendLength_;
    bool hasLongRows_;

    /// A plane is what lies within the leading axes that don't change.
    int64_t planes_ = 1;
    int64_t planePixels_ = 1;
    /// 0 unless vectors run along the rows.
    int64_t planesAtOnce_ = 0;
    /// With groups, the sizes of the rows describe the image of one group.
    std::optional<kernels::PlaneGroups> groups_;

    /// One for each of order_.
    std::vector<std::optional<AxisFilter>> filters_;
    std::vector<float> floatWeights_;
    std::vector<int32_t> planeFirsts_;
};

}  // namespace gyre::engine
