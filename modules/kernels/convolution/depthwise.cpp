#include "kernels/convolution/depthwise.hpp"

#include "kernels/convolution/methods.hpp"
#include "kernels/copy.hpp"
#include "kernels/simd.hpp"

#include <numeric>
#include <optional>
#include <utility>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;
using Segment = DepthwiseWindows::Segment;

/// The tables of a block lie on the stack.
constexpr int64_t kMostRows = 64;
constexpr int64_t kMostSources = 1024;
constexpr int64_t kMostSegments = 256;

/// The 3x3 kernel passes over a block's input once for each vector of channels, so that should stay in the second
/// cache.
constexpr int64_t kBlockFloats = 48 * 1024;
/// The pixels of a staged block, in the input or the output, whichever is larger.
constexpr int64_t kStagedPixels = 1024;
/// Neighbouring blocks both copy the rows that they share; this keeps those a small part.
constexpr int64_t kRowsPerSharedRow = 4;
/// A block's tables serve this many vectors of channels, if the threads have blocks enough.
constexpr int64_t kStagedVectors = 4;
/// An output that reads so many rows repays the staging of a channels-last input. Measured on 5x5 and 7x7 kernels.
constexpr int64_t kFewestStagedRows = 7;
/// Fewer outputs than this share too few pixels to be worth a sliding tile.
constexpr int64_t kFewestSlidingOutputs = 5;

/// The most taps of one output.
int64_t tapsOf(const WindowAxis& axis, bool transposed) {
    return transposed ? ceilDiv(axis.kernel, axis.stride / std::gcd(axis.stride, axis.dilation)) : axis.kernel;
}

/// The most lines of the input that one line of the output reads.
int64_t sourcesPerRow(const ConvolutionShape& shape) {
    int64_t lines = 1;
    for (size_t index = 0; index + 1 < shape.axes.size(); ++index) {
        lines *= std::min(shape.axes[index].input, tapsOf(shape.axes[index], shape.transposed));
    }
    return lines;
}

/// The most inputs from the first that so many consecutive outputs read to the last.
int64_t longestReach(const WindowAxis& axis, bool transposed, int64_t outputs) {
    return std::min(axis.input,
                    transposed ? (outputs + axis.span()) / axis.stride + 2 : axis.reach({0, outputs}).size());
}

}  // namespace

bool DepthwiseConvolution::suits(const ConvolutionShape& shape) {
    const auto hasFewPhases = [](const WindowAxis& axis) { return axis.stride <= kMostSegments; };
    return shape.isDepthwise() && shape.axes.size() <= 3 && sourcesPerRow(shape) <= kMostSources &&
           (!shape.transposed || std::ranges::all_of(shape.axes, hasFewPhases));
}

bool DepthwiseConvolution::stagesInput(const ConvolutionShape& shape) {
    return shape.channelStride != 1 ||
           (shape.axes.size() == 2 && sourcesPerRow(shape) >= kFewestStagedRows * shape.axes[0].stride &&
            shape.axes[1].kernel >= kFewestStagedRows);
}

double DepthwiseConvolution::cycles(const ConvolutionShape& shape, bool writesDense) {
    constexpr double kCyclesPerTap = 0.75;
    constexpr double kCyclesPerStoredVector = 3;
    const auto outputs = static_cast<double>(shape.outputPixels());
    double perVector = shape.tapsInsideImage() * kCyclesPerTap + outputs * kCyclesPerStoredVector;
    if (writesDense) perVector += outputs * kCyclesPerTransposedVector;
    if (shape.channelStride != 1) {
        // Each plane of the output stages all the planes that it reads.
        const WindowAxis planes = shape.axes.size() == 3 ? shape.axes[0] : WindowAxis();
        const int64_t staged = planes.output * longestReach(planes, shape.transposed, 1);
        const int64_t planePixels = shape.inputPixels() / planes.input;
        perVector += static_cast<double>(planePixels) * static_cast<double>(staged) * kCyclesPerTransposedVector;
    }
    return perVector * static_cast<double>(shape.batch * ceilDiv(shape.channels, vectorLanes()));
}

DepthwiseConvolution::DepthwiseConvolution(const ConvolutionShape& shape, const ConvolutionOptions& options)
    : batch_(shape.batch),
      batchStride_(shape.batchStride),
      channels_(shape.channels),
      channelStride_(shape.channelStride),
      writesDense_(options.wantsDenseOutput),
      blockChannels_(shape.channels),
      tasks_(tasksFor(cycles(shape, writesDense_), options.threads)) {
    const size_t missing = axes_.size() - shape.axes.size();
    for (size_t index = 0; index < axes_.size(); ++index) {
        axes_[index] = PhasedAxis(index < missing ? WindowAxis() : shape.axes[index - missing], shape.transposed);
    }
    std::copy_backward(shape.axisStrides.begin(), shape.axisStrides.end(), strides_.end());
    is3x3_ = shape.axes.size() == 2 && !shape.transposed && std::ranges::all_of(shape.axes, Depthwise3x3::suits);

    // Outputs that lie a dilation apart read the same pixels, as neighbours do without a dilation.
    const WindowAxis& window = axes_[2].phases[0].window;
    const int64_t common = std::gcd(window.stride, window.dilation);
    const int64_t step = window.dilation / common;
    if (window.stride <= 2 * common && tapsOf(axes_[2].whole, shape.transposed) >= 3 &&
        window.output >= step * kFewestSlidingOutputs) {
        slidingStep_ = step;
    }
    chooseBlocks(shape, tasks_);
}

void DepthwiseConvolution::chooseBlocks(const ConvolutionShape& shape, int64_t tasks) {
    const WindowAxis& rows = axes_[1].whole;
    const WindowAxis& columns = axes_[2].whole;
    const bool isStaged = stagesInput(shape) || writesDense_;
    const int64_t lanes = vectorLanes();
    const auto strideOf = [&](const WindowAxis& axis) { return shape.transposed ? 1 : axis.stride; };
    const auto fitting = [&](const WindowAxis& axis, int64_t positions) {
        const int64_t shared = shape.transposed ? axis.span() : (axis.span() - 1) / axis.stride;
        return std::max({positions / strideOf(axis), isStaged ? kRowsPerSharedRow * shared : 0, int64_t{1}});
    };

    const int64_t segments = axes_[2].period * (slidingStep_ > 0 ? slidingStep_ : 2 * columns.kernel + 1);
    int64_t widest = isStaged ? fitting(columns, kStagedPixels) : columns.output;
    if (segments > kMostSegments) widest = std::min(widest, kMostSegments);
    int64_t strips = ceilDiv(columns.output, widest);

    const int64_t linePixels = ceilDiv(columns.output, strips) * strideOf(columns);
    const int64_t tallest = fitting(rows, (isStaged ? kStagedPixels : kBlockFloats / channels_) / linePixels);
    int64_t bands = ceilDiv(rows.output, std::min({tallest, kMostRows, kMostSources / sourcesPerRow(shape)}));

    // Where the threads need more blocks, the channels are divided first, then the rows, then the columns.
    const int64_t planes = batch_ * axes_[0].whole.output;
    int64_t slices = 1;
    if (isStaged) {
        const int64_t vectors = ceilDiv(channels_, lanes);
        blockChannels_ = lanes * std::clamp<int64_t>(planes * bands * strips * vectors / tasks, 1, kStagedVectors);
        slices = ceilDiv(channels_, blockChannels_);
    }
    if (!isStaged || planes * slices * strips * bands < tasks / 2) {
        bands = std::min(rows.output, engine::roundUp(bands, ceilDiv(tasks, planes * slices * strips)));
        constexpr int64_t kNarrowestStrip = 28;
        strips = std::max(strips, std::min(tasks / (planes * slices * bands), columns.output / kNarrowestStrip));
    }
    blockRows_ = ceilDiv(rows.output, bands);
    blockColumns_ = ceilDiv(columns.output, strips);

    if (writesDense_) stagedOutputFloats_ = withSlack(blockRows_ * blockColumns_ * lanes);
    if (!stagesInput(shape)) return;
    stagedInputFloats_ =
        withSlack(longestReach(axes_[0].whole, shape.transposed, 1) * longestReach(rows, shape.transposed, blockRows_) *
                  longestReach(columns, shape.transposed, blockColumns_) * lanes);
}

void DepthwiseConvolution::run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
                               engine::ThreadPool& pool) const {
    const SplitEpilogue epilogue(operands.epilogue);
    const int64_t planes = axes_[0].whole.output;
    const int64_t height = axes_[1].whole.output;
    const int64_t width = axes_[2].whole.output;
    const std::array counts{batch_, ceilDiv(channels_, blockChannels_), planes, ceilDiv(height, blockRows_),
                            ceilDiv(width, blockColumns_)};
    forEachGridPoint(counts, tasks_, pool, [&](const std::array<int64_t, 5>& at, int worker) {
        const auto [image, slice, plane, band, strip] = at;
        const IndexRange rows = blockOf(band, blockRows_, height);
        const IndexRange columns = blockOf(strip, blockColumns_, width);
        const int64_t imagePixel = image * planes * height * width;
        const int64_t pixel = (plane * height + rows.first) * width + columns.first;
        compute({.input = {input + image * batchStride_, axes_[1].whole.input},
                 .weights = operands.weights,
                 .epilogue = epilogue,
                 .plane = plane,
                 .rows = rows,
                 .columns = columns,
                 .channels = blockOf(slice, blockChannels_, channels_),
                 .pixel = imagePixel + pixel,
                 .target = output + imagePixel * channels_ + pixel * (writesDense_ ? 1 : channels_),
                 .scratch = scratch + worker * scratchFloats()});
    });
}

void DepthwiseConvolution::computeRows(Ring input, const ConvolutionOperands& operands, int64_t image, IndexRange rows,
                                       float* target) const {
    const SplitEpilogue epilogue(operands.epilogue);
    const int64_t width = axes_[2].whole.output;
    for (int64_t row = rows.first; row < rows.last; row += blockRows_) {
        for (int64_t column = 0; column < width; column += blockColumns_) {
            compute({.input = input,
                     .weights = operands.weights,
                     .epilogue = epilogue,
                     .plane = 0,
                     .rows = {row, std::min(rows.last, row + blockRows_)},
                     .columns = {column, std::min(width, column + blockColumns_)},
                     .channels = {0, channels_},
                     .pixel = (image * axes_[1].whole.output + row) * width + column,
                     .target = target + ((row - rows.first) * width + column) * channels_,
                     .scratch = nullptr});
        }
    }
}

void DepthwiseConvolution::compute(const Work& work) const {
    Reach reach{{IndexRange(), IndexRange(), axes_[2].inputsOf(work.columns)}, strides_};
    if (stagedInputFloats_ > 0) {
        reach.ranges[0] = axes_[0].inputsOf({work.plane, work.plane + 1});
        reach.ranges[1] = axes_[1].inputsOf(work.rows);
        reach.strides[2] = work.weights.width;
        for (size_t index = 2; index > 0; --index) {
            reach.strides[index - 1] = reach.strides[index] * reach.ranges[index].size();
        }
    }
    is3x3_ && !work.epilogue.quick.residual.data ? compute3x3(work, reach) : computeSegments(work, reach);
}

void DepthwiseConvolution::compute3x3(const Work& work, const Reach& reach) const {
    const WindowAxis& rows = axes_[1].whole;
    const IndexRange lines = rows.reach(work.rows);
    std::array<int64_t, 2 * kMostRows + 1> offsets;
    for (int64_t y = lines.first; y < lines.last; ++y) {
        offsets[y - lines.first] = y >= 0 && y < rows.input
                                       ? (work.input.slotOf(y) - reach.ranges[1].first) * reach.strides[1]
                                       : Depthwise3x3::kPadding;
    }
    Depthwise3x3 windows{offsets.data(), rows.stride, axes_[2].whole};
    windows.columns.padBefore = reach.ranges[2].first - windows.columns.start(work.columns.first);
    windows.columns.input = reach.ranges[2].size();
    windows.columns.output = work.columns.size();
    forEachBlock(work, reach, [&](const DepthwiseBlock& block) { convolveBlock(block, windows); });
}

void DepthwiseConvolution::computeSegments(const Work& work, const Reach& reach) const {
    const auto& [planeAxis, rowAxis, columnAxis] = axes_;
    std::array<DepthwiseWindows::Source, kMostSources> sources;
    std::array<int64_t, kMostRows + 1> sourceStarts;
    int64_t count = sourceStarts[0] = 0;
    const PhasedAxis::Taps planes = planeAxis.tapsOf(work.plane);
    for (int64_t row = 0; row < work.rows.size(); sourceStarts[++row] = count) {
        const PhasedAxis::Taps lines = rowAxis.tapsOf(work.rows.first + row);
        for (int64_t i = 0; i < planes.count; ++i) {
            const int64_t z = planes.input + i * planeAxis.inputStep - reach.ranges[0].first;
            const int64_t planeTap = (planes.tap + i * planeAxis.tapStep) * rowAxis.whole.kernel;
            for (int64_t j = 0; j < lines.count; ++j) {
                const int64_t y = work.input.slotOf(lines.input + j * rowAxis.inputStep) - reach.ranges[1].first;
                sources[count++] = {z * reach.strides[0] + y * reach.strides[1],
                                    (planeTap + lines.tap + j * rowAxis.tapStep) * columnAxis.whole.kernel};
            }
        }
    }

    std::array<Segment, kMostSegments> segments;
    const int64_t step = std::max<int64_t>(slidingStep_, 1);
    const DepthwiseWindows windows{
        .sources = sources.data(),
        .sourceStarts = sourceStarts.data(),
        .segments = {segments.data(), listSegments(work.columns, reach.ranges[2].first, segments.data())},
        .outputStep = step * columnAxis.period,
        .advance = step * columnAxis.phases[0].window.stride,
        .dilation = columnAxis.inputStep,
        .tapStep = columnAxis.tapStep,
        .slides = slidingStep_ > 0};
    forEachBlock(work, reach, [&](const DepthwiseBlock& block) { convolveBlock(block, windows); });
}

size_t DepthwiseConvolution::listSegments(IndexRange columns, int64_t origin, Segment* segments) const {
    const PhasedAxis& axis = axes_[2];
    size_t count = 0;
    for (int64_t phase = 0; phase < axis.period; ++phase) {
        const auto& [window, firstTap] = axis.phases[phase];
        const IndexRange own = axis.outputsOf(phase, columns);
        const auto columnOf = [&](int64_t output) { return output * axis.period + phase - columns.first; };
        for (int64_t output = own.first; output < std::min(own.last, own.first + slidingStep_); ++output) {
            const int64_t start = window.start(output);
            const auto pixelsBefore = [&, dilation = window.dilation](int64_t position) {
                return ceilDiv(std::max<int64_t>(position - start, 0), dilation);
            };
            segments[count++] = {columnOf(output),
                                 ceilDiv(own.last - output, slidingStep_),
                                 start - origin,
                                 firstTap,
                                 window.kernel,
                                 pixelsBefore(0),
                                 pixelsBefore(window.input)};
        }
        for (int64_t output = own.first, end = 0; slidingStep_ == 0 && output < own.last; output = end) {
            end = std::min(own.last, endOfSameTaps(window, output));
            const IndexRange taps = window.tapsInside(output);
            const int64_t start = window.start(output) + taps.first * window.dilation - origin;
            segments[count++] = {
                columnOf(output), end - output, start, firstTap + taps.first * axis.tapStep, taps.size(), 0, 0};
        }
    }
    return count;
}

void DepthwiseConvolution::forEachBlock(const Work& work, const Reach& reach, Convolve convolve) const {
    const int64_t lanes = work.weights.width;
    const int64_t width = axes_[2].whole.output;
    const int64_t imagePixels = axes_[0].whole.output * axes_[1].whole.output * width;
    const int64_t rows = work.rows.size();
    const int64_t columns = work.columns.size();
    const auto& [planeRange, rowRange, columnRange] = reach.ranges;
    const float* const input = work.input.data + planeRange.first * strides_[0] + rowRange.first * strides_[1] +
                               columnRange.first * strides_[2];
    float* const staged = work.scratch;
    const int64_t step = scratchFloats() > 0 ? lanes : channels_;

    std::optional<StridedCopy> copyIn;
    std::optional<StridedCopy> copyOut;
    for (int64_t channel = work.channels.first; channel < work.channels.last; channel += step) {
        const int64_t count = std::min(step, work.channels.last - channel);
        DepthwiseBlock block{.input = input + channel * channelStride_,
                             .pixelStride = reach.strides[2],
                             .weights = work.weights.data + channel * work.weights.depth,
                             .taps = work.weights.depth,
                             .channels = count,
                             .rows = rows,
                             .result = {work.target + channel, channels_},
                             .resultRowStride = width * channels_,
                             .epilogue = work.epilogue.quick.from(work.pixel, channel),
                             .residualRowStride = width * work.epilogue.quick.residual.stride};
        if (stagedInputFloats_ > 0) {
            if (!copyIn || count < step) {
                copyIn.emplace(sizeof(float), Shape{planeRange.size(), rowRange.size(), columnRange.size(), count},
                               Shape{strides_[0], strides_[1], strides_[2], channelStride_},
                               Shape{reach.strides[0], reach.strides[1], lanes, 1});
            }
            copyIn->run(std::exchange(block.input, staged), staged);
        }
        if (writesDense_) {
            block.result = {staged + stagedInputFloats_, lanes};
            block.resultRowStride = columns * lanes;
        }
        convolve(block);

        const bool hasGaps = !writesDense_ && columns < width;
        for (int64_t row = 0; work.epilogue.hasRest && row < (hasGaps ? rows : 1); ++row) {
            const Result part = block.result.from(row * width, 0);
            applyEpilogue(work.epilogue.rest.from(0, channel), {part.data, part.stride}, part,
                          hasGaps ? columns : rows * columns, count);
        }
        if (!writesDense_) continue;
        if (!copyOut || count < step) {
            copyOut.emplace(sizeof(float), Shape{rows, columns, count}, Shape{columns * lanes, lanes, 1},
                            Shape{width, 1, imagePixels});
        }
        copyOut->run(block.result.data, work.target + channel * imagePixels);
    }
}

}  // namespace gyre::kernels
