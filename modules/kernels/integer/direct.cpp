#include "core/memory.hpp"
#include "kernels/integer/convolution.hpp"
#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/direct.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Makes `count` pixels of three planes that lie `plane` apart.
void interleavePlanes(const uint8_t* source, int64_t plane, int64_t count, uint8_t* target) {
    const hn::CappedTag<uint8_t, 32> d;
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    if (count < lanes) {
        for (int64_t k = 0; k < 3 * count; ++k) target[k] = source[k % 3 * plane + k / 3];
        return;
    }
    for (int64_t next = 0; next < count; next += lanes) {
        const int64_t k = std::min(next, count - lanes);
        hn::StoreInterleaved3(hn::LoadU(d, source + k), hn::LoadU(d, source + plane + k),
                              hn::LoadU(d, source + 2 * plane + k), d, target + 3 * k);
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

using engine::ceilDiv, engine::checkedMultiply, engine::roundUp;

HWY_EXPORT(interleavePlanes);

namespace {

/// A staged band is made this large if it has few channels, so that few of its rows are copied for its neighbours too.
constexpr int64_t kSmallestBandBytes = 8 * 1024;
constexpr int64_t kMostBandPixels = 1024;

/// Follows each offset with `count` - 1 more, `step` apart.
void expand(std::vector<int64_t>& offsets, int64_t count, int64_t step) {
    std::vector<int64_t> expanded;
    expanded.reserve(offsets.size() * static_cast<size_t>(count));
    for (const int64_t offset : offsets) {
        for (int64_t k = 0; k < count; ++k) expanded.push_back(offset + k * step);
    }
    offsets = std::move(expanded);
}

}  // namespace

ByteMatrix IntegerConvolutionShape::weightMatrix() const {
    int64_t taps = 1;
    for (const WindowAxis& axis : window) taps *= axis.kernel;
    const int64_t lastTaps = window.back().kernel, perGroup = channels / groups;
    if (isDepthwise()) {
        return {.columns = filters,
                .columnStride = taps,
                .channels = taps / lastTaps,
                .channelStride = lastTaps,
                .taps = lastTaps};
    }
    const bool rowsAreRuns = groups == 1 && window.back().dilation == 1;
    return {.columns = filters / groups,
            .columnStride = perGroup * taps,
            .channels = perGroup,
            .channelStride = taps,
            .taps = taps,
            .runLength = perGroup * (rowsAreRuns ? lastTaps : 1)};
}

IntegerDirect::IntegerDirect(IntegerConvolutionShape shape, int threads)
    : shape_(std::move(shape)), matrix_(shape_.weightMatrix()), threads_(threads) {
    simplify();
    const std::vector<WindowAxis>& window = shape_.window;
    isStaged_ = shape_.isSigned || shape_.isPlanar || std::ranges::any_of(window, &WindowAxis::readsPadding);
    inputSteps_.assign(window.size(), shape_.isPlanar ? 1 : shape_.channels);
    steps_.assign(window.size(), shape_.channels);
    for (size_t axis = window.size() - 1; axis > 0; --axis) {
        const WindowAxis& along = window[axis];
        inputSteps_[axis - 1] = inputSteps_[axis] * along.input;
        steps_[axis - 1] =
            checkedMultiply(steps_[axis], isStaged_ ? along.reach({0, along.output}).size() : along.input);
        inputPixels_ *= along.input;
        rowPixels_ *= along.output;
    }
    inputPixels_ *= window[0].input;

    const int64_t outer = window[0].output, quads = matrix_.quads();
    const int64_t panels = shape_.groups * ceilDiv(matrix_.columns, BytePanels::kWidth);
    const IntegerTasks tasks(shape_.batch * outer * rowPixels_, shape_.channels, shape_.batch * outer, quads,
                             shape_.filters, panels, threads);
    isSerial_ = tasks.rowParts * tasks.panelParts == 1;
    panelParts_ = tasks.panelParts;
    int64_t pixels = rowsPerBlock(quads, shape_.filters);
    if (isStaged_) {
        pixels = std::clamp(kSmallestBandBytes / std::max<int64_t>(shape_.channels, 1), pixels, kMostBandPixels);
    }
    bandsPerImage_ =
        std::max(ceilDiv(outer, std::max<int64_t>(pixels / rowPixels_, 1)), ceilDiv(tasks.rowParts, shape_.batch));
    if (shape_.batch < tasks.rowParts)
        bandsPerImage_ = roundUp(bandsPerImage_, std::min<int64_t>(tasks.rowParts, threads));
    bandsPerImage_ = std::min(bandsPerImage_, outer);
    if (isStaged_) {
        const int64_t bytes = checkedMultiply(window[0].reach({0, ceilDiv(outer, bandsPerImage_)}).size(), steps_[0]);
        bandBytes_ = engine::checkedAdd(bytes, 2 * engine::kReadableSlack) / 64 * 64;
    }
}

/// Gives the first axis as many positions as it can have.
void IntegerDirect::simplify() {
    std::vector<WindowAxis>& window = shape_.window;
    if (std::ranges::all_of(window, &WindowAxis::isIdentity)) {
        int64_t pixels = shape_.isPlanar ? 1 : std::exchange(shape_.batch, 1);
        for (const WindowAxis& axis : window) pixels *= axis.input;
        window = {{.input = pixels, .output = pixels}};
    }
    while (window.size() > 1 && window[0].isIdentity() && window[0].input == 1) window.erase(window.begin());
}

size_t IntegerDirect::scratchBytes() const { return static_cast<size_t>(checkedMultiply(bandBytes_, threads_)); }

void IntegerDirect::prepare(size_t memoryLimit) {
    const int64_t bandRows = ceilDiv(shape_.window[0].output, bandsPerImage_);
    engine::checkMemory(static_cast<size_t>(bandRows * rowPixels_ + matrix_.quads()) * sizeof(int64_t), memoryLimit);
    if (matrix_.depth() == 0) return rowOffsets_.assign(static_cast<size_t>(bandRows * rowPixels_), 0);
    rowOffsets_ = quadOffsets_ = {0};
    for (size_t axis = 0; axis < shape_.window.size(); ++axis) {
        const WindowAxis& along = shape_.window[axis];
        const int64_t outputs = axis == 0 ? bandRows : along.output;
        expand(rowOffsets_, outputs, outputs > 1 ? along.stride * steps_[axis] : 0);
        const bool isInRun = axis + 1 == shape_.window.size() && matrix_.runLength > matrix_.channels;
        if (!isInRun && along.kernel > 1) expand(quadOffsets_, along.kernel, along.dilation * steps_[axis]);
    }
    expand(quadOffsets_, ceilDiv(matrix_.runLength, 4), 4);
}

void IntegerDirect::stage(size_t axis, IndexRange positions, const uint8_t* source, uint8_t zeroPoint,
                          uint8_t* target) const {
    const int64_t step = steps_[axis];
    const int64_t first = std::clamp<int64_t>(0, positions.first, positions.last);
    const int64_t last = std::clamp(shape_.window[axis].input, first, positions.last);
    std::memset(target, zeroPoint, static_cast<size_t>((first - positions.first) * step));
    target += (first - positions.first) * step;
    const int64_t count = last - first;
    if (count > 0) source += first * inputSteps_[axis];
    if (axis + 1 < shape_.window.size()) {
        const WindowAxis& next = shape_.window[axis + 1];
        for (int64_t k = 0; k < count; ++k) {
            stage(axis + 1, next.reach({0, next.output}), source + k * inputSteps_[axis], zeroPoint, target + k * step);
        }
    } else if (shape_.isPlanar) {
        HWY_DYNAMIC_DISPATCH(interleavePlanes)(source, inputPixels_, count, target);
        if (shape_.isSigned) flipSigns(target, target, count * step);
    } else if (shape_.isSigned) {
        flipSigns(source, target, count * step);
    } else {
        std::copy_n(source, count * step, target);
    }
    std::memset(target + count * step, zeroPoint, static_cast<size_t>((positions.last - last) * step));
}

/// `band` counts through all images, and `panels` through all groups.
void IntegerDirect::runBand(const IntegerConvolutionArgs& args, int64_t band, IndexRange panels, int worker) const {
    const WindowAxis& outer = shape_.window[0];
    const int64_t image = band / bandsPerImage_;
    const IndexRange outputs = IndexRange{0, outer.output}.part(band % bandsPerImage_, bandsPerImage_);
    const uint8_t* source = args.input + image * inputPixels_ * shape_.channels;
    if (isStaged_ && shape_.channels > 0) {
        uint8_t* staged = static_cast<uint8_t*>(args.scratch) + worker * bandBytes_;
        stage(0, outer.reach(outputs), source, static_cast<uint8_t>(args.zeroPoint), staged);
        source = staged;
    } else if (!isStaged_) {
        source += outer.start(outputs.first) * steps_[0];
    }

    const int64_t firstRow = (image * outer.output + outputs.first) * rowPixels_;
    const int64_t pixels = outputs.size() * rowPixels_, perGroup = args.weights.count();
    const int64_t blocks = ceilDiv(pixels, rowsPerBlock(args.weights.quads(), shape_.filters));
    for (int64_t block = 0; block < blocks; ++block) {
        const IndexRange rows = IndexRange{0, pixels}.part(block, blocks);
        for (int64_t group = panels.first / perGroup; group * perGroup < panels.last; ++group) {
            const IndexRange own{std::max<int64_t>(panels.first - group * perGroup, 0),
                                 std::min(panels.last - group * perGroup, perGroup)};
            const GatheredBytes windows{source + group * matrix_.channels, args.zeroPoint, &rowOffsets_[rows.first],
                                        rows.size(), quadOffsets_.data()};
            multiplyRows(windows, args.weights.advanced(group), own, args.epilogue, firstRow + rows.first,
                         group * matrix_.columns);
        }
    }
}

void IntegerDirect::run(const IntegerConvolutionArgs& args, engine::ThreadPool& pool) const {
    const int64_t bands = shape_.batch * bandsPerImage_;
    const IndexRange panels{0, shape_.groups * args.weights.count()};
    (isSerial_ ? engine::ThreadPool::serial() : pool).run(bands * panelParts_, [&](int64_t task, int worker) {
        runBand(args, task % bands, panels.part(task / bands, panelParts_), worker);
    });
}

}  // namespace gyre::kernels
#endif
