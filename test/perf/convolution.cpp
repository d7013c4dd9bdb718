// Times every method that can compute a convolution, quickest first by the model of cost, unless the model rules it
// out. The weights come from memory, as in a large model; the activations stay wherever they fit.
//
//     perf_convolution THREADS channels,filters,height,width,kernel[,stride[,groups]]...

#include "kernels/convolution/convolution.hpp"
#include "core/memory.hpp"
#include "kernels/simd.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

using namespace gyre;
using namespace gyre::kernels;

namespace {

/// More than any last-level cache.
constexpr int64_t kWeightPoolFloats = 24 << 20;
constexpr int kRepeats = 15;

struct Buffer {
    explicit Buffer(int64_t floats) : memory(engine::allocateBytes(static_cast<size_t>(floats) * sizeof(float))) {
        for (int64_t k = 0; k < floats; ++k) data()[k] = static_cast<float>(k & 63) / 64 - 0.5f;
    }
    float* data() const { return static_cast<float*>(memory.get()); }

    std::shared_ptr<void> memory;
};

bool parseShape(const char* text, ConvolutionShape& shape) {
    int channels = 0, filters = 0, height = 0, width = 0, kernel = 0, stride = 1, groups = 1;
    std::sscanf(text, "%d,%d,%d,%d,%d,%d,%d", &channels, &filters, &height, &width, &kernel, &stride, &groups);
    if (std::min({channels, filters, height, width, kernel, stride, groups}) < 1) return false;
    const auto axis = [&](int size) {
        return WindowAxis{size, (size - 1) / stride + 1, kernel, stride, 1, kernel / 2};
    };
    shape = {1, channels, filters, groups, {axis(height), axis(width)}, 0, 1, {int64_t{width} * channels, channels}};
    shape.simplify();
    return channels % groups == 0 && filters % groups == 0;
}

/// One of the quickest runs, since other programs disturb some.
double timeInMilliseconds(const ConvolutionKernel& kernel, ConvolutionMethod method, const ConvolutionShape& shape,
                          const Buffer& weights, engine::ThreadPool& pool) {
    const Buffer input(shape.inputPixels() * shape.channels);
    const Buffer output(shape.outputPixels() * shape.filters);
    const Buffer scratch(kernel.scratchFloats() * pool.threads());
    const int64_t matrices = method == ConvolutionMethod::Depthwise ? 1 : shape.groups;
    const bool isNarrow = method == ConvolutionMethod::LeanWinograd || method == ConvolutionMethod::Depthwise;
    const auto layoutFor = isNarrow ? Panels::narrowLayoutFor : Panels::layoutFor;
    ConvolutionOperands operands{layoutFor(shape.depth(), shape.filters / matrices),
                                 nullptr,
                                 {.bias = weights.data(), .activation = {engine::Activation::Kind::Relu}}};
    const int64_t size = engine::roundUp(std::max(operands.weights.size() * matrices, kernel.preparedFloats()), 16);

    static int64_t offset = 0;
    std::vector<double> times;
    for (int repeat = 0; repeat < kRepeats && size <= kWeightPoolFloats; ++repeat, offset += size) {
        if (offset + size > kWeightPoolFloats) offset = 0;
        operands.prepared = operands.weights.data = weights.data() + offset;
        const auto start = std::chrono::steady_clock::now();
        kernel.run(input.data(), operands, output.data(), scratch.data(), pool);
        times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    }
    std::sort(times.begin(), times.end());
    return times.empty() ? 0 : times[times.size() / 5];
}

}  // namespace

int main(int count, char** arguments) {
    const ConvolutionOptions options{.threads = count > 2 ? std::atoi(arguments[1]) : 0};
    if (options.threads < 1) {
        fmt::print(stderr,
                   "usage: perf_convolution THREADS channels,filters,height,width,kernel[,stride[,groups]]...\n");
        return 2;
    }
    engine::ThreadPool pool(options.threads);
    const Buffer weights(kWeightPoolFloats);
    for (int index = 2; index < count; ++index) {
        ConvolutionShape shape;
        if (!parseShape(arguments[index], shape)) {
            fmt::print(stderr, "{} is no convolution\n", arguments[index]);
            return 2;
        }
        const std::vector<MethodCost> costs = methodCosts(shape, options);
        for (const auto& [method, cycles] : costs) {
            constexpr double kHopeless = 1.6;
            if (cycles > kHopeless * costs.front().cycles) break;
            const auto kernel = ConvolutionKernel::create(method, shape, options);
            const double milliseconds = timeInMilliseconds(*kernel, method, shape, weights, pool);
            fmt::print("{:<24}{:<20}{:9.4f} ms {:7.1f} GFLOP/s {:6.2f} modelled cycles/ns\n", arguments[index],
                       kernel->name(), milliseconds, 2e-6 * shape.multiplications() / milliseconds,
                       1e-6 * cycles / milliseconds);
        }
    }
}
