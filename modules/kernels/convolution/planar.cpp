// With fewer filters than a vector has lanes, vectors run along the last axis instead. A block of the input is copied
// to planes, with its padding, and with each line sorted by position modulo the stride: the inputs that one tap reads
// for consecutive outputs are then consecutive too.

#include "kernels/convolution/methods.hpp"
#include "kernels/convolution/planar_line.hpp"
#include "kernels/copy.hpp"
#include "kernels/simd.hpp"

namespace gyre::kernels {
namespace {

using engine::ceilDiv;
using engine::checkedMultiply;

/// A block's planes take this much of the second cache.
constexpr int64_t kBlockFloats = 48 * 1024;
/// A whole number of tiles on every target.
constexpr int64_t kBlockColumns = 768;
/// From so many on, the channels of a channels-last input are transposed in vectors.
constexpr int64_t kFewestTransposedChannels = 4;

WindowAxis rowAxisOf(const ConvolutionShape& shape) { return shape.axes.size() == 2 ? shape.axes[0] : WindowAxis(); }

class PlanarConvolution final : public ConvolutionKernel {
public:
    PlanarConvolution(const ConvolutionShape& shape, int threads)
        : shape_(shape),
          rows_(rowAxisOf(shape)),
          columns_(shape.axes.back()),
          rowStride_(shape.axes.size() == 2 ? shape.axisStrides[0] : 0),
          blockColumns_(std::min(columns_.output, kBlockColumns)),
          phaseFloats_(engine::roundUp(blockColumns_ + (columns_.span() - 1) / columns_.stride, 16)),
          lineFloats_(checkedMultiply(phaseFloats_, columns_.stride)) {
        const int64_t tasks = tasksFor(planarCycles(shape), threads);
        const int64_t fitting = kBlockFloats / checkedMultiply(lineFloats_, shape.groupChannels()) / rows_.stride;
        const int64_t others = shape.batch * shape.groups * ceilDiv(columns_.output, blockColumns_);
        const int64_t bands = ceilDiv(rows_.output, std::max(fitting, ceilDiv(rows_.span(), rows_.stride)));
        blockRows_ = ceilDiv(rows_.output, engine::roundUp(bands, ceilDiv(std::min<int64_t>(tasks, threads), others)));
        // An odd number of cache lines, so that the planes fall on different sets.
        planeFloats_ = checkedMultiply(lineFloats_, rows_.reach({0, blockRows_}).size()) | 16;
        sumsOffset_ = withSlack(checkedMultiply(planeFloats_, shape.groupChannels()));
        isShared_ = tasks > 1;

        offsets_.resize(static_cast<size_t>(shape.depth()));
        const int64_t channelStep = shape.channelStep();
        for (int64_t tap = 0; tap < shape.taps(); ++tap) {
            const int64_t x = tap % columns_.kernel * columns_.dilation;
            const int64_t offset = tap / columns_.kernel * rows_.dilation * lineFloats_ +
                                   x % columns_.stride * phaseFloats_ + x / columns_.stride;
            int64_t* const entries = offsets_.data() + tap * shape.tapStep();
            for (int64_t channel = 0; channel < shape.groupChannels(); ++channel) {
                entries[channel * channelStep] = channel * planeFloats_ + offset;
            }
        }
    }

    std::string name() const override { return "planar"; }
    int64_t scratchFloats() const override {
        return sumsOffset_ + withSlack(shape_.groupFilters() * blockRows_ * blockColumns_);
    }

    void run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
             engine::ThreadPool& pool) const override {
        const int64_t bands = ceilDiv(rows_.output, blockRows_);
        const int64_t strips = ceilDiv(columns_.output, blockColumns_);
        (isShared_ ? pool : engine::ThreadPool::serial())
            .run(shape_.batch * bands * strips * shape_.groups, [&](int64_t task, int worker) {
                const int64_t block = task / shape_.groups;
                const int64_t row = block / strips % bands * blockRows_;
                const int64_t column = block % strips * blockColumns_;
                compute({block / strips / bands,
                         task % shape_.groups,
                         {row, std::min(rows_.output, row + blockRows_)},
                         {column, std::min(columns_.output, column + blockColumns_)}},
                        input, operands, output, scratch + worker * scratchFloats());
            });
    }

private:
    struct Block {
        int64_t image;
        int64_t group;
        IndexRange rows;
        IndexRange columns;
    };

    void compute(const Block& block, const float* input, const ConvolutionOperands& operands, float* output,
                 float* planes) const {
        copyPlanes(
            block,
            input + block.image * shape_.batchStride + block.group * shape_.groupChannels() * shape_.channelStride,
            planes);
        const Panels weights = operands.weightsOf(block.group);
        const int64_t width = block.columns.size();
        const Result sums{planes + sumsOffset_, block.rows.size() * width};
        for (int64_t row = 0; row < block.rows.size(); ++row) {
            convolveLine({planes + row * rows_.stride * lineFloats_, offsets_.data(), weights, width,
                          sums.from(0, row * width)});
        }

        // To the epilogue, consecutive outputs of one filter are a matrix of one column.
        const int64_t runs = width == columns_.output ? 1 : block.rows.size();
        const int64_t length = sums.stride / runs;
        for (int64_t own = 0; own < weights.columns; ++own) {
            const int64_t filter = block.group * weights.columns + own;
            Epilogue epilogue = operands.epilogue.from(0, filter);
            for (int64_t run = 0; run < runs; ++run) {
                const int64_t line = (block.image * shape_.filters + filter) * rows_.output + block.rows.first + run;
                const int64_t offset = line * columns_.output + block.columns.first;
                if (epilogue.residual.data) epilogue.residual = {operands.epilogue.residual.data + offset, 1};
                applyEpilogue(epilogue, {sums.from(own, run * width).data, 1}, {output + offset, 1}, length, 1);
            }
        }
    }

    void copyPlanes(const Block& block, const float* input, float* planes) const {
        const IndexRange lines = rows_.reach(block.rows);
        const int64_t step = columns_.stride * shape_.axisStrides.back();
        const int64_t channels = shape_.groupChannels();
        const bool transposes = shape_.channelStride == 1 && channels >= kFewestTransposedChannels;
        for (int64_t phase = 0; phase < columns_.stride; ++phase) {
            // Element k of this phase is the input's x + k * stride.
            const int64_t x = columns_.start(block.columns.first) + phase;
            const int64_t first = std::min(phaseFloats_, ceilDiv(std::max<int64_t>(-x, 0), columns_.stride));
            const int64_t last =
                std::clamp(ceilDiv(std::max<int64_t>(columns_.input - x, 0), columns_.stride), first, phaseFloats_);
            const StridedCopy transposition =
                transposes ? StridedCopy(sizeof(float), {channels, last - first}, {1, step}, {planeFloats_, 1})
                           : StridedCopy();
            for (int64_t y = lines.first; y < lines.last; ++y) {
                const int64_t count = y >= 0 && y < rows_.input ? last - first : 0;
                const float* const source =
                    count == 0 ? nullptr
                               : input + y * rowStride_ + (x + first * columns_.stride) * shape_.axisStrides.back();
                float* const line = planes + (y - lines.first) * lineFloats_ + phase * phaseFloats_;
                for (int64_t channel = 0; channel < channels; ++channel) {
                    float* const target = line + channel * planeFloats_;
                    std::fill_n(target, first, 0.0f);
                    std::fill(target + first + count, target + phaseFloats_, 0.0f);
                    if (source && !transposes)
                        copyFloats(source + channel * shape_.channelStride, step, target + first, count);
                }
                if (source && transposes) transposition.run(source, line + first);
            }
        }
    }

    ConvolutionShape shape_;
    WindowAxis rows_;
    WindowAxis columns_;
    int64_t rowStride_;
    int64_t blockColumns_;
    int64_t phaseFloats_;
    int64_t lineFloats_;
    int64_t blockRows_;
    int64_t planeFloats_;
    int64_t sumsOffset_;
    bool isShared_;
    std::vector<int64_t> offsets_;
};

}  // namespace

double planarCycles(const ConvolutionShape& shape) {
    if (shape.axes.size() > 2 || shape.depth() == 0 || shape.groupFilters() > vectorLanes()) return kImpossible;
    // Most of its loads straddle two cache lines. A dense output usually has to be converted for the next layer.
    constexpr double kCyclesPerLoad = 1.8;
    constexpr double kCyclesPerCopiedFloat = 0.8;
    constexpr double kCyclesPerCopiedRun = 30;
    constexpr double kCyclesPerConvertedFloat = 1.2;
    const WindowAxis rows = rowAxisOf(shape);
    const WindowAxis& columns = shape.axes.back();
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    const double vectors = real(shape.groups * rows.output * ceilDiv(columns.output, vectorLanes()));
    const double sums =
        vectors * real(shape.depth()) * std::max(kCyclesPerLoad, real(shape.groupFilters()) * kCyclesPerFma);
    const double line = real(columns.reach({0, columns.output}).size()) * kCyclesPerCopiedFloat +
                        real(columns.stride) * kCyclesPerCopiedRun;
    const double copies = real(shape.channels) * real(rows.reach({0, rows.output}).size()) * line;
    const double outputs =
        real(shape.filters * shape.outputPixels()) * (shape.filters > 1 ? kCyclesPerConvertedFloat : 0.1);
    return real(shape.batch) * (sums + copies + outputs) + real(shape.depth() * shape.filters) * kCyclesPerFetchedFloat;
}

KernelPtr makePlanar(const ConvolutionShape& shape, const ConvolutionOptions& options) {
    return std::make_shared<PlanarConvolution>(shape, options.threads);
}

}  // namespace gyre::kernels
