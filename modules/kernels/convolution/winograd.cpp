// For a block of tiles: transform their inputs; then, for each panel of filters, do one matrix product at each of the
// 36 points and transform the sums back. Transformed weights are four times the size of the model's. Where few tiles
// share them, fetching that from memory would take longer than making it again, so it is made on each run, a few
// channels at a time.

#include "kernels/convolution/methods.hpp"
#include "kernels/convolution/winograd_transforms.hpp"
#include "kernels/gemm_tiles.hpp"
#include "kernels/simd.hpp"

#include <numeric>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;
using engine::roundUp;
using winograd::kInputs;
using winograd::kOutputs;
using winograd::kPoints;

/// A block's transformed inputs and one panel's sums share this much of the second cache.
constexpr int64_t kBlockFloats = 176 * 1024;
/// Fewer tiles don't hide the fetching of transformed weights.
constexpr int64_t kFewestBlockTiles = 16;
constexpr int64_t kMostBlockTiles = 36;
/// The channels whose weights are transformed at a time.
constexpr int64_t kChunkChannels = 32;

constexpr double kCyclesPerInputVector = 190;
constexpr double kCyclesPerOutputVector = 190;
constexpr double kCyclesPerWeightVector = 130;
constexpr double kCyclesPerProduct = 100;

/// The distance between points of so many floats each: an odd number of cache lines, so that they use all the sets.
int64_t pointStrideFor(int64_t floats) { return (ceilDiv(floats, 16) | 1) * 16; }

int64_t tilesOf(const ConvolutionShape& shape) {
    return shape.batch * ceilDiv(shape.axes[0].output, kOutputs) * ceilDiv(shape.axes[1].output, kOutputs);
}

int64_t mostBlockTiles(const ConvolutionShape& shape) {
    return std::clamp<int64_t>(kBlockFloats / kPoints / (shape.channels + kWidestPanel), kFewestBlockTiles,
                               kMostBlockTiles);
}

struct Costs {
    Costs(const ConvolutionShape& shape, const ConvolutionOptions& options) {
        const Panels layout = Panels::layoutFor(shape.depth(), shape.filters);
        const auto tiles = static_cast<double>(tilesOf(shape));
        const auto blocks = static_cast<double>(ceilDiv(tilesOf(shape), mostBlockTiles(shape)));
        const auto inputVectors = static_cast<double>(ceilDiv(shape.channels, vectorLanes()));
        const auto outputVectors = static_cast<double>(ceilDiv(shape.filters, vectorLanes()));
        const double weightVectors = static_cast<double>(shape.channels) * outputVectors;
        const double transforms =
            tiles * (inputVectors * kCyclesPerInputVector + outputVectors * kCyclesPerOutputVector);
        const double products = kPoints * (std::max(tiles, 2.0) * weightVectors * kCyclesPerFma +
                                           blocks * static_cast<double>(layout.count()) * kCyclesPerProduct);
        const double fetch = static_cast<double>(layout.size()) * kCyclesPerFetchedFloat;
        onEachRun = transforms + std::max(products, fetch) + blocks * weightVectors * kCyclesPerWeightVector;
        if (options.weightsAreConstant) prepared = transforms + std::max(products, 4 * fetch);
    }

    double onEachRun = kImpossible;
    double prepared = kImpossible;
};

class WinogradConvolution final : public ConvolutionKernel {
public:
    WinogradConvolution(const ConvolutionShape& shape, const ConvolutionOptions& options)
        : shape_(shape),
          layout_(Panels::layoutFor(shape.depth(), shape.filters)),
          tileRows_(ceilDiv(shape.axes[0].output, kOutputs)),
          tileColumns_(ceilDiv(shape.axes[1].output, kOutputs)),
          tiles_(tilesOf(shape)),
          paddedChannels_(roundUp(shape.channels, 16)) {
        const Costs costs(shape, options);
        isPrepared_ = costs.prepared <= costs.onEachRun;
        chunkChannels_ = isPrepared_ ? shape.channels : std::min(shape.channels, kChunkChannels);

        // With few blocks, threads that took whole blocks would each read all the weights for too few tiles.
        const int64_t threads = std::min<int64_t>(options.threads, tasksFor(costs.onEachRun, options.threads));
        blocks_ = ceilDiv(tiles_, mostBlockTiles(shape));
        if (tiles_ < threads * kFewestBlockTiles) panelParts_ = std::min(threads, layout_.count());
        blocks_ = std::min(tiles_, roundUp(blocks_, ceilDiv(threads, panelParts_)));
        isShared_ = threads > 1;

        const int64_t blockTiles = ceilDiv(tiles_, blocks_);
        inputStride_ = pointStrideFor(blockTiles * paddedChannels_);
        sumStride_ = pointStrideFor(blockTiles * layout_.rowStrideOf(0));
        weightStride_ = pointStrideFor(chunkChannels_ * layout_.rowStrideOf(0));
        for (int64_t tile = 0; tile < blockTiles; ++tile) tileOffsets_.push_back(tile * paddedChannels_);
        channelOffsets_.resize(static_cast<size_t>(chunkChannels_));
        std::iota(channelOffsets_.begin(), channelOffsets_.end(), 0);
    }

    std::string name() const override { return isPrepared_ ? "Winograd" : "Winograd, weights on each run"; }

    int64_t scratchFloats() const override {
        return paddedChannels_ + kPoints * (inputStride_ + sumStride_ + (isPrepared_ ? 0 : weightStride_));
    }

    int64_t preparedFloats() const override { return isPrepared_ ? layout_.count() * kPoints * weightStride_ : 0; }

    void prepare(const Panels& weights, float* prepared) const override {
        for (int64_t panel = 0; panel < weights.count(); ++panel) {
            winograd::transformWeights(weightBlock(weights, panel, {0, shape_.channels}),
                                       prepared + panel * kPoints * weightStride_, weightStride_);
        }
    }

    void run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
             engine::ThreadPool& pool) const override {
        const SplitEpilogue epilogue(operands.epilogue);
        (isShared_ ? pool : engine::ThreadPool::serial()).run(blocks_ * panelParts_, [&](int64_t task, int worker) {
            const IndexRange tiles = IndexRange{0, tiles_}.part(task / panelParts_, blocks_);
            const IndexRange panels = IndexRange{0, layout_.count()}.part(task % panelParts_, panelParts_);
            float* const zeros = scratch + worker * scratchFloats();
            float* const inputs = zeros + paddedChannels_;
            float* const sums = inputs + kPoints * inputStride_;
            std::fill_n(zeros, paddedChannels_, 0.0f);
            transformInputs(input, zeros, tiles, inputs);
            for (int64_t panel = panels.first; panel < panels.last; ++panel) {
                multiply(inputs, tiles.size(), operands, panel, sums);
                transformOutputs(sums, tiles, panel, epilogue, output);
            }
        });
    }

private:
    /// A tile's first output.
    struct Corner {
        int64_t image;
        int64_t row;
        int64_t column;
    };

    Corner cornerOf(int64_t tile) const {
        const int64_t line = tile / tileColumns_;
        return {line / tileRows_, line % tileRows_ * kOutputs, (tile - line * tileColumns_) * kOutputs};
    }

    void advance(Corner& corner) const {
        if ((corner.column += kOutputs) < shape_.axes[1].output) return;
        corner.column = 0;
        if ((corner.row += kOutputs) < shape_.axes[0].output) return;
        corner = {corner.image + 1, 0, 0};
    }

    winograd::WeightBlock weightBlock(const Panels& weights, int64_t panel, IndexRange channels) const {
        const int64_t width = weights.rowStrideOf(panel);
        const int64_t channelStride = shape_.channelStep() * width;
        return {weights.panel(panel) + channels.first * channelStride, channels.size(), width, channelStride,
                shape_.tapStep() * width};
    }

    void transformInputs(const float* input, const float* zeros, IndexRange tiles, float* target) const {
        const WindowAxis& rows = shape_.axes[0];
        const WindowAxis& columns = shape_.axes[1];
        Corner corner = cornerOf(tiles.first);
        for (int64_t tile = 0; tile < tiles.size(); ++tile, advance(corner)) {
            std::array<const float*, kPoints> pixels;
            const float* const image = input + corner.image * shape_.batchStride;
            for (int64_t row = 0, y = rows.start(corner.row); row < kInputs; ++row, ++y) {
                for (int64_t column = 0, x = columns.start(corner.column); column < kInputs; ++column, ++x) {
                    const bool isInside = y >= 0 && y < rows.input && x >= 0 && x < columns.input;
                    pixels[row * kInputs + column] =
                        isInside ? image + y * shape_.axisStrides[0] + x * shape_.axisStrides[1] : zeros;
                }
            }
            winograd::transformInput(pixels, shape_.channels, target + tile * paddedChannels_, inputStride_);
        }
    }

    /// Transformed weights that aren't prepared go after the sums.
    void multiply(const float* inputs, int64_t tiles, const ConvolutionOperands& operands, int64_t panel,
                  float* sums) const {
        const int64_t width = layout_.rowStrideOf(panel);
        PanelProduct product{
            .rowOffsets = tileOffsets_.data(), .rows = tiles, .depthOffsets = channelOffsets_.data(), .columns = width};
        for (int64_t first = 0; first < shape_.channels; first += chunkChannels_) {
            product.depth = std::min(chunkChannels_, shape_.channels - first);
            const float* weights = sums + kPoints * sumStride_;
            const float* upcoming = nullptr;
            int64_t upcomingFloats = weightStride_;
            if (isPrepared_) {
                weights = operands.prepared + panel * kPoints * weightStride_;
                upcoming = weights + weightStride_;
            } else {
                const winograd::WeightBlock block =
                    weightBlock(operands.weights, panel, {first, first + product.depth});
                winograd::transformWeights(block, sums + kPoints * sumStride_, weightStride_);
                upcoming = block.data + block.channels * block.channelStride;
                upcomingFloats = block.channels * block.channelStride / kPoints;
            }
            product.upcomingBytes = upcomingFloats * int64_t{sizeof(float)};
            for (int64_t point = 0; point < kPoints; ++point) {
                product.a = inputs + point * inputStride_ + first;
                product.b = {weights + point * weightStride_, width};
                product.result = {sums + point * sumStride_, width};
                product.start = {first == 0 ? nullptr : product.result.data, width};
                product.upcoming = upcoming + point * upcomingFloats;
                multiplyPanel(product);
            }
        }
    }

    void transformOutputs(const float* sums, IndexRange tiles, int64_t panel, const SplitEpilogue& epilogue,
                          float* output) const {
        const int64_t height = shape_.axes[0].output;
        const int64_t width = shape_.axes[1].output;
        const int64_t filter = panel * layout_.width;
        const Result result{output, shape_.filters};
        Corner corner = cornerOf(tiles.first);
        for (int64_t index = 0; index < tiles.size(); ++index, advance(corner)) {
            const int64_t pixel = (corner.image * height + corner.row) * width + corner.column;
            const winograd::OutputTile tile{.rows = std::min<int64_t>(kOutputs, height - corner.row),
                                            .columns = std::min<int64_t>(kOutputs, width - corner.column),
                                            .filters = layout_.columnsOf(panel),
                                            .rowPixels = width,
                                            .result = result.from(pixel, filter),
                                            .epilogue = epilogue.quick.from(pixel, filter)};
            winograd::transformOutput(sums + index * layout_.rowStrideOf(panel), sumStride_, tile);
            for (int64_t row = 0; row < tile.rows; ++row) {
                epilogue.finish(result, pixel + row * width, filter, tile.columns, tile.filters);
            }
        }
    }

    ConvolutionShape shape_;
    Panels layout_;
    int64_t tileRows_;
    int64_t tileColumns_;
    int64_t tiles_;
    int64_t paddedChannels_;
    bool isPrepared_;
    bool isShared_;
    int64_t chunkChannels_;
    int64_t blocks_;
    int64_t panelParts_ = 1;
    /// From one point to the next.
    int64_t inputStride_;
    int64_t sumStride_;
    int64_t weightStride_;
    std::vector<int64_t> tileOffsets_;
    std::vector<int64_t> channelOffsets_;
};

}  // namespace

double winogradCycles(const ConvolutionShape& shape, const ConvolutionOptions& options) {
    const auto suits = [](const WindowAxis& axis) {
        return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
    };
    if (shape.groups != 1 || shape.axes.size() != 2 || !suits(shape.axes[0]) || !suits(shape.axes[1]) ||
        Panels::layoutFor(shape.depth(), shape.filters).width == 1) {
        return kImpossible;
    }
    // It rounds worse than a direct sum, so it must win clearly.
    constexpr double kMargin = 1.1;
    const Costs costs(shape, options);
    return kMargin * std::min(costs.onEachRun, costs.prepared);
}

KernelPtr makeWinograd(const ConvolutionShape& shape, const ConvolutionOptions& options) {
    return std::make_shared<WinogradConvolution>(shape, options);
}

}  // namespace gyre::kernels
