// Resize and Upsample: their attributes and sizes. The arithmetic is in resize_rows.

#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/memory.hpp"
#include "core/work/elements.hpp"
#include "kernels/copy.hpp"
#include "layers/common/conversion_follower.hpp"
#include "layers/indexing/slices.hpp"
#include "layers/resampling/groups.hpp"
#include "layers/resampling/resize_rows.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>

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
        memory.internals = scratchFor(in, output, rowsFor(in, channelsLast));
        return memory;
    }

    /// Where a larger result is wanted dense, the input is converted instead.
    bool absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                std::vector<size_t>& internals) override {
        if (!makesDense(follower) || out.type != DataType::Float32 || out.total() < 2 * in[X].total()) return false;
        const ResizeRows rows = rowsFor(in, false);
        if (!rows.hasLongRows()) return false;
        internals = scratchFor(in, follower.output, rows);
        internals[DenseInput] = in[X].byteSize() + kReadableSlack;
        toDense_.emplace(in[X], TensorSpec(in[X].type, in[X].shape));
        return true;
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        if (out[0].total() == 0) return;
        const std::vector<ResizeAxis> axes = resizedAxes(in);
        convertElements(&extrapolation_, DataType::Float32, &extrapolationBits_, out[0].type, 1);
        rows_ = rowsFor(in, out[0].strides != denseStrides(out[0].shape));
        rows_->takeFilters([&](size_t axis) {
            AxisFilter filter = filterFor(axes[axis], in);
            addOutside(out[0], axis, {0, filter.inside.first});
            addOutside(out[0], axis, {filter.inside.last, axes[axis].output});
            return filter;
        });
    }

    void forward(const ForwardArgs& args) override {
        TensorView x = args.in[X];
        if (toDense_) {
            toDense_->run(x.data, args.internals[DenseInput], args.pool);
            x.data = args.internals[DenseInput];
        }
        const auto resize = [&](const void* input, void* output) {
            rows_->run(input, output, args.internals, args.pool);
        };
        if (method_.interpolation == Interpolation::Nearest) {
            resize(x.data, args.out[0].data);
        } else {
            // ONNX leaves the rounding open. Quantised models are made with ONNX Runtime, which truncates here.
            const bool truncates = method_.interpolation == Interpolation::Linear && !method_.antialias;
            computeInFloats(x, args.out[0], args.internals[WideInput], args.internals[WideOutput],
                            truncates ? IntegerResults::Truncated : IntegerResults::Rounded, resize);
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
    enum Internal { WideInput = ResizeRows::InternalCount, WideOutput, DenseInput, InternalCount };
    enum class AspectPolicy { Stretch, NotLarger, NotSmaller };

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

    ResizeRows rowsFor(const Inputs& in, bool channelsLast) const {
        return {resizedAxes(in), method_, in[X].type, channelsLast, in.settings().threads};
    }

    std::vector<size_t> scratchFor(const Inputs& in, const TensorSpec& output, const ResizeRows& rows) const {
        std::vector<size_t> bytes = rows.scratchBytes(in.settings().threads);
        bytes.resize(InternalCount);
        if (method_.interpolation == Interpolation::Nearest) return bytes;
        bytes[WideInput] = widenedBytes(in[X]);
        bytes[WideOutput] = widenedBytes(output);
        return bytes;
    }

    void addOutside(const TensorSpec& output, size_t axis, kernels::IndexRange range) {
        if (range.size() == 0) return;
        Shape shape = output.shape;
        shape[axis] = range.size();
        outside_.emplace_back(
            range.first * output.strides[axis],
            kernels::StridedCopy(sizeOf(output.type), shape, filledShape(shape.size(), 0), output.strides));
    }

    Form form_;
    bool onlyEnlarges_;
    ResizeMethod method_;
    std::vector<double> scales_;
    std::vector<int64_t> axes_;
    AspectPolicy aspect_ = AspectPolicy::Stretch;
    float extrapolation_ = 0;

    std::optional<ResizeRows> rows_;
    std::optional<kernels::StridedCopy> toDense_;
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
