#include "kernels/convolution/convolution.hpp"

#include "kernels/convolution/depthwise.hpp"
#include "kernels/convolution/direct.hpp"
#include "kernels/convolution/methods.hpp"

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
    const auto hasUnitStride = [](const WindowAxis& axis) { return axis.stride == 1; };
    if (!transposed || !std::all_of(axes.begin(), axes.end(), hasUnitStride)) return;
    if (!isPointwise() && !DepthwiseConvolution::suits(*this)) return;
    for (WindowAxis& axis : axes) axis.padBefore = axis.span() - 1 - axis.padBefore;
    flipped = taps() > 1;
    transposed = false;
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

std::vector<MethodCost> methodCosts(const ConvolutionShape& shape, const ConvolutionOptions& options) {
    using enum ConvolutionMethod;
    if (shape.transposed) return {{Transposed, transposedCycles(shape)}};
    std::vector<MethodCost> costs;
    const auto consider = [&](ConvolutionMethod method, double cycles) {
        const auto isSlower = [&](const MethodCost& other) { return other.cycles > cycles; };
        if (cycles != kImpossible) costs.insert(std::find_if(costs.begin(), costs.end(), isSlower), {method, cycles});
    };
    if (DepthwiseConvolution::suits(shape)) consider(Depthwise, DepthwiseConvolution::cycles(shape));
    if (shape.flipped) return costs;
    consider(Direct, DirectConvolution::cycles(shape));
    if (options.allowWinograd && options.weightsAreConstant) consider(Winograd, winogradCycles(shape));
    if (options.allowWinograd) consider(LeanWinograd, leanWinogradCycles(shape));
    if (options.allowDenseOutput || shape.filters == 1) consider(Planar, planarCycles(shape));
    return costs;
}

KernelPtr ConvolutionKernel::create(ConvolutionMethod method, const ConvolutionShape& shape,
                                    const ConvolutionOptions& options) {
    switch (method) {
        case ConvolutionMethod::Direct: break;
        case ConvolutionMethod::Depthwise: return std::make_shared<DepthwiseConvolution>(shape, options.threads);
        case ConvolutionMethod::Winograd: return makeWinograd(shape, options);
        case ConvolutionMethod::LeanWinograd: return makeLeanWinograd(shape, options);
        case ConvolutionMethod::Planar: return makePlanar(shape, options);
        case ConvolutionMethod::Transposed: return makeTransposed(shape, options);
    }
    return std::make_shared<DirectConvolution>(shape, options.threads);
}

}  // namespace gyre::kernels
