#pragma once

// Exact convolutions of 8-bit tensors, in any number of spatial axes. The output is channels-last. Padding holds the
// input's zero point.

#include "kernels/integer/gemm.hpp"

#include <vector>

namespace gyre::kernels {

struct IntegerConvolutionShape {
    /// The number of channels of a picture, which is the one input that may be planar.
    static constexpr int64_t kPlanarChannels = 3;

    bool isDepthwise() const { return groups > 1 && groups == channels && filters == channels; }
    /// How to pack weights [filters, channels / groups, kernel...]: as this many matrices, which follow one another.
    int64_t matrices() const { return isDepthwise() ? 1 : groups; }
    ByteMatrix weightMatrix() const;

    int64_t batch = 0;
    int64_t channels = 0;
    int64_t filters = 0;
    int64_t groups = 1;
    std::vector<WindowAxis> window{};
    bool isSigned = false;
    /// The input is dense and not channels-last. It needs kPlanarChannels and one group.
    bool isPlanar = false;
};

struct IntegerConvolutionArgs {
    const uint8_t* input = nullptr;
    /// As that of an unsigned input: for int8, 128 more.
    int32_t zeroPoint = 0;
    /// The first matrix.
    BytePanels weights{};
    /// Its rows are the pixels of all the images.
    IntegerEpilogue epilogue{};
    void* scratch = nullptr;
};

/// Any convolution, as a product whose rows are windows. A task takes a band of the output along the first axis, and
/// reads the input where it lies, or from a padded copy of the band's part of it.
class IntegerDirect {
public:
    /// For an output that isn't empty.
    IntegerDirect(IntegerConvolutionShape shape, int threads);

    size_t scratchBytes() const;
    /// Makes the tables that run needs, within the memory limit.
    void prepare(size_t memoryLimit);
    void run(const IntegerConvolutionArgs& args, engine::ThreadPool& pool) const;

private:
    void simplify();
    /// Writes these positions of an axis, with all of the later axes.
    void stage(size_t axis, IndexRange positions, const uint8_t* source, uint8_t zeroPoint, uint8_t* target) const;
    void runBand(const IntegerConvolutionArgs& args, int64_t band, IndexRange panels, int worker) const;

    IntegerConvolutionShape shape_;
    ByteMatrix matrix_;
    int threads_;
    bool isStaged_ = false;
    bool isSerial_ = true;
    int64_t inputPixels_ = 1;
    /// The pixels of the output for each position along its first axis.
    int64_t rowPixels_ = 1;
    int64_t bandsPerImage_ = 1;
    int64_t panelParts_ = 1;
    int64_t bandBytes_ = 0;
    /// For each axis, the bytes from one position to the next: of the input, and of what the product reads.
    std::vector<int64_t> inputSteps_;
    std::vector<int64_t> steps_;
    std::vector<int64_t> rowOffsets_;
    std::vector<int64_t> quadOffsets_;
};

/// One filter for each channel, with vectors across the channels. The input rows under a row of the output are
/// interleaved by fours, so that one dot product takes four taps.
class IntegerDepthwise {
public:
    IntegerDepthwise(IntegerConvolutionShape shape, int threads);

    size_t scratchBytes() const;
    void prepare(size_t memoryLimit);
    void run(const IntegerConvolutionArgs& args, engine::ThreadPool& pool) const;

private:
    /// Null for an input row that lies in the padding.
    void findSourceRows(const uint8_t* input, int64_t outputRow, const uint8_t** sources) const;

    IntegerConvolutionShape shape_;
    int threads_;
    /// The taps of all axes but the last, and the rows of the output in all images.
    int64_t outerTaps_ = 1;
    int64_t outputRows_ = 1;
    /// A row is done in this many pieces, so that the interleaved lines stay in the first cache.
    int64_t piecesPerRow_ = 1;
    int64_t lineBytes_ = 0;
    int64_t workerBytes_ = 0;
    std::vector<int64_t> quadOffsets_;
};

}  // namespace gyre::kernels
