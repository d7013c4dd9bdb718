// A convolution that multiplies no padding. The output is divided into regions whose windows have the same taps inside
// the image, and its pixels are numbered region after region. For a block of those pixels, each tap of each region is
// one matrix product, which adds to the block's sums. The input is read where it lies.

#include "kernels/convolution/methods.hpp"
#include "kernels/convolution/window_runs.hpp"
#include "kernels/gemm_tiles.hpp"
#include "kernels/simd.hpp"

#include <array>
#include <cmath>
#include <utility>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;

/// A block's sums for one panel take an eighth of the second cache. Each block reads the weights again.
constexpr int64_t kMostBlockPixels = 512;
constexpr int64_t kFewestSharedPixels = 48;
/// The weights of a chunk of channels stay in the second cache while all the regions read them, and so do the next's.
constexpr double kChunkFloats = 48 * 1024;
/// With fewer channels, loading and storing a tile's sums would take a good part of its time.
constexpr int64_t kFewestChunkChannels = 64;

/// The taps of an axis that fall inside the image for some output.
int64_t liveTaps(const WindowAxis& axis) {
    return std::max<int64_t>(axis.tapsInside(0).last - axis.tapsInside(axis.output - 1).first, 0);
}

double liveShare(const ConvolutionShape& shape) {
    double taps = 1;
    for (const WindowAxis& axis : shape.axes) taps *= static_cast<double>(liveTaps(axis));
    return taps / static_cast<double>(shape.taps());
}

class ConvolutionByTaps final : public ConvolutionKernel {
public:
    ConvolutionByTaps(const ConvolutionShape& shape, int threads)
        : shape_(shape),
          layout_(Panels::layoutFor(shape.depth(), shape.groupFilters())),
          pixels_(shape.batch * shape.outputPixels()),
          tasks_(tasksFor(byTapsCycles(shape), threads)),
          // Fetching ahead brings in all the taps, used or not.
          prefetches_(shape.tapsInnermost && liveShare(shape) > 0.5) {
        const int64_t wanted = std::min(ceilDiv(std::min<int64_t>(tasks_, 2 * threads), shape.groups * layout_.count()),
                                        pixels_ / kFewestSharedPixels);
        blocks_ = std::max(ceilDiv(pixels_, kMostBlockPixels), wanted);
        const double liveFloats = std::max(liveShare(shape) * static_cast<double>(shape.taps()), 1.0) * kWidestPanel;
        chunks_ = ceilDiv(shape.groupChannels(),
                          std::max(static_cast<int64_t>(kChunkFloats / liveFloats), kFewestChunkChannels));
        divideOutput();

        std::vector<GridAxis> grid{{ceilDiv(shape.groupChannels(), chunks_), shape.channelStride}};
        channelOffsets_.resize(static_cast<size_t>(grid[0].size));
        gridOffsets(grid, {0, grid[0].size}, channelOffsets_.data());
        const auto fits = [](const WindowAxis& axis) { return axis.span() <= axis.input; };
        if (!shape.tapsInnermost || !std::ranges::all_of(shape.axes, fits)) return;
        for (size_t index = 0; index < shape.axes.size(); ++index) {
            grid.push_back({shape.axes[index].kernel, shape.axes[index].dilation * shape.axisStrides[index]});
        }
        windowOffsets_.resize(static_cast<size_t>(grid[0].size * shape.taps()));
        gridOffsets(grid, {0, std::ssize(windowOffsets_)}, windowOffsets_.data());
    }

    std::string name() const override { return "direct, by taps"; }
    int64_t scratchFloats() const override { return withSlack(ceilDiv(pixels_, blocks_) * kWidestPanel); }
    int64_t preparedFloats() const override { return 1; }
    void prepare(const Panels& weights, float* prepared) const override {
        *prepared = timesZero(weights.data, weights.size() * shape_.groups);
    }

    void run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
             engine::ThreadPool& pool) const override {
        const std::array counts{blocks_, shape_.groups, layout_.count()};
        forEachGridPoint(counts, tasks_, pool, [&](const std::array<int64_t, 3>& at, int worker) {
            const auto [block, group, panel] = at;
            compute(input, operands, IndexRange{0, pixels_}.part(block, blocks_), group, panel, output,
                    scratch + worker * scratchFloats());
        });
    }

private:
    using Grid = std::array<GridAxis, Shape::kMaxRank>;

    /// Consecutive outputs of one axis, and the taps that they have inside the image.
    struct Span {
        IndexRange outputs;
        IndexRange taps;
    };

    /// The part of a region that lies in a block.
    struct Piece {
        std::array<const Span*, Shape::kMaxRank> spans;
        /// Among the region's pixels, and from where on in the block.
        IndexRange pixels;
        int64_t first;
    };

    void divideOutput() {
        std::vector<int64_t> sizes{shape_.batch};
        for (const WindowAxis& axis : shape_.axes) {
            std::vector<Span>& spans = spans_.emplace_back();
            for (int64_t output = 0; output < axis.output; output = spans.back().outputs.last) {
                spans.push_back({{output, endOfSameTaps(axis, output)}, axis.tapsInside(output)});
            }
            std::vector<int64_t> finer;
            for (const int64_t size : sizes) {
                for (const Span& span : spans) finer.push_back(size * span.outputs.size());
            }
            sizes = std::move(finer);
        }
        regionStarts_.push_back(0);
        for (const int64_t size : sizes) regionStarts_.push_back(regionStarts_.back() + size);
    }

    void forEachPiece(IndexRange block, engine::FunctionRef<void(const Piece&)> visit) const {
        auto region = static_cast<size_t>(std::ranges::upper_bound(regionStarts_, block.first) - regionStarts_.begin());
        for (--region; regionStarts_[region] < block.last; ++region) {
            const int64_t start = regionStarts_[region];
            const int64_t first = std::max(start, block.first);
            Piece piece{
                {}, {first - start, std::min(regionStarts_[region + 1], block.last) - start}, first - block.first};
            for (size_t index = spans_.size(), rest = region; index-- > 0; rest /= spans_[index].size()) {
                piece.spans[index] = &spans_[index][rest % spans_[index].size()];
            }
            visit(piece);
        }
    }

    /// For each of the piece's pixels: where the first of its taps lies in the input, and its number in the batch.
    void locate(const Piece& piece, int64_t* offsets, int64_t* numbers) const {
        Grid inputGrid;
        Grid outputGrid;
        int64_t offset = 0;
        int64_t number = 0;
        int64_t stride = 1;
        for (size_t index = spans_.size(); index-- > 0; stride *= shape_.axes[index].output) {
            const WindowAxis& axis = shape_.axes[index];
            const auto& [outputs, taps] = *piece.spans[index];
            const int64_t inputStride = taps.size() > 0 ? shape_.axisStrides[index] : 0;
            inputGrid[index + 1] = {outputs.size(), outputs.size() > 1 ? axis.stride * inputStride : 0};
            outputGrid[index + 1] = {outputs.size(), stride};
            offset += (axis.start(outputs.first) + taps.first * axis.dilation) * inputStride;
            number += outputs.first * stride;
        }
        inputGrid[0] = {shape_.batch, shape_.batchStride};
        outputGrid[0] = {shape_.batch, stride};
        gridOffsets({inputGrid.data(), spans_.size() + 1}, piece.pixels, offsets);
        gridOffsets({outputGrid.data(), spans_.size() + 1}, piece.pixels, numbers);
        for (int64_t k = 0; k < piece.pixels.size(); ++k) {
            offsets[k] += offset;
            numbers[k] += number;
        }
    }

    /// Calls visit(tap, offset from the piece's first tap) for the taps that lie inside the image.
    template <typename Visit>
    void forEachTap(const Piece& piece, const Visit& visit, size_t index = 0, int64_t tap = 0,
                    int64_t offset = 0) const {
        if (index == spans_.size()) return visit(tap, offset);
        const WindowAxis& axis = shape_.axes[index];
        const IndexRange taps = piece.spans[index]->taps;
        for (int64_t own = taps.first; own < taps.last; ++own) {
            forEachTap(piece, visit, index + 1, tap * axis.kernel + own,
                       offset + (own - taps.first) * axis.dilation * shape_.axisStrides[index]);
        }
    }

    int64_t countTaps(const Piece& piece) const {
        int64_t taps = 1;
        for (size_t index = 0; index < spans_.size(); ++index) taps *= piece.spans[index]->taps.size();
        return taps;
    }

    void compute(const float* input, const ConvolutionOperands& operands, IndexRange block, int64_t group,
                 int64_t panel, float* output, float* scratch) const {
        std::array<int64_t, kMostBlockPixels> offsets;
        std::array<int64_t, kMostBlockPixels> numbers;
        int64_t products = 0;
        forEachPiece(block, [&](const Piece& piece) {
            locate(piece, &offsets[piece.first], &numbers[piece.first]);
            products += piece.pixels.size() * countTaps(piece);
        });
        const Rows weights{operands.weightsOf(group).panel(panel), layout_.rowStrideOf(panel)};
        const int64_t columns = layout_.columnsOf(panel);
        const Result sums{scratch, engine::roundUp(columns, vectorLanes())};
        std::fill_n(sums.data, block.size() * sums.stride, 0.0f);

        for (int64_t chunk = 0; chunk < chunks_ && products > 0; ++chunk) {
            const IndexRange channels = IndexRange{0, shape_.groupChannels()}.part(chunk, chunks_);
            addChunk({.input = input + (group * shape_.groupChannels() + channels.first) * shape_.channelStride,
                      .offsets = offsets.data(),
                      .weights = weights.from(channels.first * shape_.channelStep(), 0),
                      .channels = channels.size(),
                      .products = products,
                      .sums = sums},
                     block);
        }
        if (std::isnan(*operands.prepared)) addPadding(weights, block, sums, columns);

        const int64_t filter = group * layout_.columns + panel * layout_.width;
        for (int64_t first = 0, last = 0; first < block.size(); first = last) {
            while (++last < block.size() && numbers[last] == numbers[last - 1] + 1) continue;
            applyEpilogue(operands.epilogue.from(numbers[first], filter), {sums.from(first, 0).data, sums.stride},
                          Result{output, shape_.filters}.from(numbers[first], filter), last - first, columns);
        }
    }

    /// Some channels of a block and a panel.
    struct Chunk {
        const float* input;
        const int64_t* offsets;
        Rows weights;
        int64_t channels;
        /// The block's pairs of a pixel and a tap.
        int64_t products;
        Result sums;
    };

    void addChunk(const Chunk& chunk, IndexRange block) const {
        const int64_t taps = shape_.taps();
        const int64_t chunkFloats = chunk.channels * taps * chunk.weights.stride;
        const int64_t floatsEach = prefetches_ ? ceilDiv(chunkFloats, chunk.products) : 0;
        const float* upcoming = chunk.weights.data + chunkFloats;
        forEachPiece(block, [&](const Piece& piece) {
            const Result sums = chunk.sums.from(piece.first, 0);
            PanelProduct product{.rowOffsets = chunk.offsets + piece.first,
                                 .rows = piece.pixels.size(),
                                 .columns = sums.stride,
                                 .start = {sums.data, sums.stride},
                                 .result = sums};
            const auto multiply = [&](int64_t offset, const int64_t* depthOffsets, int64_t tapCount, Rows weights) {
                product.a = chunk.input + offset;
                product.depthOffsets = depthOffsets;
                product.depth = chunk.channels * tapCount;
                product.b = weights;
                const int64_t floats = product.rows * tapCount * floatsEach;
                product.upcoming = std::exchange(upcoming, upcoming + floats);
                product.upcomingBytes = floats * int64_t{sizeof(float)};
                multiplyPanel(product);
            };
            if (!windowOffsets_.empty() && countTaps(piece) == taps) {
                return multiply(0, windowOffsets_.data(), taps, chunk.weights);
            }
            forEachTap(piece, [&](int64_t tap, int64_t offset) {
                multiply(
                    offset, channelOffsets_.data(), 1,
                    {chunk.weights.from(tap * shape_.tapStep(), 0).data, chunk.weights.stride * shape_.channelStep()});
            });
        });
    }

    /// Padding times a weight that isn't finite is NaN, as in the methods that do multiply it.
    void addPadding(Rows weights, IndexRange block, Result sums, int64_t columns) const {
        forEachPiece(block, [&](const Piece& piece) {
            std::array<int64_t, kWidestPanel> skipped{};
            const auto count = [&](int64_t tap, int64_t sign) {
                for (int64_t channel = 0; channel < shape_.groupChannels(); ++channel) {
                    const float* const row =
                        weights.from(channel * shape_.channelStep() + tap * shape_.tapStep(), 0).data;
                    for (int64_t j = 0; j < columns; ++j) skipped[j] += std::isfinite(row[j]) ? 0 : sign;
                }
            };
            for (int64_t tap = 0; tap < shape_.taps(); ++tap) count(tap, 1);
            forEachTap(piece, [&](int64_t tap, int64_t /*offset*/) { count(tap, -1); });
            for (int64_t row = piece.first; row < piece.first + piece.pixels.size(); ++row) {
                for (int64_t j = 0; j < columns; ++j) {
                    if (skipped[j] > 0) *sums.from(row, j).data = NAN;
                }
            }
        });
    }

    ConvolutionShape shape_;
    Panels layout_;
    int64_t pixels_;
    int64_t tasks_;
    bool prefetches_;
    int64_t blocks_;
    int64_t chunks_;
    /// For each axis. A region is one span of each, in every image of the batch.
    std::vector<std::vector<Span>> spans_;
    /// The number of each region's first pixel, and then the number of pixels.
    std::vector<int64_t> regionStarts_;
    /// The depth of a chunk's product: for one tap, and for all of them at once where a whole window fits the image.
    std::vector<int64_t> channelOffsets_;
    std::vector<int64_t> windowOffsets_;
};

}  // namespace

double byTapsCycles(const ConvolutionShape& shape) {
    if (!std::ranges::any_of(shape.axes, &WindowAxis::readsPadding)) return kImpossible;
    // Short products keep this method a tenth below the direct one's rate. Each product loads and stores its sums, and
    // however few rows it has, it waits for its weights.
    constexpr double kSlowdown = 1.1;
    constexpr double kCyclesPerAddedVector = 2;
    constexpr double kCyclesPerStoredVector = 6;
    constexpr double kCyclesPerWeightVector = 1;
    constexpr double kCyclesPerProduct = 60;
    double products = 1;
    double wholeWindows = 1;
    for (const WindowAxis& axis : shape.axes) {
        int64_t taps = 0;
        int64_t whole = 0;
        for (int64_t output = 0, end = 0; output < axis.output; output = end) {
            end = endOfSameTaps(axis, output);
            const int64_t inside = axis.tapsInside(output).size();
            taps += inside;
            if (inside == axis.kernel) whole = end - output;
        }
        products *= static_cast<double>(taps);
        wholeWindows *= static_cast<double>(whole);
    }
    const Panels layout = Panels::layoutFor(shape.depth(), shape.groupFilters());
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    const double vectors = real(layout.width == 1 ? layout.columns : layout.paddedColumns / vectorLanes());
    const double pairs = shape.tapsInsideImage();
    const double channels = real(shape.groupChannels());
    const double perImage = pairs * channels * cyclesPerFmaIn(layout) * kSlowdown +
                            (pairs - wholeWindows * real(shape.taps())) * kCyclesPerAddedVector +
                            real(shape.outputPixels()) * kCyclesPerStoredVector;
    const double arithmetic = vectors * (real(shape.batch) * perImage + products * channels * kCyclesPerWeightVector) +
                              products * real(layout.count()) * kCyclesPerProduct;
    const double fetch = real(layout.size()) * liveShare(shape) * kCyclesPerFetchedFloat * kSlowdown;
    return real(shape.groups) * std::max(arithmetic, fetch);
}

KernelPtr makeByTaps(const ConvolutionShape& shape, const ConvolutionOptions& options) {
    return std::make_shared<ConvolutionByTaps>(shape, options.threads);
}

}  // namespace gyre::kernels
