#include "kernels/convolution/convolution.hpp"

#include "kernels/convolution/depthwise.hpp"
#include "kernels/convolution/direct.hpp"
#include "kernels/convolution/methods.hpp"

#include <cmath>

namespace gyre::kernels {
namespace {

int64_t productOf(const std::vector<WindowAxis>& axes, int64_t WindowAxis::*size) {
    int64_t product = 1;
    for (const WindowAxis& axis : axes) product *= axis.*size;
    return product;
}

}  // namespace

int64_t ConvolutionShape::taps() const { return productOf(axes, &WindowAxis::kernel); }
int64_t ConvolutionShape::inputPixels() const { return productOf(axes, &WindowAxis::input); }
int64_t ConvolutionShape::outputPixels() const { return productOf(axes, &WindowAxis::output); }

bool ConvolutionShape::isPointwise() const {
    return std::all_of(axes.begin(), axes.end(), [](const WindowAxis& axis) { return axis.isIdentity(); });
}

double ConvolutionShape::multiplications() const {
    return static_cast<double>(batch * (transposed ? inputPixels() : outputPixels())) *
           static_cast<double>(depth() * filters);
}

double ConvolutionShape::tapsInsideImage() const {
    double total = 1;
    for (WindowAxis axis : axes) {
        if (transposed) std::swap(axis.input, axis.output);
        double taps = 0;
        for (int64_t output = 0, end = 0; output < axis.output; output = end) {
            end = endOfSameTaps(axis, output);
            taps += static_cast<double>(end - output) * static_cast<double>(axis.tapsInside(output).size());
        }
        total *= taps;
    }
    return total;
}

void ConvolutionShape::simplify() {
    // The stride of an axis of size 1 means nothing, so it must decide nothing.
    if (batch == 1) batchStride = 0;
    if (channels == 1) channelStride = 1;
    for (size_t index = axes.size(); index-- > 0;) {
        WindowAxis& axis = axes[index];
        if (axis.input == 1) axisStrides[index] = 0;
        if (axis.kernel == 1) axis.dilation = 1;
        if ((transposed ? axis.input : axis.output) == 1) axis.stride = 1;
        if (axis.isIdentity() && axis.input == 1 && axes.size() > 1) {
            axes.erase(axes.begin() + static_cast<ptrdiff_t>(index));
            axisStrides.erase(axisStrides.begin() + static_cast<ptrdiff_t>(index));
        }
    }
    hasTransposedWeights = hasTransposedWeights || transposed;
    if (isPointwise()) transposed = false;
}

float timesZero(const float* values, int64_t count) {
    // The compiler vectorises this loop, and not one that stops early.
    uint32_t others = 0;
    for (int64_t k = 0; k < count; ++k) others |= std::abs(values[k]) <= std::numeric_limits<float>::max() ? 0 : 1;
    return others == 0 ? 0 : std::numeric_limits<float>::quiet_NaN();
}

int64_t tasksFor(double cycles, int threads) {
    // Below this, handing a task over costs more than it saves. Several for each thread make up for a slow one.
    constexpr double kSmallestTaskCycles = 8000;
    constexpr int kTasksPerThread = 4;
    if (threads == 1) return 1;
    const auto tasks =
        static_cast<int64_t>(std::clamp<double>(cycles / kSmallestTaskCycles, 1, threads * kTasksPerThread));
    return tasks > threads ? tasks - tasks % threads : tasks;
}

bool readsAsItLies(const ConvolutionShape& shape, ConvolutionMethod method) {
    using enum ConvolutionMethod;
    if (shape.channelStride == 1 || shape.channels == 0 || method == Planar || method == Depthwise) return true;
    if (method == Winograd || method == LeanWinograd) return false;
    // Otherwise each channel is a stream of its own through the first cache, which holds only so many.
    constexpr int64_t kFewChannels = 16;
    constexpr int64_t kNearbyFloats = 4;
    constexpr int64_t kSmallImageFloats = 4096;
    return shape.channels <= kFewChannels || std::abs(shape.channelStride) <= kNearbyFloats ||
           shape.channels * shape.inputPixels() <= kSmallImageFloats;
}

std::vector<MethodCost> methodCosts(const ConvolutionShape& shape, const ConvolutionOptions& options) {
    using enum ConvolutionMethod;
    // A conversion is a pass of its own over the tensor, mostly beyond the second cache.
    constexpr double kCyclesPerConvertedFloat = 0.8;
    const auto conversion = [&](int64_t channels, int64_t pixels) {
        return channels > 1 && pixels > 1
                   ? static_cast<double>(shape.batch * channels * pixels) * kCyclesPerConvertedFloat
                   : 0;
    };
    const double inputCycles = conversion(shape.channels, shape.inputPixels());
    const double outputCycles = conversion(shape.filters, shape.outputPixels());
    // After a wide dense input, the next layer is as likely to want either layout.
    const bool expectsEither = !readsAsItLies(shape, Direct);

    std::vector<MethodCost> costs;
    const auto consider = [&](ConvolutionMethod method, double cycles) {
        if (!readsAsItLies(shape, method)) cycles += inputCycles;
        if (method == Planar ? !options.wantsDenseOutput && !expectsEither
                             : options.wantsDenseOutput && method != Depthwise) {
            cycles += outputCycles;
        }
        const auto isSlower = [&](const MethodCost& other) { return other.cycles > cycles; };
        if (cycles != kImpossible) costs.insert(std::find_if(costs.begin(), costs.end(), isSlower), {method, cycles});
    };
    if (DepthwiseConvolution::suits(shape)) {
        consider(Depthwise, DepthwiseConvolution::cycles(shape, options.wantsDenseOutput));
    }
    if (shape.transposed) {
        consider(Transposed, transposedCycles(shape));
    } else {
        consider(Direct, DirectConvolution::cycles(shape));
        consider(ByTaps, byTapsCycles(shape));
        if (options.allowWinograd && options.weightsAreConstant) consider(Winograd, winogradCycles(shape));
        if (options.allowWinograd) consider(LeanWinograd, leanWinogradCycles(shape));
    }
    if (options.allowDenseOutput || shape.filters == 1) consider(Planar, planarCycles(shape));
    return costs;
}

KernelPtr ConvolutionKernel::create(ConvolutionMethod method, const ConvolutionShape& shape,
                                    const ConvolutionOptions& options) {
    switch (method) {
        case ConvolutionMethod::Direct: break;
        case ConvolutionMethod::ByTaps: return makeByTaps(shape, options);
        case ConvolutionMethod::Depthwise: return std::make_shared<DepthwiseConvolution>(shape, options);
        case ConvolutionMethod::Winograd: return makeWinograd(shape, options);
        case ConvolutionMethod::LeanWinograd: return makeLeanWinograd(shape, options);
        case ConvolutionMethod::Planar: return makePlanar(shape, options);
        case ConvolutionMethod::Transposed: return makeTransposed(shape, options);
    }
    return std::make_shared<DirectConvolution>(shape, options.threads);
}

}  // namespace gyre::kernels
