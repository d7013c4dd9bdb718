#include "layers/resampling/resize_rows.hpp"

#include "core/memory.hpp"
#include "layers/indexing/slices.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace gyre::engine {
namespace {

/// Shorter rows spend most of their time starting and ending. Measured on enlargements by 2 and 4.
constexpr int64_t kShortestPickedRow = 48;
constexpr int64_t kShortestFilteredRow = 96;
/// Several planes share the work of finding a row's taps. More would fight over the first cache's sets, or its room.
constexpr int64_t kMostPlanes = 4;
constexpr int64_t kBlendedFloats = 4096;

}  // namespace

ResizeRows::ResizeRows(std::vector<ResizeAxis> axes, const ResizeMethod& method, DataType type, bool channelsLast,
                       int threads)
    : axes_(std::move(axes)),
      isNearest_(method.interpolation == Interpolation::Nearest),
      type_(type),
      order_(resolveAxesOrAll({}, axes_.size())) {
    if (channelsLast) std::rotate(order_.begin() + 1, order_.begin() + 2, order_.end());
    for (; !axes_[order_.back()].changes(); order_.pop_back()) pixelLength_ *= axes_[order_.back()].input;
    const auto inner = std::ranges::find_if(order_, [&](size_t axis) { return axes_[axis].changes(); });
    int64_t outputPixels = 1;
    for (auto axis = order_.begin(); axis != order_.end(); ++axis) {
        (axis < inner ? planes_ : planePixels_) *= axes_[*axis].input;
        if (axis >= inner) outputPixels *= axes_[*axis].output;
    }

    const ResizeAxis& along = axes_[order_.back()];
    hasLongRows_ = std::max(along.input, along.output) >= (isNearest_ ? kShortestPickedRow : kShortestFilteredRow);
    const bool hasFloatPixels = type == DataType::Float32 && pixelLength_ == 1 && along.input <= INT32_MAX;
    if (hasFloatPixels && !hasLongRows_ && kernels::PlaneGroups::suits(planes_, planePixels_, outputPixels)) {
        pixelLength_ = groups_.emplace(planes_, planePixels_, outputPixels, threads).size();
        order_.erase(order_.begin(), inner);
    }
    for (const size_t axis : std::span(order_).first(order_.size() - 1)) {
        count_ *= axes_[axis].output;
        mostTaps_ *= AxisFilter::tapsFor(axes_[axis], method);
    }
    inputLength_ = along.input * pixelLength_;
    outputLength_ = along.output * pixelLength_;
    blendLength_ = roundUp(inputLength_ + int64_t{kReadableSlack}, 16);
    if (hasFloatPixels && !groups_) planesAtOnce_ = std::clamp<int64_t>(kBlendedFloats / blendLength_, 1, kMostPlanes);
}

std::vector<size_t> ResizeRows::scratchBytes(int threads) const {
    std::vector<size_t> bytes(InternalCount);
    if (groups_) bytes[Groups] = groups_->scratchBytes(threads);
    if (isNearest_) return bytes;
    bytes[TapLists] = TapList<double>::scratchBytes(mostTaps_, threads);
    bytes[Blends] = static_cast<size_t>(blendLength_ * std::max<int64_t>(planesAtOnce_, 1) * threads) * sizeof(double);
    return bytes;
}

void ResizeRows::takeFilters(FunctionRef<AxisFilter(size_t axis)> filterOf) {
    for (const size_t axis : order_) {
        filters_.push_back(axes_[axis].changes() ? std::optional(filterOf(axis)) : std::nullopt);
    }
    AxisFilter& along = *filters_.back();
    floatWeights_.assign(along.weights.begin(), along.weights.end());
    if (planesAtOnce_ > 0) {
        constexpr size_t kSlack = kReadableSlack / sizeof(float);
        planeFirsts_.assign(along.firsts.begin(), along.firsts.end());
        planeFirsts_.resize(along.firsts.size() + kSlack, static_cast<int32_t>(along.firsts.back()));
        floatWeights_.resize(floatWeights_.size() + kSlack);
    }
    if (!isNearest_) return;
    for (int64_t& first : along.firsts) first *= pixelLength_;
}

void ResizeRows::run(const void* input, void* output, std::span<void* const> internals, const ThreadPool& pool) const {
    if (groups_) {
        return groups_->run(static_cast<const float*>(input), static_cast<float*>(output), internals[Groups], pool,
                            [&](const float* image, float* result, int worker) {
                                compute({image, result, {0, count_}, internals, worker});
                            });
    }
    constexpr double kNanosecondsPerElement = 0.25;
    const int64_t atOnce = std::clamp<int64_t>(planesAtOnce_, 1, planes_);
    const double nanosecondsEach =
        kNanosecondsPerElement * static_cast<double>(atOnce * (inputLength_ + outputLength_));
    pool.parallelFor(ceilDiv(planes_, atOnce) * (count_ / planes_), nanosecondsEach,
                     [&](int64_t first, int64_t last, int worker) {
                         compute({input, output, {first, last}, internals, worker});
                     });
}

void ResizeRows::compute(const Task& task) const {
    if (planesAtOnce_ > 0) return filterPlanes(task);
    if (isNearest_) return copyNearest(task);
    type_ == DataType::Float32 ? interpolate(task, floatWeights_) : interpolate(task, filters_.back()->weights);
}

/// Calls `visit(filter, position, inputStride)` for each axis outside a row. One that doesn't change has no filter.
template <typename Visitor>
void ResizeRows::forOuterAxes(int64_t row, const Visitor& visit) const {
    int64_t stride = inputLength_;
    for (size_t k = order_.size() - 1; k-- > 0;) {
        const ResizeAxis& axis = axes_[order_[k]];
        visit(filters_[k], row % axis.output, stride);
        row /= axis.output;
        stride *= axis.input;
    }
}

int64_t ResizeRows::nearestRow(int64_t row) const {
    int64_t source = 0;
    forOuterAxes(row, [&](const std::optional<AxisFilter>& filter, int64_t position, int64_t stride) {
        source += (filter ? filter->firsts[position] : position) * stride;
    });
    return source;
}

template <typename T>
TapList<T> ResizeRows::listRows(const Task& task, int64_t row) const {
    TapList<T> sources(task.internals[TapLists], mostTaps_, task.worker);
    sources.reset(0);
    forOuterAxes(row, [&](const std::optional<AxisFilter>& filter, int64_t position, int64_t stride) {
        sources.spread(
            filter ? filter->taps : 1,
            [&](int64_t tap) { return (filter ? filter->firsts[position] + tap : position) * stride; },
            [&](int64_t tap) { return filter ? filter->weights[tap * std::ssize(filter->firsts) + position] : 1.0; });
    });
    return sources;
}

void ResizeRows::copyNearest(const Task& task) const {
    const size_t size = sizeOf(type_);
    const size_t rowBytes = static_cast<size_t>(outputLength_) * size;
    const Slices pixels{filters_.back()->firsts, pixelLength_};
    for (int64_t row = task.rows.first, previous = -1; row < task.rows.last; ++row) {
        const int64_t source = nearestRow(row);
        std::byte* const target = static_cast<std::byte*>(task.output) + row * rowBytes;
        if (std::exchange(previous, source) == source) {
            std::memcpy(target, target - rowBytes, rowBytes);
        } else {
            gatherSlices(pixels, type_, static_cast<const std::byte*>(task.input) + source * size, target,
                         ThreadPool::serial());
        }
    }
}

template <typename T>
void ResizeRows::interpolate(const Task& task, const std::vector<T>& weights) const {
    const AxisFilter& along = *filters_.back();
    const kernels::RowFilter<T> filter{along.firsts.data(), weights.data(), along.taps, std::ssize(along.firsts)};
    T* const blend = static_cast<T*>(task.internals[Blends]) + task.worker * blendLength_;
    for (int64_t row = task.rows.first; row < task.rows.last; ++row) {
        kernels::blend(static_cast<const T*>(task.input), listRows<T>(task, row).taps(), blend, inputLength_);
        kernels::filterRow(blend, filter, static_cast<T*>(task.output) + row * outputLength_, pixelLength_);
    }
}

void ResizeRows::filterPlanes(const Task& task) const {
    const kernels::PlaneFilter filter{planeFirsts_.data(), isNearest_ ? nullptr : floatWeights_.data(),
                                      filters_.back()->taps, outputLength_};
    const auto* const input = static_cast<const float*>(task.input);
    const int64_t planeRows = count_ / planes_;
    for (int64_t index = task.rows.first; index < task.rows.last; ++index) {
        const int64_t plane = index / planeRows * planesAtOnce_;
        const int64_t planes = std::min(planesAtOnce_, planes_ - plane);
        const int64_t row = plane * planeRows + index % planeRows;
        const kernels::Result target{static_cast<float*>(task.output) + row * outputLength_, planeRows * outputLength_};
        if (isNearest_) {
            kernels::filterRows({input + nearestRow(row), planePixels_}, filter, target, planes);
            continue;
        }
        const kernels::Taps<float> sources = listRows<float>(task, row).taps();
        float* const blends = static_cast<float*>(task.internals[Blends]) + task.worker * planesAtOnce_ * blendLength_;
        for (int64_t k = 0; k < planes; ++k) {
            kernels::blend(input + k * planePixels_, sources, blends + k * blendLength_, inputLength_);
        }
        kernels::filterRows({blends, blendLength_}, filter, target, planes);
    }
}

}  // namespace gyre::engine
