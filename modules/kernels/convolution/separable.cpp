#include "kernels/convolution/separable.hpp"

#include "kernels/convolution/methods.hpp"

namespace gyre::kernels {
namespace {

using engine::ceilDiv;

/// A smaller tensor stays in the second cache anyway.
constexpr int64_t kSmallestJoinedFloats = 32 * 1024;

/// Enough pixels for several whole tiles of a product.
constexpr int64_t kBandPixels = 96;
/// Each thread computes the rows that it shares with its neighbour again.
constexpr int64_t kRowsPerSharedRow = 4;

bool suitsBands(const ConvolutionShape& depthwise, int64_t pixelsBetween, int threads) {
    return depthwise.axes.size() == 2 && !depthwise.transposed && !DepthwiseConvolution::stagesInput(depthwise) &&
           depthwise.batch * pixelsBetween * depthwise.channels >= kSmallestJoinedFloats &&
           depthwise.batch * depthwise.axes[0].output >= threads;
}

}  // namespace

bool SeparableConvolution::paysBefore(const ConvolutionShape& direct, const ConvolutionShape& depthwise, int threads) {
    if (!suitsBands(depthwise, depthwise.inputPixels(), threads) || !DirectConvolution::suitsRows(direct)) return false;
    const WindowAxis& rows = depthwise.axes[0];
    const int64_t shared = std::max<int64_t>(rows.span() - rows.stride, 0);
    return direct.axes[0].output == rows.input && rows.span() <= rows.input &&
           (threads == 1 || shared * kRowsPerSharedRow <= depthwise.batch * rows.input / (threads - 1));
}

bool SeparableConvolution::paysAfter(const ConvolutionShape& depthwise, const ConvolutionShape& direct, int threads) {
    return direct.isPointwise() && direct.groups == 1 && hasResidentWeights(direct) &&
           suitsBands(depthwise, depthwise.outputPixels(), threads);
}

SeparableConvolution::SeparableConvolution(const ConvolutionShape* before, const ConvolutionShape& depthwise,
                                           const ConvolutionShape* after, int threads)
    : depthwise_(depthwise, {}),
      filtersAfter_(after ? after->filters : 0),
      rowAxis_(depthwise.axes[0]),
      columnAxis_(depthwise.axes[1]),
      batch_(depthwise.batch),
      batchStride_(depthwise.batchStride),
      channels_(depthwise.channels),
      bandRows_(std::min(rowAxis_.output, ceilDiv(kBandPixels, columnAxis_.output))),
      ringRows_(before ? std::min(rowAxis_.input, rowAxis_.reach({0, bandRows_}).size()) : rowAxis_.input),
      ringFloats_(before ? withSlack(ringRows_ * columnAxis_.input * channels_) : 0),
      bandFloats_(after ? withSlack(bandRows_ * columnAxis_.output * channels_) : 0),
      parts_(std::min<int64_t>(threads, batch_ * rowAxis_.output)) {
    if (before) before_.emplace(*before, 1);
}

std::string SeparableConvolution::name() const {
    return (before_ ? before_->name() + " + " : "") + depthwise_.name() + (filtersAfter_ > 0 ? " + pointwise" : "");
}

void SeparableConvolution::run(const float* input, const ConvolutionOperands* operands, float* output, float* scratch,
                               engine::ThreadPool& pool) const {
    const int64_t height = rowAxis_.output;
    pool.run(parts_, [&](int64_t part, int worker) {
        const IndexRange rows = IndexRange{0, batch_ * height}.part(part, parts_);
        for (int64_t image = rows.first / height; image * height < rows.last; ++image) {
            const IndexRange own{std::max<int64_t>(rows.first - image * height, 0),
                                 std::min(rows.last - image * height, height)};
            computeRows(input, operands, image, own, output, scratch + worker * scratchFloats());
        }
    });
}

void SeparableConvolution::computeRows(const float* input, const ConvolutionOperands* operands, int64_t image,
                                       IndexRange rows, float* output, float* scratch) const {
    float* const ring = scratch;
    float* const band = ring + ringFloats_;
    const ConvolutionOperands* const own = before_ ? operands + 1 : operands;
    const DepthwiseConvolution::Ring source{before_ ? ring : input + image * batchStride_, ringRows_};
    const int64_t width = columnAxis_.input;

    int64_t filled = 0;
    for (int64_t row = rows.first; row < rows.last; row += bandRows_) {
        const IndexRange some{row, std::min(rows.last, row + bandRows_)};
        const IndexRange reach = rowAxis_.reach(some);
        const int64_t needed = before_ ? std::min(reach.last, rowAxis_.input) : 0;
        for (filled = std::max(filled, reach.first); filled < needed;) {
            const int64_t slot = filled % ringRows_;
            const int64_t count = std::min(needed - filled, ringRows_ - slot);
            const int64_t pixel = (image * rowAxis_.input + filled) * width;
            before_->computePixels(input, operands[0], {pixel, pixel + count * width}, ring + slot * width * channels_,
                                   band + bandFloats_);
            filled += count;
        }

        const int64_t pixel = (image * rowAxis_.output + row) * columnAxis_.output;
        depthwise_.computeRows(source, own[0], image, some, filtersAfter_ > 0 ? band : output + pixel * channels_);
        if (filtersAfter_ == 0) continue;
        gemm({band, some.size() * columnAxis_.output, channels_}, own[1].weights,
             {output + pixel * filtersAfter_, filtersAfter_}, own[1].epilogue.from(pixel, 0),
             engine::ThreadPool::serial());
    }
}

}  // namespace gyre::kernels
