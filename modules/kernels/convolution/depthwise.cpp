#include "kernels/convolution/depthwise.hpp"

#include "kernels/convolution/depthwise_3x3.hpp"
#include "kernels/convolution/depthwise_line.hpp"
#include "kernels/convolution/methods.hpp"
#include "kernels/simd.hpp"

namespace gyre::kernels {

namespace {

using engine::ceilDiv;

/// Each vector of channels passes over a band's input, so that should stay in the second cache.
constexpr int64_t kBandFloats = 48 * 1024;
constexpr int64_t kMostBandRows = 32;

}  // namespace

bool DepthwiseConvolution::suits(const ConvolutionShape& shape) {
    return shape.isDepthwise() && shape.axes.size() <= 3 && shape.taps() / shape.axes.back().kernel <= kMaxLines &&
           Panels::layoutFor(shape.taps(), shape.channels).width > 1;
}

double DepthwiseConvolution::cycles(const ConvolutionShape& shape) {
    constexpr double kCyclesPerTap = 0.75;
    constexpr double kCyclesPerStoredVector = 3;
    const auto vectors =
        static_cast<double>(shape.batch * shape.outputPixels() * ceilDiv(shape.channels, vectorLanes()));
    return vectors * (static_cast<double>(shape.taps()) * kCyclesPerTap + kCyclesPerStoredVector);
}

DepthwiseConvolution::DepthwiseConvolution(const ConvolutionShape& shape, int threads)
    : batch_(shape.batch), batchStride_(shape.batchStride), channels_(shape.channels), flipped_(shape.flipped) {
    std::copy_backward(shape.axes.begin(), shape.axes.end(), axes_.end());
    std::copy_backward(shape.axisStrides.begin(), shape.axisStrides.end(), strides_.end());
    const int64_t tasks = tasksFor(cycles(shape), threads);
    lineParts_ = std::min(tasks, batch_ * axes_[0].output * axes_[1].output);
    const bool needsColumns = lineParts_ < std::min<int64_t>(tasks, threads);
    columnParts_ = needsColumns ? std::min(tasks / lineParts_, ceilDiv(axes_[2].output, DepthwiseLine::kTile)) : 1;
    if (shape.axes.size() == 2 && !flipped_ && columnParts_ == 1 && DepthwiseBand::suits(axes_[1]) &&
        DepthwiseBand::suits(axes_[2])) {
        bandRows_ = std::clamp<int64_t>(kBandFloats / (axes_[1].stride * axes_[2].input * channels_), 1, kMostBandRows);
    }
}

void DepthwiseConvolution::run(const float* input, const ConvolutionOperands& operands, float* output,
                               float* /*scratch*/, engine::ThreadPool& pool) const {
    const SplitEpilogue epilogue(operands.epilogue);
    const int64_t planes = axes_[0].output;
    const int64_t rows = axes_[1].output;
    const int64_t width = axes_[2].output;
    pool.run(lineParts_ * columnParts_, [&](int64_t task, int) {
        const IndexRange lines = IndexRange{0, batch_ * planes * rows}.part(task / columnParts_, lineParts_);
        const IndexRange tiles =
            IndexRange{0, ceilDiv(width, DepthwiseLine::kTile)}.part(task % columnParts_, columnParts_);
        const IndexRange columns{tiles.first * DepthwiseLine::kTile,
                                 std::min(width, tiles.last * DepthwiseLine::kTile)};
        for (int64_t line = lines.first; line < lines.last;) {
            const int64_t plane = line / rows;
            const int64_t image = plane / planes;
            const Work work{{input + image * batchStride_, axes_[1].input}, operands.weights, epilogue};
            const int64_t row = line - plane * rows;
            const int64_t count = std::min(rows - row, lines.last - line);
            compute(work, plane - image * planes, {row, row + count}, columns, line * width,
                    output + line * width * channels_);
            line += count;
        }
    });
}

void DepthwiseConvolution::computeRows(Ring input, const ConvolutionOperands& operands, int64_t image, IndexRange rows,
                                       float* target) const {
    const SplitEpilogue epilogue(operands.epilogue);
    const int64_t width = axes_[2].output;
    compute({input, operands.weights, epilogue}, 0, rows, {0, width}, (image * axes_[1].output + rows.first) * width,
            target);
}

void DepthwiseConvolution::compute(const Work& work, int64_t plane, IndexRange rows, IndexRange columns, int64_t pixel,
                                   float* target) const {
    const bool slides = bandRows_ > 0 && !work.epilogue.quick.residual.data;
    for (int64_t row = rows.first; row < rows.last; row += slides ? bandRows_ : 1) {
        const int64_t done = (row - rows.first) * axes_[2].output;
        if (slides) {
            computeBand(work, {row, std::min(rows.last, row + bandRows_)}, target + done * channels_);
        } else {
            computeLine(work, plane, row, columns, pixel + done, target + done * channels_);
        }
    }
}

void DepthwiseConvolution::computeBand(const Work& work, IndexRange rows, float* target) const {
    const IndexRange reach = axes_[1].reach(rows);
    std::array<const float*, 2 * kMostBandRows + 1> lines;
    for (int64_t y = reach.first; y < reach.last; ++y) {
        lines[y - reach.first] =
            y >= 0 && y < axes_[1].input ? work.input.data + work.input.slotOf(y) * strides_[1] : nullptr;
    }
    convolveBand(
        {lines.data(), axes_[1].stride, rows.size(), strides_[2], axes_[2], work.weights, target, work.epilogue.quick});
    work.epilogue.finish({target, channels_}, 0, 0, rows.size() * axes_[2].output, channels_);
}

void DepthwiseConvolution::computeLine(const Work& work, int64_t plane, int64_t row, IndexRange columns, int64_t pixel,
                                       float* target) const {
    const auto& [planeAxis, rowAxis, columnAxis] = axes_;
    const IndexRange planeTaps = planeAxis.tapsInside(plane);
    const IndexRange rowTaps = rowAxis.tapsInside(row);
    std::array<DepthwiseLine::Source, kMaxLines> sources;
    size_t count = 0;
    for (int64_t planeTap = planeTaps.first; planeTap < planeTaps.last; ++planeTap) {
        const int64_t planeOffset = (planeAxis.start(plane) + planeTap * planeAxis.dilation) * strides_[0];
        for (int64_t rowTap = rowTaps.first; rowTap < rowTaps.last; ++rowTap) {
            const int64_t y = work.input.slotOf(rowAxis.start(row) + rowTap * rowAxis.dilation);
            const int64_t tap = (planeTap * rowAxis.kernel + rowTap) * columnAxis.kernel;
            sources[count++] = {work.input.data + planeOffset + y * strides_[1],
                                flipped_ ? work.weights.depth - 1 - tap : tap};
        }
    }
    const Result result{target, channels_};
    convolveLine({{sources.data(), count},
                  flipped_ ? -1 : 1,
                  strides_[2],
                  columnAxis,
                  columns,
                  work.weights,
                  result,
                  work.epilogue.quick.from(pixel, 0)});
    work.epilogue.finish(result, columns.first, 0, columns.size(), channels_);
}

}  // namespace gyre::kernels
