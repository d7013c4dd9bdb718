#include "kernels/convolution/pooled.hpp"

#include "kernels/convolution/methods.hpp"

namespace gyre::kernels {

bool PooledConvolution::pays(const ConvolutionShape& shape, const Pooling& pooling) {
    // A smaller image stays in the second cache anyway, and a shorter row makes too small a product.
    constexpr int64_t kSmallestImageFloats = 128 * 1024;
    constexpr int64_t kShortestRow = 48;
    if (pooling.kind != Pooling::Kind::Max || shape.axes.size() != 2 || pooling.window.size() != 2) return false;
    const WindowAxis& rows = pooling.window[0];
    return rows.dilation == 1 && rows.kernel <= rows.input && shape.axes[1].output >= kShortestRow &&
           shape.outputPixels() * shape.filters >= kSmallestImageFloats && DirectConvolution::suitsRows(shape);
}

PooledConvolution::PooledConvolution(const ConvolutionShape& shape, const Pooling& pooling, int threads)
    : convolution_(shape, 1),
      rowAxis_(pooling.window[0]),
      ringPooling_(pooling),
      batch_(shape.batch),
      ringFloats_(withSlack(rowAxis_.kernel * shape.axes[1].output * shape.filters)),
      parts_(std::min<int64_t>(threads, batch_ * rowAxis_.output)) {
    ringPooling_.batch = 1;
    ringPooling_.window[0] = {.input = rowAxis_.kernel, .kernel = rowAxis_.kernel};
    poolingFloats_ = withSlack(static_cast<int64_t>(ringPooling_.scratchBytes(1) / sizeof(float)));
}

void PooledConvolution::run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
                            engine::ThreadPool& pool) const {
    const int64_t rowFloats = ringPooling_.window[1].output * ringPooling_.channels;
    pool.run(parts_, [&](int64_t part, int worker) {
        float* const ring = scratch + worker * scratchFloats();
        const IndexRange lines = IndexRange{0, batch_ * rowAxis_.output}.part(part, parts_);
        for (int64_t line = lines.first; line < lines.last; ++line) {
            const int64_t row = line % rowAxis_.output;
            IndexRange missing = rowAxis_.reach({row, row + 1});
            if (line > lines.first && row > 0) missing.first = std::max(missing.first, missing.last - rowAxis_.stride);
            fillRing(input, operands, line / rowAxis_.output, missing, ring);
            kernels::pool(ringPooling_, ring, output + line * rowFloats, nullptr, ring + ringFloats_,
                          engine::ThreadPool::serial());
        }
    });
}

void PooledConvolution::fillRing(const float* input, const ConvolutionOperands& operands, int64_t image,
                                 IndexRange rows, float* scratch) const {
    const int64_t width = ringPooling_.window[1].input;
    const int64_t rowFloats = width * ringPooling_.channels;
    for (int64_t y = rows.first, count = 0; y < rows.last; y += count) {
        const int64_t slot = (y + rowAxis_.padBefore) % rowAxis_.kernel;
        if (y < 0 || y >= rowAxis_.input) {
            count = 1;
            std::fill_n(scratch + slot * rowFloats, rowFloats, -std::numeric_limits<float>::infinity());
            continue;
        }
        count = std::min({rows.last - y, rowAxis_.input - y, rowAxis_.kernel - slot});
        const int64_t pixel = (image * rowAxis_.input + y) * width;
        convolution_.computePixels(input, operands, {pixel, pixel + count * width}, scratch + slot * rowFloats,
                                   scratch + ringFloats_ + poolingFloats_);
    }
}

}  // namespace gyre::kernels
