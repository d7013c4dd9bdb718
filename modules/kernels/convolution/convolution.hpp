#pragma once

// Convolution in any number of spatial axes. The input may have any strides; the output is compact and channels-last
// unless a method says otherwise. Every method reads the weights as the panels of a matrix product.

#include "kernels/gemm.hpp"

#include <memory>
#include <string>
#include <vector>

namespace gyre::kernels {

/// No size is 0, except that a pointwise convolution may have no channels.
struct ConvolutionShape {
    /// Drops the axes along which nothing happens, and turns a pointwise transposed convolution into a plain one.
    void simplify();

    int64_t groupChannels() const { return channels / groups; }
    int64_t groupFilters() const { return filters / groups; }
    int64_t taps() const;
    /// Of one image.
    int64_t inputPixels() const;
    int64_t outputPixels() const;
    /// The rows of a group's weights, and the one for a channel of the group and a tap.
    int64_t depth() const { return groupChannels() * taps(); }
    int64_t channelStep() const { return tapsInnermost ? taps() : 1; }
    int64_t tapStep() const { return tapsInnermost ? 1 : groupChannels(); }

    bool isDepthwise() const { return groups > 1 && groups == channels && groups == filters; }
    /// Whether each output pixel depends on the input pixel in its place alone.
    bool isPointwise() const;
    double multiplications() const;
    /// The taps of all the windows of one image, without those that lie in the padding.
    double tapsInsideImage() const;

    int64_t batch = 1;
    int64_t channels = 1;
    int64_t filters = 1;
    int64_t groups = 1;
    /// At least one.
    std::vector<WindowAxis> axes{};

    /// The input's, in elements.
    int64_t batchStride = 0;
    int64_t channelStride = 1;
    std::vector<int64_t> axisStrides{};

    /// Input i and tap t add to output i * stride + t * dilation - padBefore.
    bool transposed = false;
    /// A group's weights are [channels, filters, taps]. simplify sets it for every shape that was transposed.
    bool hasTransposedWeights = false;
    /// A group's weights run over [channels, taps], rather than [taps, channels].
    bool tapsInnermost = true;
};

enum class ConvolutionMethod {
    /// One matrix product whose rows are the windows. A matrix [depth, groupFilters] for each group.
    Direct,
    /// One product for each tap, over the windows that have that tap inside the image. Weights as for Direct.
    ByTaps,
    /// Vectors across channels. One matrix [taps, channels], whose panels are narrow. Its output is dense if that is
    /// wanted, and the residual is channels-last even then.
    Depthwise,
    /// F(4x4, 3x3), with a quarter of the multiplications. The channels' stride must be 1. Weights as for Direct.
    Winograd,
    /// The same for few tiles, without a transformed copy of the weights, whose panels are narrow.
    LeanWinograd,
    /// Vectors along the pixels. Its output and the residual are dense, and lie apart. The weights have no gaps, and
    /// are [filters, depth] or as `hasTransposedWeights` says.
    Planar,
    /// A product with all taps at once, then sums. A matrix [groupChannels, taps * groupFilters] for each group.
    Transposed,
};

struct ConvolutionOptions {
    int threads = 1;
    bool allowWinograd = true;
    bool allowDenseOutput = true;
    /// Whether the output is known to be read dense. If not, the next layer is taken to be a convolution.
    bool wantsDenseOutput = false;
    /// Whether ConvolutionKernel::prepare would be called only once.
    bool weightsAreConstant = true;
};

struct MethodCost {
    ConvolutionMethod method;
    double cycles;
};

/// Whether the method should read the input by the shape's strides. If not, the input is to be made channels-last.
bool readsAsItLies(const ConvolutionShape& shape, ConvolutionMethod method);

/// The methods that can compute it, the quickest by a model of their costs first. The costs include any changes of
/// layout that the input and the output would need.
std::vector<MethodCost> methodCosts(const ConvolutionShape& shape, const ConvolutionOptions& options);

/// The weights and the epilogue of one convolution. The epilogue's rows are the pixels of the whole batch.
struct ConvolutionOperands {
    Panels weightsOf(int64_t group) const {
        Panels panels = weights;
        panels.data += group * weights.size();
        return panels;
    }

    Panels weights{};
    const float* prepared = nullptr;
    Epilogue epilogue{};
};

/// A method, set up for one shape.
class ConvolutionKernel {
public:
    static std::shared_ptr<const ConvolutionKernel> create(ConvolutionMethod method, const ConvolutionShape& shape,
                                                           const ConvolutionOptions& options);
    virtual ~ConvolutionKernel() = default;

    virtual std::string name() const = 0;
    /// For each thread; a multiple of 16.
    virtual int64_t scratchFloats() const { return 0; }

    /// The size of a further form of the weights that `run` needs. Its contents depend on the weights alone.
    virtual int64_t preparedFloats() const { return 0; }
    virtual void prepare(const Panels& /*weights*/, float* /*prepared*/) const {}

    virtual void run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
                     engine::ThreadPool& pool) const = 0;
};

/// float64, as products of copied patches. Group g's weights are a matrix [depth, groupFilters], or for a transposed
/// shape [groupChannels, groupFilters * taps], that begins g * groupStride after `weights`.
struct Float64Convolution {
    static int64_t scratchDoubles(const ConvolutionShape& shape);
    void run(const ConvolutionShape& shape, double* scratch, engine::ThreadPool& pool) const;

    const double* input = nullptr;
    Matrix<double> weights{};
    int64_t groupStride = 0;
    /// Null, or one for each filter.
    const double* scale = nullptr;
    const double* bias = nullptr;
    double* output = nullptr;
};

}  // namespace gyre::kernels
