// Resize and Upsample work through the output in the order of its memory, a row at a time. A row runs along the
// innermost axis that changes, and its pixels hold whatever lies further in: the channels, where those come last.

#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/memory.hpp"
#include "core/work/elements.hpp"
#include "kernels/copy.hpp"
#include "layers/indexing/slices.hpp"
#include "layers/resampling/groups.hpp"
#include "layers/resampling/resize_axis.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <cstring>

namespace gyre::engine {
namespace {

using Coordinates = ResizeMethod::Coordinates;

class ResizeLayer final : public Layer {
public:
    /// What gives the output's size.
    enum class Form { ScalesAttribute, ScalesInput, ScalesOrSizes };

    ResizeLayer(NodeReader& node, Form form) : form_(form), onlyEnlarges_(node.opset() < 10) {
        if (form == Form::ScalesOrSizes) {
            readAttributes(node);
            return;
        }
        method_.interpolation = node.choice<Interpolation>("mode", {"nearest", "linear"});
        if (form == Form::ScalesInput) return;
        for (const float scale : node.required<std::vector<float>>("scales")) scales_.push_back(scale);
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const std::vector<ResizeAxis> axes = resizedAxes(in);
        Shape shape;
        for (const ResizeAxis& axis : axes) shape.push_back(axis.output);
        if (std::none_of(axes.begin(), axes.end(), std::mem_fn(&ResizeAxis::changes))) {
            return viewOfInput(in, shape, in[X].strides);
        }
        // A tensor that is in both layouts, such as the result of a global pool, most likely came from a convolution.
        const bool channelsLast = shape.size() > 2 && shape[1] > 1 &&
                                  TensorSpec(in[X].type, in[X].shape, in[X].compactStrides()).isChannelsLast();
        const TensorSpec output(in[X].type, shape, channelsLast ? channelsLastStrides(shape) : denseStrides(shape));
        MemoryShapes memory{.outputs = {output}, .access = onlyFirstInput(in)};
        memory.access[X] = channelsLast ? Access::ChannelsLast : Access::Dense;
        if (output.total() == 0) return memory;
        if (in[X].total() == 0) failInput("X is {}, which has nothing to resize to {}", in[X].shape, shape);
        if (method_.interpolation != Interpolation::Nearest) {
            const Rows rows = rowsOf(axes, channelsLast);
            const int threads = in.settings().threads;
            memory.internals = {TapList<double>::scratchBytes(rows.mostTaps, threads),
                                static_cast<size_t>(rows.scratchLength * threads) * sizeof(double), widenedBytes(in[X]),
                                widenedBytes(output)};
        }
        return memory;
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        if (out[0].total() == 0) return;
        const std::vector<ResizeAxis> axes = resizedAxes(in);
        rows_ = rowsOf(axes, out[0].strides != denseStrides(out[0].shape));
        convertElements(&extrapolation_, DataType::Float32, &extrapolationBits_, out[0].type, 1);
        for (const size_t axis : rows_.order) {
            filters_.emplace_back();
            if (!axes[axis].changes()) continue;
            const kernels::IndexRange inside = filters_.back().emplace(filterFor(axes[axis], in)).inside;
            addOutside(out[0], axis, {0, inside.first});
            addOutside(out[0], axis, {inside.last, axes[axis].output});
        }
        AxisFilter& along = *filters_.back();
        floatWeights_.assign(along.weights.begin(), along.weights.end());
        if (method_.interpolation != Interpolation::Nearest) return;
        for (int64_t& first : along.firsts) first *= rows_.pixelLength;
    }

    void forward(const ForwardArgs& args) override {
        if (method_.interpolation == Interpolation::Nearest) {
            copyNearest(args);
        } else {
            // ONNX leaves the rounding open. Quantised models are made with ONNX Runtime, which truncates here.
            const bool truncates = method_.interpolation == Interpolation::Linear && !method_.antialias;
            computeInFloats(args.in[X], args.out[0], args.internals[2], args.internals[3],
                            truncates ? IntegerResults::Truncated : IntegerResults::Rounded,
                            [&](const auto* input, auto* output) { interpolate(args, input, output); });
        }
        for (const auto& [offset, fill] : outside_) fill.run(&extrapolationBits_, addressOf(args.out[0], offset));
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        const Tensor fill = Tensor(Shape(), std::vector{extrapolation_}).convertedTo(out[0].type);
        work::Resampling resampling{.axes = {}, .fill = work::Operand{.constant = fill}};
        for (const ResizeAxis& axis : resizedAxes(in)) {
            work::Resampling::Axis& table = resampling.axes.emplace_back();
            if (!axis.changes() || out[0].total() == 0) continue;
            if (axis.output > work::Resampling::kLongestAxis) {
                return {.declinedBecause = "an axis is too long for its table"};
            }
            const AxisFilter filter = filterFor(axis, in);
            table = {filter.firsts, {filter.weights.begin(), filter.weights.end()}};
            std::fill_n(table.firsts.begin(), filter.inside.first, work::Resampling::kOutside);
            std::fill(table.firsts.begin() + filter.inside.last, table.firsts.end(), work::Resampling::kOutside);
        }
        return device.makeNode(resampling, in, out);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& /*out*/) const override {
        const std::vector<ResizeAxis> resized = resizedAxes(in);
        const bool takesSizes = form_ == Form::ScalesOrSizes && in.has(Sizes) && in[Sizes].total() != 0;
        if (takesSizes && aspect_ != AspectPolicy::Stretch) return {};
        Labels labels = countedLabels(resized.size());
        std::vector<SlidingWindow> windows;
        for (size_t axis = 0; axis < resized.size(); ++axis) {
            if (!resized[axis].changes()) continue;
            labels[axis] = kMixed;
            if (repeatsPositions(resized[axis])) {
                windows.push_back({.axis = axis, .upsampling = resized[axis].output / resized[axis].input});
            }
        }
        AxisMap axes{.inputs = {labels}, .outputs = {labels}, .windows = std::move(windows)};
        if (!takesSizes) return axes;
        axes.sizes.input = Sizes;
        for (const size_t axis : resolveAxesOrAll(axes_, resized.size()))
            axes.sizes.axes.push_back(static_cast<int64_t>(axis));
        return axes;
    }

private:
    enum Input { X, Roi, Scales, Sizes };
    enum class AspectPolicy { Stretch, NotLarger, NotSmaller };

    struct Rows {
        /// The axes in memory's order, as far as the one that the rows run along.
        std::vector<size_t> order;
        int64_t count = 1;
        int64_t pixelLength = 1;
        int64_t inputLength = 0;
        int64_t outputLength = 0;
        /// The input's rows that one of the output's may need, and a thread's room for their blend.
        int64_t mostTaps = 1;
        int64_t scratchLength = 0;
    };

    void readAttributes(NodeReader& node) {
        method_.interpolation = node.choice<Interpolation>("mode", {"nearest", "linear", "cubic"});
        method_.coordinates = node.choice<Coordinates>(
            "coordinate_transformation_mode", {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric",
                                               "tf_crop_and_resize", "tf_half_pixel_for_nn", "half_pixel_symmetric"});
        method_.rounding = node.choice<ResizeMethod::Rounding>(
            "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
        method_.cubicParameter = node.number("cubic_coeff_a", method_.cubicParameter);
        method_.excludeOutside = node.flag("exclude_outside");
        extrapolation_ = node.number("extrapolation_value", 0);
        if (node.opset() < 18) return;
        method_.antialias = node.flag("antialias") && method_.interpolation != Interpolation::Nearest;
        axes_ = node.ints("axes");
        aspect_ = node.choice<AspectPolicy>("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    }

    std::vector<ResizeAxis> resizedAxes(const Inputs& in) const {
        std::vector<ResizeAxis> all;
        for (const int64_t size : in[X].shape) all.push_back({size, size, 1, static_cast<double>(size)});
        std::vector<ResizeAxis*> named;
        for (const size_t axis : resolveAxesOrAll(axes_, all.size())) named.push_back(&all[axis]);

        const auto given = [&](size_t index) { return in.has(index) && in[index].total() != 0; };
        if (form_ != Form::ScalesOrSizes) {
            applyScales(named, form_ == Form::ScalesInput ? in.numbers(1) : scales_);
        } else if (given(Scales) == given(Sizes) && !named.empty()) {
            failInput("exactly one of scales and sizes must be given");
        } else if (given(Scales)) {
            applyScales(named, in.numbers(Scales));
        } else if (given(Sizes)) {
            applySizes(named, intsForEach(in, Sizes, named.size(), "axis"));
        }
        if (method_.coordinates == Coordinates::CropAndResize && given(Roi)) {
            const std::vector<double> roi = in.numbers(Roi);
            if (roi.size() != 2 * named.size()) {
                failInput("roi has {} elements, expected two for each of {} axes", roi.size(), named.size());
            }
            for (size_t k = 0; k < named.size(); ++k) {
                named[k]->cropStart = roi[k];
                named[k]->cropEnd = roi[named.size() + k];
            }
        }
        return all;
    }

    /// Whether each input is repeated a whole number of times, at any length of the axis.
    bool repeatsPositions(const ResizeAxis& axis) const {
        constexpr int64_t kLargestFactor = 1 << 16;
        const int64_t factor = axis.input > 0 ? axis.output / axis.input : 0;
        const bool usesLength =
            method_.coordinates == Coordinates::AlignCorners || method_.coordinates == Coordinates::CropAndResize;
        if (method_.interpolation != Interpolation::Nearest || usesLength || factor < 1 || factor > kLargestFactor ||
            axis.scale != static_cast<double>(factor)) {
            return false;
        }
        // The middle one of three inputs shows the pattern without the clamping at the ends.
        const AxisFilter filter({3, 3 * factor, axis.scale, 3 * axis.scale}, method_);
        return std::ranges::count(filter.firsts, 1) == factor && filter.firsts[factor] == 1 &&
               filter.firsts[factor - 1] == 0;
    }

    AxisFilter filterFor(const ResizeAxis& axis, const Inputs& in) const {
        const int64_t entries = checkedMultiply(AxisFilter::tapsFor(axis, method_) + 1, axis.output);
        checkMemory(static_cast<size_t>(checkedMultiply(entries, sizeof(double))), in.settings().memoryLimit);
        return {axis, method_};
    }

    static int64_t toSize(double size) {
        if (!(size < 0x1p62)) failResource("an axis of {} elements is too large for any memory", size);
        return static_cast<int64_t>(size);
    }

    void applyScales(const std::vector<ResizeAxis*>& axes, const std::vector<double>& scales) const {
        if (scales.size() != axes.size()) {
            failInput("scales has {} elements, expected one for each of {} axes", scales.size(), axes.size());
        }
        for (size_t k = 0; k < axes.size(); ++k) {
            if (onlyEnlarges_ ? !(scales[k] >= 1) : !(scales[k] > 0)) {
                failInput("scales holds {}, expected {}", scales[k], onlyEnlarges_ ? "1 or more" : "more than 0");
            }
            ResizeAxis& axis = *axes[k];
            axis.scale = scales[k];
            // A scale is a float32, so 0.7 falls short of 7 / 10. Rounding the product likewise makes up for that.
            axis.exactOutput *= axis.scale;
            if (axis.exactOutput < 0x1p24) axis.exactOutput = static_cast<float>(axis.exactOutput);
            axis.output = toSize(axis.exactOutput);
        }
    }

    void applySizes(const std::vector<ResizeAxis*>& axes, const std::vector<int64_t>& sizes) const {
        std::optional<double> common;
        for (size_t k = 0; k < axes.size(); ++k) {
            if (sizes[k] < 0) failInput("sizes holds {}, expected 0 or more", sizes[k]);
            ResizeAxis& axis = *axes[k];
            axis.output = sizes[k];
            axis.exactOutput = static_cast<double>(sizes[k]);
            if (axis.input == 0) continue;
            axis.scale = axis.exactOutput / static_cast<double>(axis.input);
            if (!common || (axis.scale < *common) == (aspect_ == AspectPolicy::NotLarger)) common = axis.scale;
        }
        if (aspect_ == AspectPolicy::Stretch) return;
        for (ResizeAxis* axis : axes) {
            axis->scale = common.value_or(1);
            axis->exactOutput = axis->scale * static_cast<double>(axis->input);
            axis->output = toSize(axis->exactOutput + 0.5);
        }
    }

    Rows rowsOf(const std::vector<ResizeAxis>& axes, bool channelsLast) const {
        Rows rows{.order = resolveAxesOrAll({}, axes.size())};
        if (channelsLast) std::rotate(rows.order.begin() + 1, rows.order.begin() + 2, rows.order.end());
        for (; !axes[rows.order.back()].changes(); rows.order.pop_back())
            rows.pixelLength *= axes[rows.order.back()].input;
        for (const size_t axis : std::span(rows.order).first(rows.order.size() - 1)) {
            rows.count *= axes[axis].output;
            rows.mostTaps *= AxisFilter::tapsFor(axes[axis], method_);
        }
        rows.inputLength = axes[rows.order.back()].input * rows.pixelLength;
        rows.outputLength = axes[rows.order.back()].output * rows.pixelLength;
        rows.scratchLength = roundUp(rows.inputLength + int64_t{kReadableSlack}, 16);
        return rows;
    }

    void addOutside(const TensorSpec& output, size_t axis, kernels::IndexRange range) {
        if (range.size() == 0) return;
        Shape shape = output.shape;
        shape[axis] = range.size();
        outside_.emplace_back(
            range.first * output.strides[axis],
            kernels::StridedCopy(sizeOf(output.type), shape, filledShape(shape.size(), 0), output.strides));
    }

    /// Calls `visit(filter, position, inputStride)` for each axis outside a row. One that doesn't change has no filter.
    template <typename Visitor>
    void forOuterAxes(const ForwardArgs& args, int64_t row, const Visitor& visit) const {
        int64_t stride = rows_.inputLength;
        for (size_t k = rows_.order.size() - 1; k-- > 0;) {
            const int64_t size = args.out[0].shape[rows_.order[k]];
            visit(filters_[k], row % size, stride);
            row /= size;
            stride *= args.in[X].shape[rows_.order[k]];
        }
    }

    void copyNearest(const ForwardArgs& args) const {
        const TensorView& output = args.out[0];
        const size_t rowBytes = static_cast<size_t>(rows_.outputLength) * sizeOf(output.type);
        const Slices pixels{filters_.back()->firsts, rows_.pixelLength};
        args.pool.parallelFor(rows_.count, 0.1 * static_cast<double>(rowBytes), [&](int64_t first, int64_t last, int) {
            int64_t previous = -1;
            for (int64_t row = first; row < last; ++row) {
                int64_t source = 0;
                forOuterAxes(args, row, [&](const std::optional<AxisFilter>& filter, int64_t position, int64_t stride) {
                    source += (filter ? filter->firsts[position] : position) * stride;
                });
                std::byte* target = addressOf(output, row * rows_.outputLength);
                if (std::exchange(previous, source) == source) {
                    std::memcpy(target, target - rowBytes, rowBytes);
                } else {
                    gatherSlices(pixels, output.type, addressOf(args.in[X], source), target, ThreadPool::serial());
                }
            }
        });
    }

    template <typename T>
    void interpolate(const ForwardArgs& args, const T* input, T* output) const {
        const AxisFilter& along = *filters_.back();
        kernels::RowFilter<T> rowFilter{along.firsts.data(), nullptr, along.taps, std::ssize(along.firsts)};
        if constexpr (std::is_same_v<T, float>) {
            rowFilter.weights = floatWeights_.data();
        } else {
            rowFilter.weights = along.weights.data();
        }
        const double nanosecondsEach = 0.5 * static_cast<double>(rows_.outputLength + rows_.inputLength);
        args.pool.parallelFor(rows_.count, nanosecondsEach, [&](int64_t first, int64_t last, int worker) {
            TapList<T> sources(args.internals[0], rows_.mostTaps, worker);
            T* blended = static_cast<T*>(args.internals[1]) + worker * rows_.scratchLength;
            for (int64_t row = first; row < last; ++row) {
                sources.reset(0);
                forOuterAxes(args, row, [&](const std::optional<AxisFilter>& filter, int64_t position, int64_t stride) {
                    sources.spread(
                        filter ? filter->taps : 1,
                        [&](int64_t tap) { return (filter ? filter->firsts[position] + tap : position) * stride; },
                        [&](int64_t tap) {
                            return filter ? filter->weights[tap * std::ssize(filter->firsts) + position] : 1.0;
                        });
                });
                kernels::blend(input, sources.taps(), blended, rows_.inputLength);
                kernels::filterRow(blended, rowFilter, output + row * rows_.outputLength, rows_.pixelLength);
            }
        });
    }

    Form form_;
    bool onlyEnlarges_;
    ResizeMethod method_;
    std::vector<double> scales_;
    std::vector<int64_t> axes_;
    AspectPolicy aspect_ = AspectPolicy::Stretch;
    float extrapolation_ = 0;

    Rows rows_;
    /// One for each of rows_.order.
    std::vector<std::optional<AxisFilter>> filters_;
    std::vector<float> floatWeights_;
    uint64_t extrapolationBits_ = 0;
    /// The blocks of the output that a crop puts outside the input, by where they start.
    std::vector<std::pair<int64_t, kernels::StridedCopy>> outside_;
};

}  // namespace

void registerResizeLayers(Registry& registry) {
    using enum ResizeLayer::Form;
    registry.add<ResizeLayer>({"Upsample", "X", "Y", kAllTypes, 7, 8}, ScalesAttribute);
    registry.add<ResizeLayer>({"Upsample", "X scales", "Y", kAllTypes, 9, 9}, ScalesInput);
    registry.add<ResizeLayer>({"Resize", "X scales", "Y", kAllTypes, 10, 10}, ScalesInput);
    registry.add<ResizeLayer>({"Resize", "X roi? scales? sizes?", "Y", kAllTypes, 11}, ScalesOrSizes);
}

}  // namespace gyre::engine
