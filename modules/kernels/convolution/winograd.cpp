// For a block of tiles: transform their inputs; then, for each panel of filters, do one matrix product at each of the
// 36 points and transform the sums back. Transformed weights are four times the size of the model's. Where few tiles
// share them, fetching that from memory takes longer than making it again, which is what the lean form does.
// With a dilation, a tile's pixels lie that far apart: each sub-grid of the image is an undilated convolution.
// Both forms leave to winograd_guard.hpp the tiles whose outputs would be spoiled by values outside their windows.

#include "kernels/convolution/methods.hpp"
#include "kernels/convolution/winograd_guard.hpp"
#include "kernels/convolution/winograd_transforms.hpp"
#include "kernels/gemm_tiles.hpp"
#include "kernels/simd.hpp"

#include <bitset>
#include <numeric>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;
using engine::roundUp;
using winograd::InputTile;
using winograd::kInputs;
using winograd::kOutputs;
using winograd::kPoints;
using winograd::LeanProduct;

/// A block's transformed inputs and one panel's sums share this much of the second cache.
constexpr int64_t kBlockFloats = 176 * 1024;

constexpr double kCyclesPerInputVector = 190;
constexpr double kCyclesPerOutputVector = 190;
/// Winograd's sums round worse than direct ones, so they must win clearly.
constexpr double kMargin = 1.1;

/// Which tiles of a block are convolved directly. A block has no more tiles than this has bits.
using TileSet = std::bitset<192>;

/// The tiles along one axis. Each stretch of kOutputs dilations has a tile for each position within a dilation.
struct TiledAxis : WindowAxis {
    int64_t tiles() const {
        const int64_t stretch = kOutputs * dilation;
        return output / stretch * dilation + std::min(output % stretch, dilation);
    }
    int64_t firstOutputOf(int64_t tile) const {
        return dilation == 1 ? tile * kOutputs : tile / dilation * dilation * kOutputs + tile % dilation;
    }
    /// How many outputs of the tile that begins at `first` exist.
    int outputsFrom(int64_t first) const {
        return static_cast<int>(
            std::min<int64_t>(kOutputs, dilation == 1 ? output - first : ceilDiv(output - first, dilation)));
    }
    bool holdsTileAt(int64_t position) const { return position >= 0 && position + (kInputs - 1) * dilation < input; }
};

/// The tiles of the output, numbered through the batch, and their transforms.
class Tiling {
public:
    static bool suits(const ConvolutionShape& shape) {
        const auto fits = [](const WindowAxis& axis) {
            return axis.kernel == 3 && axis.stride == 1 && axis.dilation <= axis.input;
        };
        return shape.groups == 1 && shape.axes.size() == 2 && fits(shape.axes[0]) && fits(shape.axes[1]) &&
               Panels::layoutFor(shape.depth(), shape.filters).width > 1;
    }

    explicit Tiling(const ConvolutionShape& shape)
        : rows_{shape.axes[0]},
          columns_{shape.axes[1]},
          strides_{shape.batchStride, shape.axisStrides[0], shape.axisStrides[1]},
          channels_(shape.channels),
          filters_(shape.filters),
          tileRows_(rows_.tiles()),
          tileColumns_(columns_.tiles()),
          count_(shape.batch * tileRows_ * tileColumns_) {
        for (int k = 0; k < kPoints; ++k) {
            pixelOffsets_[k] =
                k / kInputs * rows_.dilation * strides_[1] + k % kInputs * columns_.dilation * strides_[2];
        }
    }

    int64_t count() const { return count_; }
    int64_t paddedChannels() const { return roundUp(channels_, 16); }

    double transformCycles() const {
        return static_cast<double>(count_) *
               (static_cast<double>(ceilDiv(channels_, vectorLanes())) * kCyclesPerInputVector +
                static_cast<double>(ceilDiv(filters_, vectorLanes())) * kCyclesPerOutputVector);
    }

    /// Calls visit(position among `tiles`, input tile). `zeros` has room for paddedChannels().
    template <typename Visit>
    void forEachInput(const float* input, float* zeros, IndexRange tiles, const Visit& visit) const {
        std::fill_n(zeros, paddedChannels(), 0.0f);
        Corner corner = cornerOf(tiles.first);
        for (int64_t tile = 0; tile < tiles.size(); ++tile, advance(corner)) {
            InputTile window;
            window.rows = rows_.outputsFrom(corner.row);
            window.columns = columns_.outputsFrom(corner.column);
            findPixels(input, zeros, corner, window.pixels);
            visit(tile, window);
        }
    }

    /// The number of a tile's first output among the pixels of the batch.
    int64_t firstPixelOf(int64_t tile) const { return pixelAt(cornerOf(tile)); }

    /// `sums` has a row for each of the tiles, at its first point. Bit k of `skipped` is for the k-th of them.
    void transformOutputs(Rows sums, int64_t pointStride, IndexRange tiles, const TileSet& skipped, IndexRange filters,
                          const SplitEpilogue& epilogue, float* output) const {
        const Result result{output, filters_};
        Corner corner = cornerOf(tiles.first);
        for (int64_t index = 0; index < tiles.size(); ++index, advance(corner)) {
            if (skipped[static_cast<size_t>(index)]) continue;
            const int64_t pixel = pixelAt(corner);
            const winograd::OutputTile tile{.rows = rows_.outputsFrom(corner.row),
                                            .columns = columns_.outputsFrom(corner.column),
                                            .filters = filters.size(),
                                            .rowPixels = rows_.dilation * columns_.output,
                                            .columnPixels = columns_.dilation,
                                            .result = result.from(pixel, filters.first),
                                            .epilogue = epilogue.quick.from(pixel, filters.first)};
            winograd::transformOutput(sums.from(index, 0).data, pointStride, tile);
            for (int64_t row = 0; epilogue.hasRest && row < tile.rows; ++row) {
                const Result line{tile.result.from(row * tile.rowPixels, 0).data, filters_ * tile.columnPixels};
                applyEpilogue(epilogue.rest.from(0, filters.first), {line.data, line.stride}, line, tile.columns,
                              tile.filters);
            }
        }
    }

private:
    /// A tile's place among the tiles, and its first output.
    struct Corner {
        int64_t image;
        int64_t tileRow;
        int64_t tileColumn;
        int64_t row;
        int64_t column;
    };

    Corner cornerOf(int64_t tile) const {
        const int64_t line = tile / tileColumns_;
        const int64_t row = line % tileRows_;
        const int64_t column = tile - line * tileColumns_;
        return {line / tileRows_, row, column, rows_.firstOutputOf(row), columns_.firstOutputOf(column)};
    }

    void findPixels(const float* input, const float* zeros, const Corner& corner,
                    std::array<const float*, kPoints>& pixels) const {
        const int64_t top = rows_.start(corner.row);
        const int64_t left = columns_.start(corner.column);
        const int64_t first = corner.image * strides_[0] + top * strides_[1] + left * strides_[2];
        if (rows_.holdsTileAt(top) && columns_.holdsTileAt(left)) {
            for (int k = 0; k < kPoints; ++k) pixels[k] = input + first + pixelOffsets_[k];
            return;
        }
        for (int64_t k = 0, y = top; k < kPoints; y += rows_.dilation) {
            for (int64_t x = left; x < left + kInputs * columns_.dilation; x += columns_.dilation, ++k) {
                const bool isInside = y >= 0 && y < rows_.input && x >= 0 && x < columns_.input;
                pixels[k] = isInside ? input + (first + pixelOffsets_[k]) : zeros;
            }
        }
    }

    int64_t pixelAt(const Corner& corner) const {
        return (corner.image * rows_.output + corner.row) * columns_.output + corner.column;
    }

    void advance(Corner& corner) const {
        if (++corner.tileColumn == tileColumns_) {
            corner.tileColumn = 0;
            if (++corner.tileRow == tileRows_) corner = {corner.image + 1, 0, 0, 0, 0};
            corner.row = rows_.firstOutputOf(corner.tileRow);
        }
        corner.column = columns_.firstOutputOf(corner.tileColumn);
    }

    TiledAxis rows_;
    TiledAxis columns_;
    std::array<int64_t, 3> strides_;
    int64_t channels_;
    int64_t filters_;
    int64_t tileRows_;
    int64_t tileColumns_;
    int64_t count_;
    /// From a tile's first input to each of its pixels.
    std::array<int64_t, kPoints> pixelOffsets_;
};

/// The vectors in one tap of the weights.
double weightVectors(const ConvolutionShape& shape) {
    return static_cast<double>(shape.channels * ceilDiv(shape.filters, vectorLanes()));
}

double fetchCycles(const ConvolutionShape& shape) {
    return static_cast<double>(shape.depth() * shape.filters) * kCyclesPerFetchedFloat;
}

/// What the two forms share: each task takes a block of tiles and some of the panels, and convolves directly the tiles
/// that the form leaves.
class TiledConvolution : public ConvolutionKernel {
public:
    int64_t scratchFloats() const final {
        return tiling_.paddedChannels() + std::max(transformFloats(), direct_.scratchFloats());
    }

    void run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
             engine::ThreadPool& pool) const final {
        const SplitEpilogue epilogue(operands.epilogue);
        const bool isAllDirect = winograd::hasExactWeights(operands.weights);
        pool.run(blocks_ * panelParts_, [&](int64_t task, int worker) {
            float* const zeros = scratch + worker * scratchFloats();
            const Block block{input,
                              operands,
                              epilogue,
                              output,
                              tilesOf(task / panelParts_),
                              IndexRange{0, operands.weights.count()}.part(task % panelParts_, panelParts_),
                              zeros,
                              zeros + tiling_.paddedChannels()};
            if (block.panels.size() == 0) return;
            const TileSet left = isAllDirect ? ~TileSet() : convolveEvenTiles(block);
            if (left.none()) return;
            tiling_.forEachInput(input, zeros, block.tiles, [&](int64_t index, const InputTile& tile) {
                if (!left[static_cast<size_t>(index)]) return;
                const int64_t pixel = tiling_.firstPixelOf(block.tiles.first + index);
                direct_.run(tile, operands.weights, block.panels,
                            Result{output, operands.weights.columns}.from(pixel, 0), operands.epilogue.from(pixel, 0),
                            block.scratch);
            });
        });
    }

protected:
    struct Block {
        const float* input;
        const ConvolutionOperands& operands;
        const SplitEpilogue& epilogue;
        float* output;
        IndexRange tiles;
        IndexRange panels;
        /// For Tiling::forEachInput.
        float* zeros;
        /// Has transformFloats().
        float* scratch;
    };

    explicit TiledConvolution(const ConvolutionShape& shape) : tiling_(shape), direct_(shape) {}

    Tiling tiling_;
    int64_t blocks_ = 1;
    int64_t panelParts_ = 1;

private:
    virtual int64_t transformFloats() const = 0;
    virtual IndexRange tilesOf(int64_t block) const = 0;
    /// Returns the other tiles, whose outputs it leaves untouched: a residual may lie there.
    virtual TileSet convolveEvenTiles(const Block& block) const = 0;

    winograd::DirectTiles direct_;
};

class WinogradConvolution final : public TiledConvolution {
public:
    /// Fewer tiles don't hide the fetching of the weights.
    static constexpr int64_t kFewestBlockTiles = 16;
    static constexpr int64_t kMostBlockTiles = 30;

    WinogradConvolution(const ConvolutionShape& shape, int poolThreads)
        : TiledConvolution(shape),
          layout_(Panels::layoutFor(shape.depth(), shape.filters)),
          channelStep_(shape.channelStep()),
          tapStep_(shape.tapStep()),
          channelOffsets_(static_cast<size_t>(shape.channels)) {
        const int64_t tiles = tiling_.count();
        const int64_t threads = std::min<int64_t>(poolThreads, tasksFor(winogradCycles(shape), poolThreads));
        const int64_t fitting = kBlockFloats / kPoints / (shape.channels + layout_.width);
        if (tiles < threads * kFewestBlockTiles) panelParts_ = std::min(threads, layout_.count());
        blocks_ = ceilDiv(tiles, std::clamp(fitting, kFewestBlockTiles, kMostBlockTiles));
        blocks_ = std::min(tiles, roundUp(blocks_, ceilDiv(threads, panelParts_)));

        const int64_t blockTiles = ceilDiv(tiles, blocks_);
        inputStride_ = pointStrideFor(blockTiles * tiling_.paddedChannels());
        sumStride_ = pointStrideFor(blockTiles * layout_.rowStrideOf(0));
        weightStride_ = pointStrideFor(shape.channels * layout_.rowStrideOf(0));
        for (int64_t tile = 0; tile < blockTiles; ++tile) tileOffsets_.push_back(tile * tiling_.paddedChannels());
        std::iota(channelOffsets_.begin(), channelOffsets_.end(), 0);
    }

    std::string name() const override { return "Winograd"; }
    int64_t preparedFloats() const override { return layout_.count() * kPoints * weightStride_; }

    void prepare(const Panels& weights, float* prepared) const override {
        for (int64_t panel = 0; panel < weights.count(); ++panel) {
            const int64_t width = weights.rowStrideOf(panel);
            winograd::transformWeights(
                {weights.panel(panel), channels(), width, channelStep_ * width, tapStep_ * width},
                prepared + panel * kPoints * weightStride_, weightStride_);
        }
    }

private:
    int64_t transformFloats() const override { return kPoints * (inputStride_ + sumStride_); }
    IndexRange tilesOf(int64_t block) const override { return IndexRange{0, tiling_.count()}.part(block, blocks_); }

    TileSet convolveEvenTiles(const Block& block) const override {
        float* const inputs = block.scratch;
        float* const sums = inputs + kPoints * inputStride_;
        TileSet uneven;
        tiling_.forEachInput(block.input, block.zeros, block.tiles, [&](int64_t index, const InputTile& tile) {
            const auto energy =
                winograd::transformInput(tile, {0, channels()}, inputs + tileOffsets_[index], inputStride_);
            if (!winograd::isEven(tile, energy, channels())) uneven.set(static_cast<size_t>(index));
        });
        for (int64_t panel = block.panels.first; panel < block.panels.last; ++panel) {
            const int64_t width = layout_.rowStrideOf(panel);
            const int64_t filter = panel * layout_.width;
            multiply(inputs, block.tiles.size(), {block.operands.prepared + panel * kPoints * weightStride_, width},
                     sums);
            tiling_.transformOutputs({sums, width}, sumStride_, block.tiles, uneven,
                                     {filter, filter + layout_.columnsOf(panel)}, block.epilogue, block.output);
        }
        return uneven;
    }

    /// The distance between points of so many floats each: an odd number of cache lines, so that they use all the sets.
    static int64_t pointStrideFor(int64_t floats) { return (ceilDiv(floats, 16) | 1) * 16; }

    int64_t channels() const { return std::ssize(channelOffsets_); }

    void multiply(const float* inputs, int64_t tiles, Rows weights, float* sums) const {
        PanelProduct product{.rowOffsets = tileOffsets_.data(),
                             .rows = tiles,
                             .depthOffsets = channelOffsets_.data(),
                             .depth = channels(),
                             .columns = weights.stride,
                             .upcomingBytes = weightStride_ * int64_t{sizeof(float)}};
        for (int64_t point = 0; point < kPoints; ++point) {
            product.a = inputs + point * inputStride_;
            product.b = weights.from(0, point * weightStride_);
            product.result = {sums + point * sumStride_, weights.stride};
            product.upcoming = product.b.data + weightStride_;
            multiplyPanel(product);
        }
    }

    Panels layout_;
    int64_t channelStep_;
    int64_t tapStep_;
    /// From one point to the next.
    int64_t inputStride_;
    int64_t sumStride_;
    int64_t weightStride_;
    std::vector<int64_t> tileOffsets_;
    std::vector<int64_t> channelOffsets_;
};

class LeanWinogradConvolution final : public TiledConvolution {
public:
    LeanWinogradConvolution(const ConvolutionShape& shape, int poolThreads)
        : TiledConvolution(shape),
          channels_(shape.channels),
          chunks_(ceilDiv(channels_, LeanProduct::kChannels)),
          groups_(ceilDiv(tiling_.count(), LeanProduct::kTiles)) {
        // Threads share out the groups only if each gets enough of them to hide its fetching of all the weights.
        constexpr int64_t kFewestOwnGroups = 2;
        const int64_t threads = std::min<int64_t>(poolThreads, tasksFor(leanWinogradCycles(shape), poolThreads));
        if (groups_ < threads * kFewestOwnGroups)
            panelParts_ = std::min(threads, ceilDiv(shape.filters, vectorLanes()));
        blocks_ = ceilDiv(groups_, std::max<int64_t>(1, kBlockFloats / (chunks_ * LeanProduct::kInputFloats)));
        blocks_ = std::min(groups_, roundUp(blocks_, ceilDiv(threads, panelParts_)));
        blockGroups_ = ceilDiv(groups_, blocks_);
    }

    std::string name() const override { return "lean Winograd"; }

private:
    static constexpr int64_t kTiles = LeanProduct::kTiles;
    static constexpr int64_t kChannels = LeanProduct::kChannels;
    /// In vectors.
    static constexpr int64_t kGroupSums = kPoints * kTiles;
    static_assert(kBlockFloats / LeanProduct::kInputFloats * kTiles <= TileSet().size());

    int64_t inputFloats() const { return chunks_ * blockGroups_ * LeanProduct::kInputFloats; }

    int64_t transformFloats() const override { return inputFloats() + blockGroups_ * kGroupSums * 16; }

    IndexRange tilesOf(int64_t block) const override {
        const IndexRange groups = IndexRange{0, groups_}.part(block, blocks_);
        return {groups.first * kTiles, std::min(tiling_.count(), groups.last * kTiles)};
    }

    TileSet convolveEvenTiles(const Block& block) const override {
        const Panels& weights = block.operands.weights;
        const IndexRange tiles = block.tiles;
        float* const sums = block.scratch + inputFloats();
        const TileSet uneven = transformInputs(block);
        for (int64_t panel = block.panels.first; panel < block.panels.last; ++panel) {
            multiply(block.scratch, ceilDiv(tiles.size(), kTiles), weights, panel, sums);
            const IndexRange filters{panel * weights.width, panel * weights.width + weights.columnsOf(panel)};
            for (int64_t tile = tiles.first; tile < tiles.last; tile += kTiles) {
                const int64_t index = tile - tiles.first;
                tiling_.transformOutputs({sums + index * kPoints * weights.width, weights.width},
                                         kTiles * weights.width, {tile, std::min(tiles.last, tile + kTiles)},
                                         uneven >> static_cast<size_t>(index), filters, block.epilogue, block.output);
            }
        }
        return uneven;
    }

    /// Lays the inputs out in the order of their use: [chunks, groups, points, tiles, channels]. Returns the uneven
    /// tiles.
    TileSet transformInputs(const Block& block) const {
        const int64_t groups = ceilDiv(block.tiles.size(), kTiles);
        TileSet uneven;
        const auto transform = [&](int64_t index, const InputTile& tile) {
            winograd::TileEnergy energy;
            for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
                float* const target = block.scratch + (chunk * groups + index / kTiles) * LeanProduct::kInputFloats +
                                      index % kTiles * kChannels;
                energy +=
                    winograd::transformInput(tile, {chunk * kChannels, std::min(channels_, (chunk + 1) * kChannels)},
                                             target, kTiles * kChannels);
            }
            if (!winograd::isEven(tile, energy, channels_)) uneven.set(static_cast<size_t>(index));
        };
        tiling_.forEachInput(block.input, block.zeros, block.tiles, transform);
        // The last group is filled up, or it would multiply whatever lay there, which might be subnormal and slow.
        InputTile nothing;
        nothing.pixels.fill(block.zeros);
        for (int64_t index = block.tiles.size(); index < groups * kTiles; ++index) transform(index, nothing);
        return uneven;
    }

    void multiply(const float* inputs, int64_t groups, const Panels& weights, int64_t panel, float* sums) const {
        const int64_t chunkFloats = kChannels * 9 * weights.width;
        const int64_t share = chunkFloats / groups;
        std::fill_n(sums, groups * kGroupSums * weights.width, 0.0f);
        for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
            const float* const own = weights.panel(panel) + chunk * chunkFloats;
            const int64_t channels = std::min(kChannels, channels_ - chunk * kChannels);
            for (int64_t group = 0; group < groups; ++group, inputs += LeanProduct::kInputFloats) {
                winograd::multiply({inputs, own, channels, sums + group * kGroupSums * weights.width,
                                    own + channels * 9 * weights.width + group * share,
                                    share * int64_t{sizeof(float)}});
            }
        }
    }

    int64_t channels_;
    int64_t chunks_;
    int64_t groups_;
    int64_t blockGroups_;
};

}  // namespace

double winogradCycles(const ConvolutionShape& shape) {
    if (!Tiling::suits(shape)) return kImpossible;
    // Each product has a start and an end, and fetching so much so fast disturbs the arithmetic.
    constexpr double kCyclesPerProduct = 100;
    constexpr double kOverlapLoss = 0.3;
    const Tiling tiling(shape);
    const auto tiles = static_cast<double>(tiling.count());
    const double products = kPoints * (tiles * weightVectors(shape) * kCyclesPerFma +
                                       static_cast<double>(ceilDiv(shape.filters, kWidestPanel)) * kCyclesPerProduct);
    const double fetch = 4 * fetchCycles(shape);
    return kMargin * (tiling.transformCycles() + std::max(products, fetch) + kOverlapLoss * std::min(products, fetch));
}

KernelPtr makeWinograd(const ConvolutionShape& shape, const ConvolutionOptions& options) {
    return std::make_shared<WinogradConvolution>(shape, options.threads);
}

double leanWinogradCycles(const ConvolutionShape& shape) {
    if (!Tiling::suits(shape) || !shape.tapsInnermost) return kImpossible;
    // With 16 registers, each row of the weights is transformed three times over.
    const double cyclesPerGroup = vectorLanes() == 16 ? 140 : 170;
    const Tiling tiling(shape);
    const double products =
        static_cast<double>(ceilDiv(tiling.count(), LeanProduct::kTiles)) * weightVectors(shape) * cyclesPerGroup;
    return kMargin * (tiling.transformCycles() + std::max(products, fetchCycles(shape)));
}

KernelPtr makeLeanWinograd(const ConvolutionShape& shape, const ConvolutionOptions& options) {
    return std::make_shared<LeanWinogradConvolution>(shape, options.threads);
}

}  // namespace gyre::kernels
