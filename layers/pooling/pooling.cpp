// The pooling operators, and the two that spread windows out again.

#include "kernels/pooling.hpp"

#include "core/axes.hpp"
#include "core/device.hpp"
#include "kernels/plane_groups.hpp"
#include "layers/common/pooling_follower.hpp"
#include "layers/common/slides.hpp"
#include "layers/common/window.hpp"
#include "layers/families.hpp"
#include "layers/indexing/slices.hpp"
#include "layers/shape/layout.hpp"

#include <cmath>

#include <cstring>
#include <optional>
#include <utility>

namespace gyre::engine {
namespace {

using Kind = kernels::Pooling::Kind;

/// Refuses the attributes that WindowAttributes reads, but this operator lacks.
void refuseAttribute(bool present, std::string_view name) {
    if (present) failUnsupported("unknown attribute '{}'", name);
}

class PoolLayer final : public PoolingFollower {
public:
    PoolLayer(NodeReader& node, Kind kind) : attributes_(node, attributesAt(node.opset(), kind)), pooling_{kind} {
        if (attributes_.kernelShape.empty()) failModel("the attribute kernel_shape is missing");
        if (kind == Kind::Max && node.opset() >= 8) columnMajor_ = node.flag("storage_order");
        if (kind == Kind::Average && node.flag("count_include_pad")) pooling_.kind = Kind::AverageWithPadding;
        if (kind == Kind::Norm) pooling_.power = static_cast<double>(node.integer("p", 2));
        if (pooling_.power < 1) failModel("the attribute p is {}, expected 1 or more", pooling_.power);
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const kernels::Pooling pooling = poolingOf(in);
        const Shape shape = windowOutputShape(pooling.batch, pooling.channels, pooling.window);
        const Route route = routeOf(in, pooling, shape);
        const Strides strides = route.isDense ? denseStrides(shape) : channelsLastStrides(shape);
        const int threads = in.settings().threads;
        return {
            .outputs = {{in[0].type, shape, strides},
                        in.wantsOutput(Indices) ? TensorSpec(DataType::Int64, shape, strides) : TensorSpec()},
            .internals = {route.pooling.scratchBytes(threads), route.groups ? route.groups->scratchBytes(threads) : 0},
            .access = {route.isDense ? Access::Dense : Access::ChannelsLast}};
    }

    void finalize(const Inputs& in, const Outputs& out) override { route_ = routeOf(in, poolingOf(in), out[Y].shape); }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        if (route_.groups) return poolGroups(args);
        kernels::pool(route_.pooling, in[0].data, out[Y].data, out[Indices].as<int64_t>(), internals[Lines], pool);
        if (out.has(Indices)) numberWinners(in[0].shape, out[Indices]);
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        if (out.has(Indices)) return {.declinedBecause = "the CUDA node gives no Indices"};
        if (pooling_.kind == Kind::Norm) return Layer::initCUDA(device, in, out);
        using Work = work::Pooling::Kind;
        const Work kind = pooling_.kind == Kind::Max       ? Work::Max
                          : pooling_.kind == Kind::Average ? Work::Average
                                                           : Work::AverageWithPadding;
        return device.makeNode(work::Pooling{kind, slidesOf(poolingOf(in).window)}, in, out);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        // The indices count through the whole tensor.
        if (out.has(Indices)) return {};
        const Window window = poolingOf(in).window;
        AxisMap axes = attributes_.describeAxes(window);
        for (SlidingWindow& slide : axes.windows) {
            const WindowAxis& axis = window[slide.axis - 2];
            if (pooling_.kind == Kind::Max) {
                const double lowest = in[0].type == DataType::UInt8  ? 0
                                      : in[0].type == DataType::Int8 ? INT8_MIN
                                                                     : -HUGE_VAL;
                slide.fill = Tensor(Shape(), std::vector{lowest});
            } else if (pooling_.kind == Kind::Average && (slide.padBefore > 0 || slide.padAfter > 0)) {
                slide.divisor = {axis.dilation, 0, 0};
            } else if (pooling_.kind == Kind::AverageWithPadding && attributes_.ceilMode &&
                       attributes_.autoPad <= AutoPad::Valid) {
                slide.divisor = {axis.dilation, axis.padBefore, axis.padAfter};
            }
        }
        return axes;
    }

private:
    enum Output { Y, Indices };
    enum Internal { Lines, Groups };

    /// What the kernel is given. A dense tensor is a batch of single planes to it, or one group of planes at a time.
    struct Route {
        kernels::Pooling pooling{};
        bool isDense = false;
        std::optional<kernels::PlaneGroups> groups{};
    };

    static WindowAttributes::Has attributesAt(int opset, Kind kind) {
        if (kind == Kind::Norm) return {.dilations = opset >= 18, .ceilMode = opset >= 18};
        return {.dilations = opset >= (kind == Kind::Max ? 10 : 19), .ceilMode = opset >= 10};
    }

    kernels::Pooling poolingOf(const Inputs& in) const override {
        in.expectRankAtLeast(0, 3, "[batch, channels, spatial...]");
        const Shape& shape = in[0].shape;
        return {pooling_.kind, pooling_.power, in[0].type, shape[0], shape[1], attributes_.over(spatialSizes(shape))};
    }

    static Route routeOf(const Inputs& in, kernels::Pooling pooling, const Shape& output) {
        // Shorter rows spend most of their time starting and ending. Measured on windows from 2x2 to 5x5.
        constexpr int64_t kShortestRowAlone = 96;
        const TensorView& x = in[0];
        if (x.total() == 0 || !x.isDense() || x.isChannelsLast() || in.wantsOutput(Indices) ||
            in.settings().device != nullptr || !pooling.suitsPlanes()) {
            return {std::move(pooling)};
        }
        const int64_t planes = pooling.batch * pooling.channels;
        const int64_t outputPixels = checkedTotal(output) / planes;
        Route route{std::move(pooling), true};
        if (route.pooling.window.back().input < kShortestRowAlone &&
            kernels::PlaneGroups::suits(planes, x.total() / planes, outputPixels)) {
            route.groups.emplace(planes, x.total() / planes, outputPixels, in.settings().threads);
        }
        route.pooling.batch = route.groups ? 1 : planes;
        route.pooling.channels = route.groups ? route.groups->size() : 1;
        return route;
    }

    void poolGroups(const ForwardArgs& args) const {
        const size_t lineBytes = route_.pooling.scratchBytes(1);
        route_.groups->run(args.in[0].as<const float>(), args.out[Y].as<float>(), args.internals[Groups], args.pool,
                           [&](const float* image, float* result, int worker) {
                               std::byte* const lines =
                                   static_cast<std::byte*>(args.internals[Lines]) + worker * lineBytes;
                               kernels::pool(route_.pooling, image, result, nullptr, lines, ThreadPool::serial());
                           });
    }

    /// Turns positions in an image into positions in the whole of X.
    void numberWinners(const Shape& input, const TensorView& indices) const {
        const int64_t pixels = totalOf(input, 2, input.size());
        const int64_t perImage = totalOf(indices.shape, 1, indices.rank());
        for (int64_t k = 0, count = indices.total(); k < count; ++k) {
            int64_t& index = indices.as<int64_t>()[k];
            if (index < 0) continue;
            if (columnMajor_) {
                int64_t reversed = 0;
                for (size_t axis = input.size(); axis-- > 2; index /= input[axis]) {
                    reversed = reversed * input[axis] + index % input[axis];
                }
                index = reversed;
            }
            index += (k / perImage * input[1] + k % input[1]) * pixels;
        }
    }

    WindowAttributes attributes_;
    /// The attributes that a Pooling holds, without any sizes.
    kernels::Pooling pooling_;
    Route route_;
    bool columnMajor_ = false;
};

class MaxUnpoolLayer final : public Layer {
public:
    explicit MaxUnpoolLayer(NodeReader& node) : attributes_(node, {.dilations = false}) {
        refuseAttribute(attributes_.autoPad != AutoPad::NotSet, "auto_pad");
        if (attributes_.kernelShape.empty()) failModel("the attribute kernel_shape is missing");
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRankAtLeast(X, 3, "[batch, channels, spatial...]");
        in.expectType(I, kIndices);
        in.expect(I, in[X].shape, "the shape of X");
        const Shape smallest = windowOutputShape(in[X].shape[0], in[X].shape[1], windowOf(in));
        const Shape shape =
            in.has(OutputShape) ? Shape(intsForEach(in, OutputShape, smallest.size(), "axis")) : smallest;
        if (axesOf(shape, 0, 2) != axesOf(smallest, 0, 2)) {
            failInput("output_shape is {}, expected the batch and channels of X, which is {}", shape, in[X].shape);
        }
        return {.outputs = {{in[X].type, shape}}, .access = {Access::Dense, Access::Dense, Access::None}};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        window_ = windowOf(in);
        smallest_ = TensorSpec(in[X].type, windowOutputShape(in[X].shape[0], in[X].shape[1], window_)).shape;
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const TensorView& y = out[0];
        // MaxPool numbers the positions of its own input, which is what output_shape describes. ONNX's example of this
        // operator numbers those of the smallest such input instead. Only one reading puts each index in its window.
        const Shape& numbered = y.shape == smallest_ || indicesFitWindows(in[I], y.shape) ? y.shape : smallest_;
        std::memset(y.data, 0, y.byteSize());
        for (int64_t k = 0, count = in[I].total(); k < count; ++k) {
            const int64_t index = indexAt(in[I], k);
            if (index < 0 || index >= numbered.total()) {
                failInput("the index {} is out of range [0, {}]", index, numbered.total() - 1);
            }
            const Shape position = positionOf(index, numbered);
            for (size_t axis = 2; axis < y.rank(); ++axis) {
                if (position[axis] >= y.shape[axis]) failInput("the index {} lies outside {}", index, y.shape);
            }
            std::memcpy(addressOf(y, offsetOf(position, y.strides)), addressOf(in[X], k), sizeOf(y.type));
        }
    }

private:
    enum Input { X, I, OutputShape };

    Window windowOf(const Inputs& in) const {
        return attributes_.transposedOver(spatialSizes(in[X].shape), attributes_.kernelShape);
    }

    static Shape positionOf(int64_t index, const Shape& shape) {
        Shape position = shape;
        for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) position[axis] = index % shape[axis];
        return position;
    }

    bool indicesFitWindows(const TensorView& indices, const Shape& shape) const {
        Shape pooled = filledShape(indices.rank(), 0);
        for (int64_t k = 0, count = indices.total(); k < count; ++k, advance(pooled, indices.shape)) {
            const Shape position = positionOf(indexAt(indices, k), shape);
            for (size_t axis = 0; axis < window_.size(); ++axis) {
                const int64_t tap = position[axis + 2] - window_[axis].start(pooled[axis + 2]);
                if (tap < 0 || tap >= window_[axis].kernel) return false;
            }
        }
        return true;
    }

    WindowAttributes attributes_;
    Window window_;
    Shape smallest_;
};

/// Sums the blocks in `input` [N, C * taps, windows] into the places of an image that they were cut from.
class Col2ImLayer final : public Layer {
public:
    explicit Col2ImLayer(NodeReader& node) : attributes_(node, {}) {
        refuseAttribute(attributes_.autoPad != AutoPad::NotSet, "auto_pad");
        refuseAttribute(!attributes_.kernelShape.empty(), "kernel_shape");
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const auto [batch, rows, columns] = in.dims<3>(Blocks, "[N, C * block size, blocks]");
        const Window window = windowOf(in);
        const int64_t taps = checkedTotal(in.ints(BlockShape));
        in.expect(Blocks, {batch, rows / taps * taps, checkedTotal(windowOutputShape(1, 1, window))},
                  "[N, C * block size, blocks]");
        return {.outputs = {{in[Blocks].type, joined({batch, rows / taps}, in.ints(ImageShape))}},
                .internals = {static_cast<size_t>(window.back().output) * sizeof(int64_t)},
                .access = {Access::Dense, Access::None, Access::None}};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        window_ = windowOf(in);
        // One step for each row of windows: [N, C, taps..., windows along all axes but the last].
        taps_ = in.ints(BlockShape);
        rows_ = axesOf(windowOutputShape(1, 1, window_), 2, window_.size() + 1);
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const TensorView& image = out[0];
        std::memset(image.data, 0, image.byteSize());
        Shape tap = filledShape(taps_.size(), 0), row = filledShape(rows_.size(), 0);
        int64_t read = 0;
        for (int64_t plane = 0; plane < image.shape[0] * image.shape[1] && in[Blocks].total() != 0; ++plane) {
            do {
                do {
                    addRow(tap, row, addressOf(in[Blocks], read), image, plane, static_cast<int64_t*>(internals[0]));
                    read += window_.back().output;
                } while (advance(row, rows_));
            } while (advance(tap, taps_));
        }
    }

private:
    enum Input { Blocks, ImageShape, BlockShape };

    Window windowOf(const Inputs& in) const {
        const Shape image = in.ints(ImageShape);
        if (image.empty()) failInput("image_shape is empty");
        checkedTotal(image);
        return attributes_.over(image, in.ints(BlockShape));
    }

    void addRow(const Shape& tap, const Shape& row, const std::byte* values, const TensorView& image, int64_t plane,
                int64_t* offsets) const {
        const auto reached = [&](size_t axis, int64_t output) {
            return window_[axis].start(output) + tap[axis] * window_[axis].dilation;
        };
        int64_t start = plane;
        for (size_t axis = 0; axis < row.size(); ++axis) {
            const int64_t position = reached(axis, row[axis]);
            if (position < 0 || position >= window_[axis].input) return;
            start = start * window_[axis].input + position;
        }
        size_t count = 0;
        for (int64_t x = 0; x < window_.back().output; ++x) {
            const int64_t position = reached(row.size(), x);
            if (position < 0) values += sizeOf(image.type);
            if (position >= 0 && position < window_.back().input) offsets[count++] = position;
        }
        scatterSlices({{offsets, count}}, image.type, values, addressOf(image, start * window_.back().input),
                      ScatterReduction::Add);
    }

    WindowAttributes attributes_;
    Window window_;
    Shape taps_;
    Shape rows_;
};

}  // namespace

void registerPoolingLayers(Registry& registry) {
    registry.add<PoolLayer>({"MaxPool", "X", "Y Indices?", kFloats | typeSet(DataType::Int8, DataType::UInt8)},
                            Kind::Max);
    registry.add<PoolLayer>({"AveragePool", "X"}, Kind::Average);
    registry.add<PoolLayer>({"LpPool", "X"}, Kind::Norm);
    registry.add<MaxUnpoolLayer>(
        movingElements({.name = "MaxUnpool", .inputs = "X I output_shape?", .since = 9}, kFloats));
    registry.add<Col2ImLayer>(
        {.name = "Col2Im", .inputs = "input image_shape block_shape", .types = kAllTypes, .since = 18});
}

}  // namespace gyre::engine
