// Operators that read an image at positions which another tensor gives, and the one that makes such positions.

#include "core/axes.hpp"
#include "kernels/copy.hpp"
#include "kernels/gemm.hpp"
#include "kernels/grid_sample.hpp"
#include "layers/common/window.hpp"
#include "layers/resampling/groups.hpp"
#include "layers/resampling/interpolation.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <numeric>

namespace gyre::engine {
namespace {

/// Reads a channels-last image between and beyond its pixels.
struct Sampler {
    enum class Outside { Zeros, Border, Reflection };

    int64_t mostTaps(size_t axes) const {
        const int64_t perAxis = interpolation == Interpolation::Nearest ? 1 : 2 * radiusOf(interpolation);
        return filledShape(axes, perAxis).total();
    }

    /// Spreads the taps around `position` along an axis of `size` pixels.
    template <typename T>
    void spread(TapList<T>& taps, double position, int64_t size, int64_t stride) const {
        // Far enough to be outside any image, near enough for an int64. NaN goes there too.
        constexpr double kFar = 0x1p52;
        position = position >= -kFar ? std::min(position, kFar) : -kFar;
        const bool nearest = interpolation == Interpolation::Nearest;
        const int64_t radius = radiusOf(interpolation);
        const auto first = nearest ? static_cast<int64_t>(std::nearbyint(position))
                                   : static_cast<int64_t>(std::floor(position)) - radius + 1;
        taps.spread(
            nearest ? 1 : 2 * radius, [&](int64_t k) { return folded(first + k, size) * stride; },
            [&](int64_t k) {
                if (size == 0 || (outside == Outside::Zeros && (first + k < 0 || first + k >= size))) return 0.0;
                return nearest ? 1.0 : weightAt(static_cast<double>(first + k) - position, interpolation);
            });
    }

    int64_t folded(int64_t pixel, int64_t size) const {
        if (outside != Outside::Reflection || size == 1) return std::clamp<int64_t>(pixel, 0, size - 1);
        // The mirrors stand on the corner pixels' centres if those are aligned, else on their outer edges.
        const int64_t period = alignCorners ? 2 * (size - 1) : 2 * size;
        const int64_t phase = (pixel % period + period) % period;
        return phase < size ? phase : period - phase - (alignCorners ? 0 : 1);
    }

    Interpolation interpolation = Interpolation::Linear;
    Outside outside = Outside::Zeros;
    bool alignCorners = false;
};

class GridSampleLayer final : public Layer {
public:
    explicit GridSampleLayer(NodeReader& node) {
        constexpr std::array kModes = {Interpolation::Linear, Interpolation::Nearest, Interpolation::Cubic};
        sampler_ = {kModes[node.opset() < 20 ? node.choice<size_t>("mode", {"bilinear", "nearest", "bicubic"})
                                             : node.choice<size_t>("mode", {"linear", "nearest", "cubic"})],
                    node.choice<Sampler::Outside>("padding_mode", {"zeros", "border", "reflection"}),
                    node.flag("align_corners")};
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRankAtLeast(X, 3, "[N, C, spatial...]");
        in.expectType(Grid, kFloats);
        in.expectRank(Grid, in[X].rank(), "that of X");
        const size_t axes = in[X].rank() - 2;
        const Shape sizes = axesOf(in[Grid].shape, 1, axes + 1);
        in.expect(Grid, joined(joined({in[X].shape[0]}, sizes), {static_cast<int64_t>(axes)}), "[N, spatial..., axes]");
        const Shape shape = joined(axesOf(in[X].shape, 0, 2), sizes);
        const TensorSpec output(in[X].type, shape, channelsLastStrides(shape));
        return {.outputs = {output},
                .internals = {TapList<double>::scratchBytes(sampler_.mostTaps(axes), in.settings().threads),
                              widenedBytes(in[X]), widenedBytes(output)},
                .access = {Access::ChannelsLast}};
    }

    void forward(const ForwardArgs& args) override {
        if (const std::optional<kernels::BilinearSampling> form = asBilinear(args.in)) {
            return kernels::sampleBilinearly(*form, args.in[X].as<float>(), args.in[Grid].as<float>(),
                                             args.out[0].as<float>(), args.pool);
        }
        computeInFloats(args.in[X], args.out[0], args.internals[1], args.internals[2], IntegerResults::Rounded,
                        [&](const auto* input, auto* output) { sample(args, input, output); });
    }

    AxisMap describeAxes(const Inputs& /*in*/, const Outputs& /*out*/) const override {
        return {.inputs = {{0, 1}, {0}}, .outputs = {{0, 1}}};
    }

private:
    enum Input { X, Grid };

    /// The usual case, which has a kernel of its own.
    std::optional<kernels::BilinearSampling> asBilinear(const Inputs& in) const {
        if (in[X].rank() != 4 || in[X].type != DataType::Float32 || in[Grid].type != DataType::Float32 ||
            sampler_.interpolation != Interpolation::Linear || sampler_.outside == Sampler::Outside::Reflection) {
            return std::nullopt;
        }
        const Shape& shape = in[X].shape;
        const kernels::BilinearSampling form{.batch = shape[0],
                                             .height = shape[2],
                                             .width = shape[3],
                                             .channels = shape[1],
                                             .points = totalOf(in[Grid].shape, 1, 3),
                                             .alignCorners = sampler_.alignCorners,
                                             .extendsBorder = sampler_.outside == Sampler::Outside::Border};
        return form.isSupported() ? std::optional(form) : std::nullopt;
    }

    /// From [-1, 1] to pixels, in the grid's own precision, since that decides which pixel is nearest.
    template <typename T>
    double toPixels(T position, int64_t size) const {
        const auto length = static_cast<T>(size);
        return sampler_.alignCorners ? (position + 1) / 2 * (length - 1) : ((position + 1) * length - 1) / 2;
    }

    template <typename T>
    void sample(const ForwardArgs& args, const T* input, T* output) const {
        const Shape& shape = args.in[X].shape;
        const TensorView& grid = args.in[Grid];
        const Strides strides = channelsLastStrides(shape);
        const size_t axes = shape.size() - 2;
        const int64_t channels = shape[1], points = totalOf(grid.shape, 1, axes + 1);
        const int64_t mostTaps = sampler_.mostTaps(axes);
        const double nanosecondsEach = static_cast<double>(mostTaps) * (8 + 0.1 * static_cast<double>(channels));
        args.pool.parallelFor(shape[0] * points, nanosecondsEach, [&](int64_t first, int64_t last, int worker) {
            TapList<T> taps(args.internals[0], mostTaps, worker);
            for (int64_t point = first; point < last; ++point) {
                taps.reset(point / points * strides[0]);
                for (size_t k = 0; k < axes; ++k) {
                    const size_t axis = shape.size() - 1 - k, element = point * axes + k;
                    const double position = grid.type == DataType::Float32
                                                ? toPixels(grid.as<float>()[element], shape[axis])
                                                : toPixels(grid.as<double>()[element], shape[axis]);
                    sampler_.spread(taps, position, shape[axis], strides[axis]);
                }
                kernels::blend(input, taps.taps(), output + point * channels, channels);
            }
        });
    }

    Sampler sampler_;
};

class AffineGridLayer final : public Layer {
public:
    explicit AffineGridLayer(NodeReader& node) : alignCorners_(node.flag("align_corners")) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const Shape size = in.ints(1);
        if (size.size() != 4 && size.size() != 5)
            failInput("size is {}, expected [N, C, H, W] or [N, C, D, H, W]", size);
        const int64_t axes = std::ssize(size) - 2;
        in.expect(0, {size[0], axes, axes + 1}, "[N, axes, axes + 1]");
        return {.outputs = {{in[0].type, joined(joined({size[0]}, spatialSizes(size)), {axes})}},
                .access = {Access::Dense, Access::None}};
    }

    void forward(const ForwardArgs& args) override {
        const size_t axes = args.out[0].rank() - 2;
        const Shape points = axesOf(args.out[0].shape, 0, axes + 1);
        visitFloat(args.out[0].type, [&]<typename T>(T) {
            T* grid = args.out[0].as<T>();
            Shape point = filledShape(points.size(), 0);
            do {
                const T* theta = args.in[0].as<T>() + point[0] * axes * (axes + 1);
                for (size_t row = 0; row < axes; ++row, theta += axes + 1) {
                    double sum = theta[axes];
                    for (size_t k = 0; k < axes; ++k) sum += theta[k] * normalized(point[axes - k], points[axes - k]);
                    *grid++ = static_cast<T>(sum);
                }
            } while (advance(point, points));
        });
    }

private:
    double normalized(int64_t pixel, int64_t size) const {
        if (size == 1) return 0;
        return static_cast<double>(2 * pixel + 1 - size) / static_cast<double>(alignCorners_ ? size - 1 : size);
    }

    bool alignCorners_;
};

/// A convolution whose taps each move by their own offset. A band of output pixels at a time, the samples are gathered
/// as [pixel, group, tap, channel] and multiplied by the weights as [group, tap, channel, filter].
class DeformConvLayer final : public Layer {
public:
    explicit DeformConvLayer(NodeReader& node)
        : attributes_(node, {}), groups_(node.integer("group", 1)), offsetGroups_(node.integer("offset_group", 1)) {
        if (attributes_.autoPad != AutoPad::NotSet) failUnsupported("unknown attribute 'auto_pad'");
        if (groups_ < 1 || offsetGroups_ < 1) {
            failModel("group is {} and offset_group is {}, expected 1 or more", groups_, offsetGroups_);
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRankAtLeast(X, 3, "[N, C, spatial...]");
        in.expectRank(W, in[X].rank(), "that of X");
        for (const size_t input : {W, Offset, B, Mask}) in.expectSameType(input, X);
        const int64_t batch = in[X].shape[0], channels = in[X].shape[1], filters = in[W].shape[0];
        if (channels == 0 || channels % groups_ != 0 || filters % groups_ != 0 || channels % offsetGroups_ != 0) {
            failInput("{} channels and {} filters don't divide into {} groups and {} offset groups", channels, filters,
                      groups_, offsetGroups_);
        }
        const Shape kernel = spatialSizes(in[W].shape);
        in.expect(W, joined({filters, channels / groups_}, kernel), "[filters, C / group, kernel...]");
        const Window window = attributes_.over(spatialSizes(in[X].shape), kernel);
        const int64_t moved = checkedTotal({offsetGroups_, kernel.total()});
        in.expect(Offset, windowOutputShape(batch, moved * std::ssize(window), window),
                  "[N, offset_group * taps * axes, output...]");
        if (in.has(B)) in.expect(B, {filters}, "[filters]");
        if (in.has(Mask))
            in.expect(Mask, windowOutputShape(batch, moved, window), "[N, offset_group * taps, output...]");

        const Shape shape = windowOutputShape(batch, filters, window);
        return {
            .outputs = {{in[X].type, shape, channelsLastStrides(shape)}},
            .internals = {TapList<double>::scratchBytes(Sampler().mostTaps(window.size()), in.settings().threads),
                          TensorSpec(in[X].type, {kBandPixels, channels, kernel.total()}).byteSize(), in[W].byteSize(),
                          kernels::gemmScratchBytes(totalOf(in[W].shape, 1, in[W].rank()), filters / groups_)},
            .access = {Access::ChannelsLast}};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        kernel_ = spatialSizes(in[W].shape);
        window_ = attributes_.over(spatialSizes(in[X].shape), kernel_);
        const int64_t filters = in[W].shape[0] / groups_, channels = in[W].shape[1], taps = kernel_.total();
        const Shape shape{groups_, filters, channels, taps};
        reorderWeights_ = {sizeOf(in[W].type),
                           shape,
                           denseStrides(shape),
                           {taps * channels * filters, 1, filters, channels * filters}};
    }

    void forward(const ForwardArgs& args) override {
        reorderWeights_.run(args.in[W].data, args.internals[Weights], args.pool);
        visitFloat(args.in[X].type, [&]<typename T>(T) { convolve<T>(args); });
    }

    int64_t flops(const Inputs& in, const Outputs& out) const override {
        return 2 * out[0].total() * totalOf(in[W].shape, 1, in[W].rank());
    }

private:
    enum Input { X, W, Offset, B, Mask };
    enum Internal { Taps, Samples, Weights, Packing };

    /// Enough rows to make up for packing the weights in each product.
    static constexpr int64_t kBandPixels = 256;

    template <typename T>
    void convolve(const ForwardArgs& args) const {
        const auto& [in, out, internals, pool] = args;
        const int64_t filters = out[0].shape[1], pixels = out[0].total() / filters;
        const int64_t depth = totalOf(in[W].shape, 1, in[W].rank()), columns = filters / groups_;
        T* samples = static_cast<T*>(internals[Samples]);
        for (int64_t band = 0; band < pixels; band += kBandPixels) {
            const int64_t rows = std::min(kBandPixels, pixels - band);
            pool.parallelFor(rows, static_cast<double>(depth * groups_), [&](int64_t first, int64_t last, int worker) {
                TapList<T> taps(args.internals[Taps], Sampler().mostTaps(window_.size()), worker);
                for (int64_t row = first; row < last; ++row)
                    gather(args.in, band + row, taps, samples + row * groups_ * depth);
            });
            for (int64_t group = 0; group < groups_; ++group) {
                const kernels::Matrix<T> a{samples + group * depth, rows, depth, groups_ * depth};
                const kernels::Matrix<T> b{static_cast<T*>(internals[Weights]) + group * depth * columns, depth,
                                           columns};
                T* result = out[0].as<T>() + band * filters + group * columns;
                if constexpr (std::is_same_v<T, float>) {
                    kernels::gemm(a, b, {result, filters}, {}, internals[Packing], pool);
                } else {
                    kernels::gemm(a, b, result, filters, pool);
                }
            }
        }
        for (int64_t pixel = 0; pixel < pixels && in.has(B); ++pixel) {
            for (int64_t k = 0; k < filters; ++k) out[0].as<T>()[pixel * filters + k] += in[B].as<T>()[k];
        }
    }

    template <typename T>
    void gather(const Inputs& in, int64_t index, TapList<T>& taps, T* samples) const {
        const Strides strides = channelsLastStrides(in[X].shape);
        const int64_t channels = in[X].shape[1], groupChannels = channels / groups_, axes = std::ssize(window_);
        const int64_t pixels = totalOf(in[Offset].shape, 2, in[Offset].rank()), tapCount = kernel_.total();
        const int64_t image = index / pixels, pixel = index % pixels;
        // The channels that are in one group of both kinds.
        const int64_t run = std::gcd(groupChannels, channels / offsetGroups_);
        for (int64_t channel = 0; channel < channels; channel += run) {
            Shape tap = filledShape(kernel_.size(), 0);
            for (int64_t k = 0; k < tapCount; ++k, advance(tap, kernel_)) {
                const int64_t plane = (image * offsetGroups_ + channel / (channels / offsetGroups_)) * tapCount + k;
                taps.reset(image * strides[0] + channel, in.has(Mask) ? in[Mask].as<T>()[plane * pixels + pixel] : 1);
                for (int64_t axis = axes, rest = pixel; axis-- > 0; rest /= window_[axis].output) {
                    const WindowAxis& along = window_[axis];
                    const auto regular =
                        static_cast<double>(along.start(rest % along.output) + tap[axis] * along.dilation);
                    const double offset = in[Offset].as<T>()[(plane * axes + axis) * pixels + pixel];
                    Sampler().spread(taps, regular + offset, along.input, strides[axis + 2]);
                }
                T* target =
                    samples + (channel / groupChannels * tapCount + k) * groupChannels + channel % groupChannels;
                kernels::blend(in[X].as<T>(), taps.taps(), target, run);
            }
        }
    }

    WindowAttributes attributes_;
    int64_t groups_;
    int64_t offsetGroups_;
    Shape kernel_;
    Window window_;
    kernels::StridedCopy reorderWeights_;
};

}  // namespace

void registerWarpLayers(Registry& registry) {
    registry.add<GridSampleLayer>({.name = "GridSample", .inputs = "X grid", .types = kAllTypes, .since = 16});
    registry.add<AffineGridLayer>({.name = "AffineGrid", .inputs = "theta size", .outputs = "grid", .since = 20});
    registry.add<DeformConvLayer>({.name = "DeformConv", .inputs = "X W offset B? mask?", .since = 19});
}

}  // namespace gyre::engine
