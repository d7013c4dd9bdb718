#include "kernels/convolution/methods.hpp"
#include "kernels/convolution/window_runs.hpp"
#include "kernels/simd.hpp"

#include <array>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;

/// A band of sums, and the products of a block of pixels, each take this much of the second cache.
constexpr int64_t kBandFloats = 32 * 1024;
/// Neighbouring bands both multiply the rows of the input that they share; this keeps those a small part.
constexpr int64_t kRowsPerSharedRow = 8;
/// Rows this short are added float by float: a vector would be loaded across the last row's store, and wait for it.
constexpr int64_t kFewColumns = 4;

/// Each input pixel is multiplied by all the taps at once, and the products are added to a band of the output.
class TransposedConvolution final : public ConvolutionKernel {
public:
    TransposedConvolution(const ConvolutionShape& shape, int threads)
        : shape_(shape),
          windows_(shape),
          columns_(shape.taps() * shape.groupFilters()),
          inputRowPixels_(shape.inputPixels() / shape.axes[0].input),
          outputRowPixels_(shape.outputPixels() / shape.axes[0].output),
          blockRows_(std::clamp(kBandFloats / columns_, int64_t{24}, GatheredRows::kMaxCount)) {
        // Bands are cut between the input's rows, so that windows which don't overlap are never shared.
        const WindowAxis& axis = shape.axes[0];
        const int64_t shared = ceilDiv(axis.span(), axis.stride) - 1;
        const int64_t fitting = kBandFloats / windows_.rowStride() / axis.stride;
        const int64_t wanted = std::max({fitting, shared * kRowsPerSharedRow, ceilDiv(blockRows_, inputRowPixels_)});

        const int64_t tasks = std::min<int64_t>(tasksFor(transposedCycles(shape), threads), threads);
        const int64_t steps = ceilDiv(axis.output, axis.stride);
        const int64_t bands = engine::roundUp(ceilDiv(steps, wanted), ceilDiv(tasks, shape.batch));
        bandRows_ = std::min(ceilDiv(steps, bands) * axis.stride, axis.output);
        bandFloats_ = withSlack(bandRows_ * windows_.rowStride());
        isShared_ = tasks > 1;
        blockRows_ = std::min(blockRows_, shape.inputPixels());
    }

    std::string name() const override { return "transposed"; }
    int64_t scratchFloats() const override {
        return bandFloats_ + withSlack(engine::checkedMultiply(blockRows_, columns_));
    }

    void run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
             engine::ThreadPool& pool) const override {
        const int64_t height = shape_.axes[0].output;
        const int64_t bands = ceilDiv(height, bandRows_);
        (isShared_ ? pool : engine::ThreadPool::serial()).run(shape_.batch * bands, [&](int64_t task, int worker) {
            const int64_t image = task / bands;
            const int64_t first = (task - image * bands) * bandRows_;
            const IndexRange rows{first, std::min(height, first + bandRows_)};
            const int64_t pixel = (image * height + first) * outputRowPixels_;
            computeBand(input + image * shape_.batchStride, operands, operands.epilogue.from(pixel, 0), rows,
                        output + pixel * shape_.filters, scratch + worker * scratchFloats());
        });
    }

private:
    /// Takes one tap's products for a group, and the column and the offset in the band at which they belong.
    using TakeProducts = engine::FunctionRef<void(Rows products, const WindowRun& run, int64_t column, int64_t offset)>;

    void computeBand(const float* image, const ConvolutionOperands& operands, const Epilogue& epilogue, IndexRange rows,
                     float* target, float* scratch) const {
        const int64_t width = shape_.groupFilters();
        const bool isWrittenOnce = std::all_of(shape_.axes.begin(), shape_.axes.end(), [](const WindowAxis& axis) {
            return axis.kernel == axis.stride && axis.dilation == 1 &&
                   axis.output + axis.padBefore <= axis.input * axis.stride;
        });
        if (isWrittenOnce && width > kFewColumns) {
            return multiply(image, operands, rows, scratch + bandFloats_,
                            [&](Rows products, const WindowRun& run, int64_t column, int64_t offset) {
                                Epilogue own = epilogue.from(0, column);
                                if (own.residual.data) own.residual = {epilogue.residual.data + offset, run.step};
                                applyEpilogue(own, products, {target + offset, run.step}, run.count, width);
                            });
        }
        float* const sums = scratch;
        std::fill_n(sums, rows.size() * windows_.rowStride(), 0.0f);
        multiply(image, operands, rows, scratch + bandFloats_,
                 [&](Rows products, const WindowRun& run, int64_t, int64_t offset) {
                     addRows(products, {sums + offset, run.step}, run.count, width);
                 });
        applyEpilogue(epilogue, {sums, shape_.filters}, {target, shape_.filters}, rows.size() * outputRowPixels_,
                      shape_.filters);
    }

    void multiply(const float* image, const ConvolutionOperands& operands, IndexRange rows, float* products,
                  TakeProducts take) const {
        const WindowAxis& axis = windows_.firstAxis();
        const int64_t first = axis.outputsReading(axis.kernel - 1, rows).first * inputRowPixels_;
        const int64_t last = axis.outputsReading(0, rows).last * inputRowPixels_;
        const int64_t width = shape_.groupFilters();
        std::array<int64_t, GatheredRows::kMaxCount> offsets;
        for (int64_t pixel = first; pixel < last; pixel += blockRows_) {
            const IndexRange pixels{pixel, std::min(last, pixel + blockRows_)};
            windows_.inputOffsets(pixels, offsets.data());
            for (int64_t group = 0; group < shape_.groups; ++group) {
                const float* const channels = image + group * shape_.groupChannels() * shape_.channelStride;
                multiplyRows({channels, offsets.data(), pixels.size(), nullptr, shape_.channelStride},
                             operands.weightsOf(group), {0, operands.weights.count()}, {products, columns_}, {});
                windows_.forEachRun(pixels, rows, [&](const WindowRun& run) {
                    take({products + run.window * columns_ + run.tap * width, columns_}, run, group * width,
                         run.offset - rows.first * windows_.rowStride() + group * width);
                });
            }
        }
    }

    static void addRows(Rows source, Result target, int64_t rows, int64_t columns) {
        if (columns > kFewColumns) {
            return applyEpilogue({.residual = {target.data, target.stride}}, source, target, rows, columns);
        }
        for (int64_t column = 0; column < columns; ++column) {
            for (int64_t row = 0; row < rows; ++row) {
                target.data[row * target.stride + column] += source.data[row * source.stride + column];
            }
        }
    }

    ConvolutionShape shape_;
    AdjointWindows windows_;
    int64_t columns_;
    int64_t inputRowPixels_;
    int64_t outputRowPixels_;
    int64_t blockRows_;
    int64_t bandRows_;
    int64_t bandFloats_;
    bool isShared_;
};

}  // namespace

double transposedCycles(const ConvolutionShape& shape) {
    constexpr double kCyclesPerAddedVector = 4;
    // A partial vector has a masked store, which is slow on some processors, and the next row's load waits for it.
    constexpr double kCyclesPerPartialVector = 16;
    const int64_t partial = shape.groupFilters() > kFewColumns && shape.groupFilters() % vectorLanes() != 0
                                ? shape.groups * shape.taps()
                                : 0;
    const int64_t products = shape.groups * ceilDiv(shape.taps() * shape.groupFilters(), vectorLanes());
    const int64_t added = shape.groups * shape.taps() * ceilDiv(shape.groupFilters(), vectorLanes());
    return static_cast<double>(shape.batch * shape.inputPixels()) *
           (static_cast<double>(products * shape.groupChannels()) * kCyclesPerFma +
            static_cast<double>(added) * kCyclesPerAddedVector +
            static_cast<double>(partial) * kCyclesPerPartialVector);
}

KernelPtr makeTransposed(const ConvolutionShape& shape, const ConvolutionOptions& options) {
    return std::make_shared<TransposedConvolution>(shape, options.threads);
}

}  // namespace gyre::kernels
