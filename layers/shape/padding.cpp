// Operators that put their input inside a larger tensor. Each is a list of strided copies, made once for a shape.

#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/work/elements.hpp"
#include "kernels/copy.hpp"
#include "layers/shape/groups.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <utility>

namespace gyre::engine {
namespace {

/// What is added at the ends of each axis. A negative amount crops, before anything is added.
struct Margins {
    explicit Margins(size_t rank) : before(filledShape(rank, 0)), after(before) {}

    Shape before;
    Shape after;
};

class PaddingLayer : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const final {
        const Frame frame = frameOf(in);
        if (frame.kept == frame.shape) return viewOfInput(in, frame.shape, in[0].strides, frame.inputOffset);
        MemoryShapes memory{.outputs = {laidOutLike(in[0], frame.shape)}, .access = onlyFirstInput(in)};
        if (border_ != Border::Constant && frame.kept.total() == 0 && frame.shape.total() != 0) {
            failInput("nothing is left of {} to repeat in the padding", in[0]);
        }
        if (in.has(kValueInput)) memory.access[kValueInput] = Access::Dense;
        return memory;
    }

    void finalize(const Inputs& in, const Outputs& out) final {
        output_ = out[0];
        if (output_.total() == 0) return;
        convertElements(&attributeValue_, DataType::Float32, &valueBits_, output_.type, 1);
        Frame frame = frameOf(in);
        if (frame.kept.total() == 0) {
            return addStep(Source::Value, output_.shape, 0, filledShape(output_.rank(), 0), 0);
        }
        chooseBands(frame);
        if (bands_ > 1) {
            frame.shape[bandAxis_] = frame.kept[bandAxis_] = bandLength_;
            addSteps(frame, in[0].strides);
            bandSteps_ = std::exchange(steps_, {});
            frame.shape[bandAxis_] = frame.kept[bandAxis_] = output_.shape[bandAxis_] - (bands_ - 1) * bandLength_;
        }
        addSteps(frame, in[0].strides);
    }

    void forward(const ForwardArgs& args) final {
        if (bands_ == 1) return runSteps(steps_, args, 0, 0, args.pool);
        const double nanosecondsEach = 0.1 * static_cast<double>(output_.byteSize()) / static_cast<double>(bands_);
        args.pool.parallelFor(bands_, nanosecondsEach, [&](int64_t first, int64_t last, int /*worker*/) {
            for (int64_t band = first; band < last; ++band) {
                const int64_t start = band * bandLength_;
                runSteps(band + 1 < bands_ ? bandSteps_ : steps_, args, start * args.in[0].strides[bandAxis_],
                         start * output_.strides[bandAxis_], ThreadPool::serial());
            }
        });
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) final {
        const Frame frame = frameOf(in);
        const Shape cropped = margins(in).before;
        work::Resampling padding{std::vector<work::Resampling::Axis>(out[0].rank()), work::Operand{kValueInput}};
        if (!in.has(kValueInput) || in[kValueInput].total() == 0) {
            padding.fill->constant = Tensor(Shape(), std::vector{attributeValue_}).convertedTo(out[0].type);
        }
        for (size_t axis = 0; axis < out[0].rank() && out[0].total() != 0; ++axis) {
            const int64_t size = frame.shape[axis], kept = frame.kept[axis];
            if (size == kept && size == in[0].shape[axis]) continue;
            if (size > work::Resampling::kLongestAxis) return {.declinedBecause = "an axis is too long for its table"};
            for (int64_t position = 0; position < size; ++position) {
                const std::optional<int64_t> source = sourceOf(position - frame.start[axis], kept);
                padding.axes[axis].firsts.push_back(source ? *source - std::min<int64_t>(cropped[axis], 0)
                                                           : work::Resampling::kOutside);
            }
        }
        return device.makeNode(padding, in, out);
    }

protected:
    static constexpr size_t kValueInput = 2;

    explicit PaddingLayer(Border border, float value = 0) : border_(border), attributeValue_(value) {}

    /// A window of one position with that padding, for an axis. Empty if the constant is not known while planning.
    std::optional<SlidingWindow> paddingWindow(const Inputs& in, size_t axis, int64_t before, int64_t after) const {
        const bool takesValue = in.has(kValueInput) && in[kValueInput].total() != 0;
        if (takesValue && !in.isKnown(kValueInput)) return std::nullopt;
        return SlidingWindow{
            .axis = axis,
            .padBefore = before,
            .padAfter = after,
            .border = border_,
            .fill = takesValue ? in.value(kValueInput) : Tensor(Shape(), std::vector{attributeValue_})};
    }

private:
    /// The output's shape, and the part of the input that is kept: its shape, and where it lies in each tensor.
    struct Frame {
        Shape shape;
        Shape kept;
        Shape start;
        int64_t inputOffset = 0;
    };
    /// A part of the output.
    struct Block {
        Shape shape;
        int64_t offset;
    };
    enum class Source { Input, Output, Value };
    struct Step {
        Source source;
        int64_t sourceOffset;
        int64_t targetOffset;
        kernels::StridedCopy copy;
    };

    virtual Margins margins(const Inputs& in) const = 0;

    Frame frameOf(const Inputs& in) const {
        const auto [before, after] = margins(in);
        Frame frame;
        for (size_t axis = 0; axis < in[0].rank(); ++axis) {
            const int64_t size = in[0].shape[axis];
            const int64_t padded = checkedAdd(checkedAdd(size, before[axis]), after[axis]);
            if (padded < 0) {
                failInput("pads of {} and {} crop more than the {} of axis {}", before[axis], after[axis], size, axis);
            }
            const int64_t skipped = -std::clamp<int64_t>(before[axis], -size, 0);
            frame.shape.push_back(padded);
            frame.kept.push_back(std::max<int64_t>(size - skipped + std::clamp<int64_t>(after[axis], -size, 0), 0));
            frame.start.push_back(std::max<int64_t>(before[axis], 0));
            frame.inputOffset += skipped * in[0].strides[axis];
        }
        return frame;
    }

    /// The margins touch most cache lines of a map again. So a large output is written in bands along an outer axis
    /// without margins, which each stay in one core's cache until they are complete.
    void chooseBands(const Frame& frame) {
        constexpr int64_t kBandBytes = 16 << 10;
        constexpr int64_t kFewestBands = 4;
        const auto isPadded = [&](size_t axis) { return frame.kept[axis] != frame.shape[axis]; };
        int64_t outermostMargin = 0;
        for (size_t axis = 0; axis < output_.rank(); ++axis) {
            if (isPadded(axis)) outermostMargin = std::max(outermostMargin, output_.strides[axis]);
        }
        for (size_t axis = 0; axis < output_.rank(); ++axis) {
            if (isPadded(axis) || output_.strides[axis] <= outermostMargin) continue;
            const int64_t size = output_.shape[axis];
            const int64_t length = std::max<int64_t>(kBandBytes / (static_cast<int64_t>(output_.byteSize()) / size), 1);
            if (ceilDiv(size, length) < std::max(kFewestBands, bands_ + 1)) continue;
            bandAxis_ = axis;
            bandLength_ = length;
            bands_ = ceilDiv(size, length);
        }
    }

    /// The block that is written grows to the frame's size one axis at a time, the innermost first.
    void addSteps(const Frame& frame, const Strides& inputStrides) {
        Block block{frame.kept, offsetOf(frame.start, output_.strides)};
        addStep(Source::Input, block.shape, frame.inputOffset, inputStrides, block.offset);
        std::vector<size_t> axes = resolveAxesOrAll({}, output_.rank());
        std::sort(axes.begin(), axes.end(),
                  [&](size_t a, size_t b) { return output_.strides[a] < output_.strides[b]; });
        for (const size_t axis : axes) {
            const int64_t start = frame.start[axis];
            addMargin(block, axis, -1, start);
            addMargin(block, axis, 1, frame.shape[axis] - start - frame.kept[axis]);
            block.shape[axis] = frame.shape[axis];
            block.offset -= start * output_.strides[axis];
        }
    }

    /// The shifts, in elements, move the steps to a band.
    void runSteps(const std::vector<Step>& steps, const ForwardArgs& args, int64_t inputShift, int64_t outputShift,
                  ThreadPool& pool) const {
        const Inputs& in = args.in;
        const void* value = in.has(kValueInput) && in[kValueInput].total() != 0 ? in[kValueInput].data : &valueBits_;
        for (const Step& step : steps) {
            const void* source = value;
            if (step.source == Source::Input) source = addressOf(in[0], inputShift + step.sourceOffset);
            if (step.source == Source::Output) source = addressOf(args.out[0], outputShift + step.sourceOffset);
            step.copy.run(source, addressOf(args.out[0], outputShift + step.targetOffset), pool);
        }
    }

    /// Which of `size` kept elements belongs at a position that counts from the first of them, if any does.
    std::optional<int64_t> sourceOf(int64_t position, int64_t size) const {
        if (position >= 0 && position < size) return position;
        if (border_ == Border::Constant) return std::nullopt;
        if (border_ == Border::Edge || size == 1) return position < 0 ? 0 : size - 1;
        const int64_t period = border_ == Border::Reflect ? 2 * (size - 1) : size;
        const int64_t phase = (position % period + period) % period;
        return phase < size ? phase : period - phase;
    }

    /// Writes `width` layers beyond one end of the block: the far end of `axis` for a direction of 1, the near for -1.
    void addMargin(const Block& block, size_t axis, int64_t direction, int64_t width) {
        const int64_t size = block.shape[axis];
        const int64_t outward = direction * output_.strides[axis];
        const int64_t edge = block.offset + (direction > 0 ? (size - 1) * outward : 0);
        Shape shape = block.shape;
        Strides sourceStrides = output_.strides;
        // Layers are numbered outwards, the block's last being 0. This writes `count` of them from `first` on, reading
        // from `source` on in steps of `slope`.
        const auto addLayers = [&](int64_t first, int64_t count, int64_t source, int64_t slope) {
            const int64_t lowest = direction > 0 ? 0 : count - 1;
            shape[axis] = count;
            sourceStrides[axis] = slope * output_.strides[axis];
            const int64_t target = edge + (first + lowest) * outward;
            if (border_ == Border::Constant) {
                return addStep(Source::Value, shape, 0, filledShape(shape.size(), 0), target);
            }
            addStep(Source::Output, shape, edge + (source + lowest * slope) * outward, sourceStrides, target);
        };

        if (width == 0) return;
        if (border_ == Border::Constant || border_ == Border::Edge || size == 1) return addLayers(1, width, 0, 0);
        const bool reflects = border_ == Border::Reflect;
        int64_t done = reflects ? std::min(width, size - 1) : 0;
        if (reflects) addLayers(1, done, -1, -1);
        // The rest is periodic, so each copy can double what there is.
        const int64_t period = reflects ? 2 * (size - 1) : size;
        while (done < width) {
            const int64_t shift = (size + done) / period * period;
            const int64_t count = std::min(width - done, shift);
            addLayers(done + 1, count, done + 1 - shift, 1);
            done += count;
        }
    }

    void addStep(Source source, const Shape& shape, int64_t sourceOffset, const Strides& strides, int64_t target) {
        steps_.push_back({source, sourceOffset, target, {sizeOf(output_.type), shape, strides, output_.strides}});
    }

    Border border_;
    float attributeValue_;
    uint64_t valueBits_ = 0;
    TensorSpec output_;
    size_t bandAxis_ = 0;
    int64_t bandLength_ = 0;
    int64_t bands_ = 1;
    std::vector<Step> bandSteps_;
    /// For the last band, which is everything if there is only one.
    std::vector<Step> steps_;
};

class PadLayer final : public PaddingLayer {
public:
    explicit PadLayer(NodeReader& node)
        : PaddingLayer(node.opset() < 19 ? node.choice<Border>("mode", {"constant", "reflect", "edge"})
                                         : node.choice<Border>("mode", {"constant", "reflect", "edge", "wrap"}),
                       node.opset() < 11 ? node.number("value", 0) : 0) {
        if (node.opset() < 11) pads_ = node.required<std::vector<int64_t>>("pads");
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& /*out*/) const override {
        const size_t rank = in[Data].rank();
        const std::vector<size_t> listed =
            resolveAxesOrAll(in.has(Axes) ? in.ints(Axes) : std::vector<int64_t>(), rank);
        const std::vector<int64_t> pads = in.has(Pads) ? in.ints(Pads) : pads_;
        Labels labels = countedLabels(rank);
        std::vector<SlidingWindow> windows;
        for (size_t k = 0; k < pads.size() / 2; ++k) {
            const size_t end = pads.size() / 2 + k;
            if (pads[k] != 0 || pads[end] != 0) labels[listed[k]] = kMixed;
            std::optional<SlidingWindow> window = paddingWindow(in, listed[k], pads[k], pads[end]);
            if (!window) continue;
            std::vector<int64_t> others = pads;
            others[k] = others[end] = 0;
            if (in.has(Pads)) {
                window->padAfterSource = {Pads, end};
                window->unpadded.inputs = {{Pads, Tensor(in[Pads].shape, others)}};
            } else {
                window->unpadded.attributes = {{"pads", others}};
            }
            windows.push_back(*std::move(window));
        }
        return {.inputs = {labels}, .outputs = {labels}, .windows = std::move(windows), .movedInputs = 1};
    }

private:
    enum Input { Data, Pads, Value, Axes };

    Margins margins(const Inputs& in) const override {
        in.expectSameType(Value, Data);
        if (in.has(Value) && in[Value].total() > 1) failInput("constant_value is {}, expected a scalar", in[Value]);
        const size_t rank = in[Data].rank();
        const std::vector<size_t> axes =
            in.has(Axes) ? resolveDistinctAxes(in.ints(Axes), rank) : resolveAxesOrAll({}, rank);
        const std::vector<int64_t> pads = in.has(Pads) ? in.ints(Pads) : pads_;
        if (pads.size() != 2 * axes.size()) {
            failInput("pads has {} elements, expected two for each of {} axes", pads.size(), axes.size());
        }
        Margins result(rank);
        for (size_t k = 0; k < axes.size(); ++k) {
            result.before[axes[k]] = pads[k];
            result.after[axes[k]] = pads[axes.size() + k];
        }
        return result;
    }

    std::vector<int64_t> pads_;
};

class TileLayer final : public PaddingLayer {
public:
    TileLayer() : PaddingLayer(Border::Wrap) {}

    AxisMap describeAxes(const Inputs& in, const Outputs& /*out*/) const override {
        const Labels labels = countedLabels(in[0].rank());
        AxisMap axes{.inputs = {labels}, .outputs = {labels}, .sizes = {1, labels, true}, .movedInputs = 1};
        const std::vector<int64_t> repeats = in.ints(1);
        for (size_t axis = 0; axis < labels.size(); ++axis) {
            if (repeats[axis] != 1) axes.inputs[0][axis] = kMixed;
        }
        return axes;
    }

private:
    Margins margins(const Inputs& in) const override {
        const std::vector<int64_t> repeats = intsForEach(in, 1, in[0].rank(), "axis");
        Margins result(repeats.size());
        for (size_t axis = 0; axis < repeats.size(); ++axis) {
            if (repeats[axis] < 0) failInput("repeats holds {}, expected 0 or more", repeats[axis]);
            result.after[axis] = checkedMultiply(in[0].shape[axis], repeats[axis] - 1);
        }
        return result;
    }
};

class CenterCropPadLayer final : public PaddingLayer {
public:
    explicit CenterCropPadLayer(NodeReader& node) : PaddingLayer(Border::Constant), axes_(node.ints("axes")) {}

private:
    Margins margins(const Inputs& in) const override {
        const std::vector<size_t> axes = resolveAxesOrAll(axes_, in[0].rank());
        const std::vector<int64_t> sizes = intsForEach(in, 1, axes.size(), "axis");
        Margins result(in[0].rank());
        for (size_t k = 0; k < axes.size(); ++k) {
            if (sizes[k] < 0) failInput("shape holds {}, expected 0 or more", sizes[k]);
            const int64_t growth = sizes[k] - in[0].shape[axes[k]];
            result.before[axes[k]] = growth / 2;
            result.after[axes[k]] = growth - growth / 2;
        }
        return result;
    }

    std::vector<int64_t> axes_;
};

}  // namespace

void registerPaddingLayers(Registry& registry) {
    registry.add<PadLayer>(movingElements({.name = "Pad", .inputs = "data", .until = 10}));
    registry.add<PadLayer>(
        movingElements({.name = "Pad", .inputs = "data pads constant_value?", .since = 11, .until = 17}));
    registry.add<PadLayer>(movingElements({.name = "Pad", .inputs = "data pads constant_value? axes?", .since = 18}));
    registry.add<TileLayer>(movingElements({"Tile", "input repeats", "output"}));
    registry.add<CenterCropPadLayer>(
        movingElements({.name = "CenterCropPad", .inputs = "input_data shape", .since = 18}));
}

}  // namespace gyre::engine
