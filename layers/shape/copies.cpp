// Operators that are strided copies of their inputs.

#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/work/elements.hpp"
#include "kernels/copy.hpp"
#include "layers/common/conversion_follower.hpp"
#include "layers/shape/concat.hpp"
#include "layers/shape/groups.hpp"
#include "layers/shape/layout.hpp"

namespace gyre::engine {
namespace {

/// What the scheduler puts between layers: another layout for the same type, or another type in the same compact
/// layout.
class ConvertLayer final : public ConversionFollower {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        return {.outputs = {{in[0].type, in[0].shape}}, .access = {Access::Strided}};
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        changesType_ = in[0].type != out[0].type;
        if (!changesType_) {
            copy_ = kernels::StridedCopy(in[0], out[0]);
        } else if (!out[0].isCompact() || !in[0].hasStrides(out[0].strides)) {
            failUnsupported("the type and the layout of {} can't change in one step", in[0]);
        }
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        if (changesType_)
            return kernels::convert(in[0].data, in[0].type, out[0].data, out[0].type, out[0].total(), pool);
        copy_.run(in[0].data, out[0].data, pool);
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        return device.makeNode(work::Copy::whole(in[0], out[0]), in, out);
    }

    std::string kernelName() const override { return changesType_ ? "cast" : copy_.name(); }

private:
    bool changesType_ = false;
    kernels::StridedCopy copy_;
};

class ConcatLayer final : public Layer {
public:
    explicit ConcatLayer(NodeReader& node) : axis_(node.required<int64_t>("axis")) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        for (size_t k = 1; k < in.size(); ++k) in.expectSameType(k, 0);
        const Concatenation whole = concatenate({in.begin(), in.end()}, axis_);
        return {.outputs = {whole.output},
                .access = std::vector<Access>(in.size(), Access::Strided),
                .inputOffsets = whole.offsets};
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        const size_t axis = resolveAxis(axis_, out[0].rank());
        chooseBands(out[0], axis);
        int64_t offset = 0;
        parts_.reserve(in.size());
        for (const TensorView& input : in) {
            Part& part = parts_.emplace_back();
            if (input.total() == 0) continue;
            Shape shape = input.shape;
            part.offset = offset;
            offset += shape[axis] * out[0].strides[axis];
            if (bands_ > 1) {
                shape[bandAxis_] = bandLength_;
                part.copyBand = {sizeOf(input.type), shape, input.strides, out[0].strides};
                shape[bandAxis_] = input.shape[bandAxis_] - (bands_ - 1) * bandLength_;
            }
            part.copyRest = {sizeOf(input.type), shape, input.strides, out[0].strides};
        }
    }

    void forward(const ForwardArgs& args) override {
        if (bands_ == 1) {
            for (size_t k = 0; k < parts_.size(); ++k) {
                void* place = addressOf(args.out[0], parts_[k].offset);
                if (args.in[k].data != place) parts_[k].copyRest.run(args.in[k].data, place, args.pool);
            }
            return;
        }
        args.pool.parallelFor(bands_, 0.1 * kBandBytes, [&](int64_t first, int64_t last, int /*worker*/) {
            for (int64_t band = first; band < last; ++band) copyBand(args, band);
        });
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        const size_t axis = resolveAxis(axis_, out[0].rank());
        work::Copy copy;
        int64_t offset = 0;
        for (size_t k = 0; k < in.size(); ++k) {
            if (in[k].total() == 0) continue;
            copy.parts.push_back({{k}, in[k].shape, in[k].strides, out[0].strides, offset});
            offset += in[k].shape[axis] * out[0].strides[axis];
        }
        return device.makeNode(copy, in, out);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t axis = resolveAxis(axis_, out[0].rank());
        const Labels labels = in.size() == 1 ? countedLabels(out[0].rank()) : mixedAt(out[0].rank(), axis);
        AxisMap axes{.outputs = {labels}, .kind = Joining{axis}, .movedInputs = ~0U};
        for (const TensorView& input : in) axes.inputs.push_back(input.rank() == labels.size() ? labels : Labels());
        return axes;
    }

private:
    /// Half of a small L1, which leaves the other half to the inputs.
    static constexpr int64_t kBandBytes = 16 << 10;

    struct Part {
        int64_t offset = 0;
        kernels::StridedCopy copyBand;
        /// The last band, which is everything if there is only one.
        kernels::StridedCopy copyRest;
    };

    /// Where the parts alternate in memory, each would pass over all of the output. So a large one is written in
    /// bands along an outer axis, which stay in cache until every part has been there.
    void chooseBands(const TensorSpec& output, size_t axis) {
        constexpr int64_t kFewestBands = 8;
        for (size_t other = 0; other < output.rank() && output.total() != 0; ++other) {
            if (other == axis || output.strides[other] < output.strides[axis] * output.shape[axis]) continue;
            const int64_t length =
                ceilDiv(kBandBytes, output.strides[other] * static_cast<int64_t>(sizeOf(output.type)));
            const int64_t bands = ceilDiv(output.shape[other], length);
            if (bands < kFewestBands || (bands_ > 1 && output.strides[other] < output.strides[bandAxis_])) continue;
            bandAxis_ = other;
            bandLength_ = length;
            bands_ = bands;
        }
    }

    void copyBand(const ForwardArgs& args, int64_t band) const {
        const int64_t start = band * bandLength_;
        for (size_t k = 0; k < parts_.size(); ++k) {
            const Part& part = parts_[k];
            if (args.in[k].total() == 0) continue;
            const void* source = addressOf(args.in[k], start * args.in[k].strides[bandAxis_]);
            void* place = addressOf(args.out[0], part.offset + start * args.out[0].strides[bandAxis_]);
            if (source != place) (band + 1 < bands_ ? part.copyBand : part.copyRest).run(source, place);
        }
    }

    int64_t axis_;
    std::vector<Part> parts_;
    size_t bandAxis_ = 0;
    int64_t bandLength_ = 0;
    int64_t bands_ = 1;
};

/// Moves values between the channels of a deep tensor [N, C * B * B, H, W] and the B x B blocks of a wide one
/// [N, C, H * B, W * B].
class BlockLayer final : public Layer {
public:
    enum class Direction { DepthToSpace, SpaceToDepth };

    BlockLayer(NodeReader& node, Direction direction)
        : toSpace_(direction == Direction::DepthToSpace), block_(node.required<int64_t>("blocksize")) {
        if (block_ < 1) failModel("blocksize is {}, expected 1 or more", block_);
        if (toSpace_ && node.opset() >= 11) order_ = node.choice<Order>("mode", {"DCR", "CRD"});
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const auto [batch, channels, height, width] = in.dims<4>(0, "[N, C, H, W]");
        const int64_t area = checkedMultiply(block_, block_);
        if (toSpace_ ? channels % area != 0 : height % block_ != 0 || width % block_ != 0) {
            failInput("{} doesn't divide into blocks of {} x {}", in[0], block_, block_);
        }
        const Shape shape =
            toSpace_ ? Shape{batch, channels / area, checkedMultiply(height, block_), checkedMultiply(width, block_)}
                     : Shape{batch, checkedMultiply(channels, area), height / block_, width / block_};
        return {.outputs = {laidOutLike(in[0], shape)}, .access = {Access::Strided}};
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        const work::Copy::Part blocks = blocksOf(in, out);
        copy_ = {sizeOf(in[0].type), blocks.shape, blocks.sourceStrides, blocks.targetStrides};
    }

    void forward(const ForwardArgs& args) override { copy_.run(args.in[0].data, args.out[0].data, args.pool); }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        return device.makeNode(work::Copy{{blocksOf(in, out)}}, in, out);
    }

    std::string kernelName() const override { return copy_.name(); }

    AxisMap describeAxes(const Inputs& /*in*/, const Outputs& out) const override {
        AxisMap axes = keptAxes(mixedFrom(4, 1), out);
        for (const size_t axis : {2, 3}) {
            axes.windows.push_back(toSpace_ ? SlidingWindow{.axis = axis, .upsampling = block_}
                                            : SlidingWindow{.axis = axis, .span = block_, .stride = block_});
        }
        return axes;
    }

private:
    enum class Order { BlocksFirst, ChannelsFirst };

    work::Copy::Part blocksOf(const Inputs& in, const Outputs& out) const {
        if (out[0].total() == 0) return {{}, {0}, {1}, {1}};
        const TensorSpec& deep = toSpace_ ? in[0] : out[0];
        const TensorSpec& wide = toSpace_ ? out[0] : in[0];
        const Strides& d = deep.strides;
        const Strides& w = wide.strides;
        const int64_t channelStep = order_ == Order::BlocksFirst ? d[1] : d[1] * block_ * block_;
        const int64_t blockStep = order_ == Order::BlocksFirst ? d[1] * wide.shape[1] : d[1];

        const Shape shape{wide.shape[0], wide.shape[1], deep.shape[2], block_, deep.shape[3], block_};
        const Strides deepSteps{d[0], channelStep, d[2], blockStep * block_, d[3], blockStep};
        const Strides wideSteps{w[0], w[1], w[2] * block_, w[2], w[3] * block_, w[3]};
        return {{}, shape, toSpace_ ? deepSteps : wideSteps, toSpace_ ? wideSteps : deepSteps};
    }

    bool toSpace_;
    int64_t block_;
    Order order_ = Order::BlocksFirst;
    kernels::StridedCopy copy_;
};

/// Whether large parts would each fill single places along the innermost axis. It is faster to lay them end to end,
/// where they can be computed, and to transpose them all at once if a reader needs that.
bool stacksPlanes(const TensorSpec& output, size_t axis, size_t parts) {
    constexpr int64_t kSmallestPlane = 1024;
    const auto count = static_cast<int64_t>(parts);
    return output.strides[axis] == 1 && output.shape[axis] == count && output.total() >= count * kSmallestPlane;
}

}  // namespace

Concatenation concatenate(const std::vector<TensorSpec>& parts, int64_t axisAttribute) {
    // Exporters pass a tensor of shape [0] for "nothing yet", whatever the others' rank.
    const TensorSpec* largest = &parts.front();
    for (const TensorSpec& part : parts) {
        if (part.total() > largest->total() || largest->shape == Shape{0}) largest = &part;
    }
    const size_t axis = resolveAxis(axisAttribute, largest->rank());

    // The layout is that of most of the elements, leaving out parts that are both dense and channels-last.
    const TensorSpec* largestPermuted = nullptr;
    int64_t permutedLead = 0;
    Concatenation whole;
    Shape shape = largest->shape;
    int64_t length = 0;
    for (const TensorSpec& part : parts) {
        whole.offsets.push_back(length);
        if (part.shape == Shape{0}) continue;
        if (part.rank() == shape.size()) shape[axis] = part.shape[axis];
        if (part.shape != shape) {
            failInput("the inputs {} and {} must differ only along axis {}", largest->shape, part.shape, axis);
        }
        length = checkedAdd(length, shape[axis]);
        const TensorSpec packed(part.type, part.shape, part.compactStrides());
        if (!packed.isDense()) {
            permutedLead = checkedAdd(permutedLead, part.total());
            if (largestPermuted == nullptr || part.total() > largestPermuted->total()) largestPermuted = &part;
        } else if (part.rank() < 3 || !packed.isChannelsLast()) {
            permutedLead = checkedAdd(permutedLead, -part.total());
        }
    }
    shape[axis] = length;
    whole.output = largestPermuted != nullptr && permutedLead >= 0 ? laidOutLike(*largestPermuted, shape)
                                                                   : TensorSpec(largest->type, shape);
    if (stacksPlanes(whole.output, axis, parts.size())) {
        // A longer stride than any other puts the axis outermost.
        whole.output.strides[axis] = whole.output.total();
        whole.output.strides = whole.output.compactStrides();
    }
    for (int64_t& offset : whole.offsets) offset *= whole.output.strides[axis];
    return whole;
}

void registerCopyLayers(Registry& registry) {
    using enum BlockLayer::Direction;
    registry.add<ConvertLayer>(movingElements({.name = "Convert", .inputs = "X", .domain = kInternalDomain}));
    registry.add<ConcatLayer>(movingElements({"Concat", "inputs...", "concat_result"}));
    registry.add<BlockLayer>(movingElements({"DepthToSpace", "input", "output"}), DepthToSpace);
    registry.add<BlockLayer>(movingElements({"SpaceToDepth", "input", "output"}), SpaceToDepth);
}

}  // namespace gyre::engine
