#include "kernels/convolution/direct.hpp"

#include "kernels/convolution/methods.hpp"
#include "kernels/simd.hpp"

#include <array>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;
using engine::checkedMultiply;

/// A band this large spends little on the rows that it shares with its neighbours, and stays in the second cache.
constexpr int64_t kBandFloats = 24 * 1024;
/// Pixels that lie a multiple of this apart fall on few sets of the first cache, too few for all the taps of a tile.
constexpr int64_t kAliasingFloats = 64;
constexpr int64_t kFloatsPerCacheLine = 16;

/// One loop of a copy. Positions outside [0, size) give zeros.
struct CopyAxis {
    IndexRange positions;
    int64_t size;
    int64_t sourceStride;
    int64_t targetStride;
};

/// The target's last stride is 1.
void copyPadded(std::span<const CopyAxis> axes, const float* source, float* target) {
    const auto& [positions, size, sourceStride, targetStride] = axes.front();
    const int64_t before = std::clamp<int64_t>(-positions.first, 0, positions.size());
    const int64_t end = std::clamp(size - positions.first, before, positions.size());
    std::fill(target, target + before * targetStride, 0.0f);
    std::fill(target + end * targetStride, target + positions.size() * targetStride, 0.0f);
    if (axes.size() == 1 && end > before) {
        return copyFloats(source + (positions.first + before) * sourceStride, sourceStride, target + before,
                          end - before);
    }
    for (int64_t k = before; k < end; ++k) {
        copyPadded(axes.subspan(1), source + (positions.first + k) * sourceStride, target + k * targetStride);
    }
}

bool readsPadding(const ConvolutionShape& shape) { return std::ranges::any_of(shape.axes, &WindowAxis::readsPadding); }

/// How many more floats the bands of an image hold than its windows read. They are padding and gaps.
double unreadBandFloats(const ConvolutionShape& shape) {
    double padded = 1;
    for (const WindowAxis& axis : shape.axes) padded *= static_cast<double>(axis.reach({0, axis.output}).size());
    const double read = static_cast<double>(shape.outputPixels()) * static_cast<double>(shape.taps());
    return std::max(padded - read, 0.0) * static_cast<double>(shape.channels);
}

}  // namespace

double DirectConvolution::cycles(const ConvolutionShape& shape) {
    // Each tile has a start and an end.
    constexpr double kCyclesPerStoredVector = 2.5;
    constexpr double kCyclesPerCopiedFloat = 0.3;
    const Panels layout = Panels::layoutFor(shape.depth(), shape.groupFilters());
    const auto lanes = static_cast<double>(vectorLanes());
    const auto depth = static_cast<double>(shape.depth());
    const auto vectors = static_cast<double>(layout.width == 1 ? layout.columns : layout.paddedColumns / vectorLanes());
    double perVector = depth * cyclesPerFmaIn(layout);
    // A narrow group uses little of each cache line that it brings in, and its short products are mostly overhead.
    constexpr double kWastedChannels = 3;
    if (shape.groups > 1 && layout.paddedColumns <= vectorLanes()) {
        perVector *= 1 + kWastedChannels / static_cast<double>(shape.groupChannels());
    }
    if (layout.width == 1 && shape.taps() == 1) perVector = depth / lanes + kCyclesPerStoredVector;
    const auto pixels = static_cast<double>(shape.batch * shape.outputPixels());
    const double copies = readsPadding(shape) ? static_cast<double>(shape.batch) * unreadBandFloats(shape) : 0;
    return copies * kCyclesPerCopiedFloat +
           static_cast<double>(shape.groups) * std::max(pixels * vectors * (perVector + kCyclesPerStoredVector),
                                                        static_cast<double>(layout.size()) * kCyclesPerFetchedFloat);
}

bool DirectConvolution::suitsRows(const ConvolutionShape& shape) {
    // Smaller images are taken several at a time.
    return shape.axes.size() == 2 && 2 * shape.outputPixels() > GatheredRows::kMaxCount && hasResidentWeights(shape);
}

DirectConvolution::DirectConvolution(const ConvolutionShape& shape, int threads)
    : channels_(shape.channels),
      channelStride_(shape.channelStride),
      filters_(shape.filters),
      groups_(shape.groups),
      taps_(shape.taps()),
      pixels_(shape.batch * shape.outputPixels()),
      sourceChannelStride_(shape.channelStride) {
    axes_.reserve(shape.axes.size() + 1);
    strides_.reserve(shape.axes.size() + 1);
    axes_.push_back({.input = shape.batch, .output = shape.batch});
    strides_.push_back(shape.batchStride);
    axes_.insert(axes_.end(), shape.axes.begin(), shape.axes.end());
    strides_.insert(strides_.end(), shape.axisStrides.begin(), shape.axisStrides.end());

    Panels layout = Panels::layoutFor(shape.depth(), shape.groupFilters());
    panelCount_ = layout.count();
    blockRows_ = rowsPerBlock(layout);
    chooseSource(shape);
    tabulate(shape);

    // All the groups' panels, as if they were one matrix.
    layout.columns = groups_ * panelCount_ * layout.width;
    layout.paddedColumns *= groups_;
    const ProductTasks tasks(pixels_, channels_, layout, threads);
    pixelParts_ = tasks.rowParts;
    panelParts_ = source_ == Source::Input ? tasks.panelParts : std::min<int64_t>(tasks.panelParts, threads);
    if (source_ == Source::Band && pixels_ / rowPixels_ < pixelParts_) {
        panelParts_ = std::min<int64_t>(groups_ * panelCount_, threads);
        pixelParts_ = pixels_ / rowPixels_;
    }
}

std::string DirectConvolution::name() const {
    if (source_ == Source::Band) return "direct, in bands";
    return taps_ == 1 ? "pointwise" : "direct";
}

void DirectConvolution::chooseSource(const ConvolutionShape& shape) {
    const bool aliases = taps_ > 4 && channelStride_ == 1 && channels_ % (2 * kAliasingFloats) == 0;
    if (readsPadding(shape) || (aliases && unreadBandFloats(shape) == 0)) return layOutBand(shape);
    sourceStrides_ = strides_;
}

void DirectConvolution::layOutBand(const ConvolutionShape& shape) {
    source_ = Source::Band;
    bandAxis_ = shape.batch > 1 && shape.outputPixels() * 2 <= blockRows_ ? 0 : 1;
    const WindowAxis& banded = axes_[bandAxis_];
    rowPixels_ = bandAxis_ == 0 ? shape.outputPixels() : shape.outputPixels() / banded.output;
    bandIsPlanar_ = channels_ == 1 || (strides_.back() != 0 && std::abs(strides_.back()) < std::abs(channelStride_));

    sourceStrides_.assign(axes_.size(), 0);
    int64_t stride = bandIsPlanar_ ? 1 : channels_ + (channels_ % kAliasingFloats == 0 ? kFloatsPerCacheLine : 0);
    for (size_t index = axes_.size(); index-- > bandAxis_ + 1;) {
        sourceStrides_[index] = stride;
        stride = checkedMultiply(stride, axes_[index].reach({0, axes_[index].output}).size());
    }
    sourceStrides_[bandAxis_] = stride;

    const int64_t rowFloats = checkedMultiply(checkedMultiply(stride, banded.stride), bandIsPlanar_ ? channels_ : 1);
    const int64_t wanted =
        std::max({kBandFloats / rowFloats, blockRows_ / rowPixels_, ceilDiv(banded.span(), banded.stride)});
    bandRows_ = std::min(wanted, banded.output);
    const int64_t floats = checkedMultiply(stride, banded.reach({0, bandRows_}).size());
    sourceChannelStride_ = bandIsPlanar_ ? floats : 1;
    scratchFloats_ = withSlack(checkedMultiply(floats, bandIsPlanar_ ? channels_ : 1));
}

void DirectConvolution::tabulate(const ConvolutionShape& shape) {
    std::vector<GridAxis> tapGrid;
    for (size_t index = source_ == Source::Band ? bandAxis_ : 0; index < axes_.size(); ++index) {
        const WindowAxis& axis = axes_[index];
        const GridAxis windows{axis.output, axis.stride * sourceStrides_[index]};
        if (!windowGrid_.empty() &&
            (windowGrid_.back().size == 1 || windowGrid_.back().step == windows.size * windows.step)) {
            windowGrid_.back() = {windowGrid_.back().size * windows.size, windows.step};
        } else {
            windowGrid_.push_back(windows);
        }
        if (axis.kernel > 1) tapGrid.push_back({axis.kernel, axis.dilation * sourceStrides_[index]});
    }
    if (taps_ == 1) return;
    tapGrid.insert(shape.tapsInnermost ? tapGrid.begin() : tapGrid.end(),
                   {shape.groupChannels(), sourceChannelStride_});
    depthOffsets_.resize(static_cast<size_t>(shape.depth()));
    gridOffsets(tapGrid, {0, shape.depth()}, depthOffsets_.data());
}

void DirectConvolution::run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
                            engine::ThreadPool& pool) const {
    if (pixelParts_ * panelParts_ == 1) return computePixels(input, operands, {0, pixels_}, output, scratch);
    pool.run(pixelParts_ * panelParts_, [&](int64_t task, int worker) {
        const IndexRange rows = IndexRange{0, pixels_ / rowPixels_}.part(task / panelParts_, pixelParts_);
        const IndexRange panels = IndexRange{0, groups_ * panelCount_}.part(task % panelParts_, panelParts_);
        const IndexRange pixels{rows.first * rowPixels_, rows.last * rowPixels_};
        compute({input, operands, panels, scratch + worker * scratchFloats_}, pixels, output + pixels.first * filters_);
    });
}

void DirectConvolution::compute(const Work& work, IndexRange pixels, float* target) const {
    if (source_ == Source::Input) return multiply(work, work.input, pixels, pixels.first, target);
    for (int64_t pixel = pixels.first, count = 0; pixel < pixels.last; pixel += count) {
        const int64_t rowsPerImage = axes_[bandAxis_].output;
        const int64_t image = pixel / rowPixels_ / rowsPerImage;
        const int64_t row = pixel / rowPixels_ - image * rowsPerImage;
        const int64_t left = std::min(rowsPerImage - row, (pixels.last - pixel) / rowPixels_);
        const int64_t rows = ceilDiv(left, ceilDiv(left, bandRows_));
        count = rows * rowPixels_;
        copyBand(work.input + image * strides_[0], {row, row + rows}, work.scratch);
        multiply(work, work.scratch, {0, count}, pixel, target + (pixel - pixels.first) * filters_);
    }
}

void DirectConvolution::copyBand(const float* image, IndexRange rows, float* band) const {
    std::array<CopyAxis, Shape::kMaxRank + 1> loops;
    size_t count = 0;
    const CopyAxis channels{{0, channels_}, channels_, channelStride_, sourceChannelStride_};
    if (bandIsPlanar_) loops[count++] = channels;
    for (size_t index = bandAxis_; index < axes_.size(); ++index) {
        const WindowAxis& axis = axes_[index];
        const IndexRange reach = axis.reach(index == bandAxis_ ? rows : IndexRange{0, axis.output});
        loops[count++] = {reach, axis.input, strides_[index], sourceStrides_[index]};
    }
    if (CopyAxis& line = loops[count - 1]; !bandIsPlanar_) {
        if (channelStride_ == 1 && line.sourceStride == channels_ && line.targetStride == channels_) {
            line = {{line.positions.first * channels_, line.positions.last * channels_}, line.size * channels_, 1, 1};
        } else {
            loops[count++] = channels;
        }
    }
    copyPadded({loops.data(), count}, image, band);
}

void DirectConvolution::multiply(const Work& work, const float* source, IndexRange positions, int64_t pixel,
                                 float* target) const {
    const Panels& layout = work.operands.weights;
    const int64_t groupStride = groups_ == 1 ? 0 : channels_ / groups_ * sourceChannelStride_;
    const int64_t firstGroup = groups_ == 1 ? 0 : work.panels.first / panelCount_;
    const int64_t blocks = positions.size() <= blockRows_ ? 1 : ceilDiv(positions.size(), blockRows_);
    std::array<int64_t, GatheredRows::kMaxCount> offsets;
    for (int64_t block = 0; block < blocks; ++block) {
        const IndexRange some = positions.part(block, blocks);
        const int64_t row = some.first - positions.first;
        gridOffsets(windowGrid_, some, offsets.data());
        for (int64_t group = firstGroup; group * panelCount_ < work.panels.last; ++group) {
            const GatheredRows windows{source + group * groupStride, offsets.data(), some.size(),
                                       depthOffsets_.empty() ? nullptr : depthOffsets_.data(), sourceChannelStride_};
            const IndexRange panels{std::max<int64_t>(work.panels.first - group * panelCount_, 0),
                                    std::min(work.panels.last - group * panelCount_, panelCount_)};
            const int64_t column = group * layout.columns;
            multiplyRows(windows, work.operands.weightsOf(group), panels, Result{target, filters_}.from(row, column),
                         work.operands.epilogue.from(pixel + row, column));
        }
    }
}

}  // namespace gyre::kernels
