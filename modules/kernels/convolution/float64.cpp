#include "kernels/convolution/convolution.hpp"
#include "kernels/convolution/window_runs.hpp"

#include <array>

namespace gyre::kernels {
namespace {

/// The pixels of one product: enough to repay the packing of the weights.
constexpr int64_t kBlockPixels = 256;

/// One group of one image.
struct Part {
    const ConvolutionShape& shape;
    const double* input;
    Matrix<double> weights;
    double* output;
    double* scratch;
    engine::ThreadPool& pool;
};

void convolve(const Part& part) {
    const ConvolutionShape& shape = part.shape;
    const int64_t depth = shape.depth();
    const int64_t channels = shape.groupChannels();
    const int64_t channelStep = shape.channelStep();
    const int64_t tapStep = shape.tapStep();
    for (int64_t first = 0; first < shape.outputPixels(); first += kBlockPixels) {
        const IndexRange pixels{first, std::min(shape.outputPixels(), first + kBlockPixels)};
        std::fill_n(part.scratch, pixels.size() * depth, 0.0);
        forEachWindowRun(shape.axes, shape.axisStrides, pixels, {0, shape.axes[0].input}, [&](const WindowRun& run) {
            for (int64_t k = 0; k < run.count; ++k) {
                double* const patch = part.scratch + (run.window + k) * depth + run.tap * tapStep;
                for (int64_t channel = 0; channel < channels; ++channel) {
                    patch[channel * channelStep] =
                        part.input[run.offset + k * run.step + channel * shape.channelStride];
                }
            }
        });
        gemm({part.scratch, pixels.size(), depth}, part.weights, part.output + first * shape.filters, shape.filters,
             part.pool);
    }
}

/// Adds to the output.
void convolveTransposed(const Part& part) {
    const ConvolutionShape& shape = part.shape;
    const AdjointWindows windows(shape);
    const int64_t channels = shape.groupChannels();
    const int64_t filters = shape.groupFilters();
    const int64_t taps = shape.taps();
    std::array<int64_t, kBlockPixels> offsets;
    for (int64_t first = 0; first < shape.inputPixels(); first += kBlockPixels) {
        const IndexRange pixels{first, std::min(shape.inputPixels(), first + kBlockPixels)};
        windows.inputOffsets(pixels, offsets.data());
        for (int64_t k = 0; k < pixels.size(); ++k) {
            for (int64_t channel = 0; channel < channels; ++channel) {
                part.scratch[k * channels + channel] = part.input[offsets[k] + channel * shape.channelStride];
            }
        }
        double* const products = part.scratch + pixels.size() * channels;
        gemm({part.scratch, pixels.size(), channels}, part.weights, products, filters * taps, part.pool);
        windows.forEachRun(pixels, {0, shape.axes[0].output}, [&](const WindowRun& run) {
            for (int64_t k = 0; k < run.count; ++k) {
                for (int64_t filter = 0; filter < filters; ++filter) {
                    part.output[run.offset + k * run.step + filter] +=
                        products[((run.window + k) * filters + filter) * taps + run.tap];
                }
            }
        });
    }
}

}  // namespace

int64_t Float64Convolution::scratchDoubles(const ConvolutionShape& shape) {
    if (!shape.transposed) return std::min(kBlockPixels, shape.outputPixels()) * shape.depth();
    return std::min(kBlockPixels, shape.inputPixels()) * (shape.groupChannels() + shape.groupFilters() * shape.taps());
}

void Float64Convolution::run(const ConvolutionShape& shape, double* scratch, engine::ThreadPool& pool) const {
    const int64_t pixels = shape.outputPixels();
    if (shape.transposed) std::fill_n(output, shape.batch * pixels * shape.filters, 0.0);
    for (int64_t image = 0; image < shape.batch; ++image) {
        for (int64_t group = 0; group < shape.groups; ++group) {
            Part part{shape,   input + image * shape.batchStride + group * shape.groupChannels() * shape.channelStride,
                      weights, output + image * pixels * shape.filters + group * shape.groupFilters(),
                      scratch, pool};
            part.weights.data += group * groupStride;
            shape.transposed ? convolveTransposed(part) : convolve(part);
        }
    }
    for (int64_t pixel = 0; (scale || bias) && pixel < shape.batch * pixels; ++pixel) {
        for (int64_t filter = 0; filter < shape.filters; ++filter) {
            double& value = output[pixel * shape.filters + filter];
            value = value * (scale ? scale[filter] : 1) + (bias ? bias[filter] : 0);
        }
    }
}

}  // namespace gyre::kernels
