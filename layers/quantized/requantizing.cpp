// com.microsoft's operators from 8-bit tensors to 8-bit tensors, other than the products.

#include "core/axes.hpp"
#include "kernels/activation.hpp"
#include "kernels/copy.hpp"
#include "kernels/pooling.hpp"
#include "layers/common/window.hpp"
#include "layers/quantized/groups.hpp"
#include "layers/quantized/operands.hpp"
#include "layers/shape/concat.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace gyre::engine {
namespace {

/// The inputs of an operator with one operand.
constexpr Operand kX = operandAt(0);
constexpr Operand kY{kNoInput, 3, 4};

/// Checks an operand, and a result that has its type.
void checkOperands(const Inputs& in, const Operand& operand, const Operand& result) {
    operand.checkPerTensor(in);
    result.checkPerTensor(in);
    in.expectSameType(result.zeroPoint, operand.values);
}

/// A function of an 8-bit number, as its 256 results.
class ByteTable {
public:
    ByteTable(const Quantization& from, const Quantization& to, const Activation& activation = {}) {
        std::array<float, kSize> values{};
        std::iota(results_.begin(), results_.end(), 0);
        kernels::dequantize(results_.data(), from, values.data(), kSize);
        kernels::activate(activation, values.data(), values.data(), kSize);
        kernels::quantize(values.data(), to, results_.data(), kSize);
    }

    void apply(const uint8_t* source, uint8_t* target, int64_t count) const {
        for (int64_t k = 0; k < count; ++k) target[k] = results_[source[k]];
    }

private:
    static constexpr int64_t kSize = 256;

    std::array<uint8_t, kSize> results_{};
};

/// Presents inputs in the shape and layout of the output, each in its own scratch memory unless it already has them.
class Broadcaster {
public:
    /// The output takes the layout of the first input that has its shape.
    static MemoryShapes plan(const Inputs& in, std::initializer_list<size_t> inputs, DataType type) {
        Shape shape;
        for (const size_t index : inputs) shape = broadcastShapes(shape, in[index].shape);
        const auto* model = std::find_if(inputs.begin(), inputs.end(), [&](size_t k) { return in[k].shape == shape; });
        const TensorSpec output(type, shape, model != inputs.end() ? in[*model].compactStrides() : denseStrides(shape));
        MemoryShapes memory{.outputs = {output}, .access = std::vector(in.size(), Access::Dense)};
        for (const size_t index : inputs) {
            memory.internals.push_back(matches(in[index], output) ? 0 : output.byteSize());
            memory.access[index] = Access::Strided;
        }
        return memory;
    }

    void prepare(const Inputs& in, std::initializer_list<size_t> inputs, const TensorSpec& output) {
        for (const size_t index : inputs) {
            const TensorSpec& input = in[index];
            Strides strides = filledShape(output.rank() - input.rank(), 0);
            for (size_t axis = 0; axis < input.rank(); ++axis)
                strides.push_back(input.shape[axis] == 1 ? 0 : input.strides[axis]);
            parts_.push_back({index, matches(input, output), {1, output.shape, strides, output.strides}});
        }
    }

    /// `k` counts the inputs that were named.
    const uint8_t* fetch(const ForwardArgs& args, size_t k) const {
        const TensorView& input = args.in[parts_[k].input];
        if (parts_[k].matches) return input.as<uint8_t>();
        parts_[k].copy.run(input.data, args.internals[k], args.pool);
        return static_cast<const uint8_t*>(args.internals[k]);
    }

private:
    struct Part {
        size_t input;
        bool matches;
        kernels::StridedCopy copy;
    };

    static bool matches(const TensorSpec& input, const TensorSpec& output) {
        return input.shape == output.shape && input.hasStrides(output.strides);
    }

    std::vector<Part> parts_;
};

class ActivationLayer final : public Layer {
public:
    ActivationLayer(NodeReader& node, Activation::Kind kind)
        : activation_{kind, kind == Activation::Kind::LeakyRelu ? node.number("alpha", 0.01F) : 0} {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        checkOperands(in, kX, kY);
        return Broadcaster::plan(in, {0}, in[0].type);
    }

    void finalize(const Inputs& in, const Outputs& out) override { input_.prepare(in, {0}, out[0]); }

    void forward(const ForwardArgs& args) override {
        const ByteTable table(kX.form(args.in), kY.form(args.in, 0, args.out[0].type), activation_);
        table.apply(input_.fetch(args, 0), args.out[0].as<uint8_t>(), args.out[0].total());
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override { return elementwiseAxes(in, out); }

private:
    Activation activation_;
    Broadcaster input_;
};

class BinaryLayer final : public Layer {
public:
    explicit BinaryLayer(bool multiply) : multiply_(multiply) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        checkOperands(in, kA, kC);
        checkOperands(in, kB, kC);
        in.expectSameType(kB.values, kA.values);
        return Broadcaster::plan(in, {kA.values, kB.values}, in[0].type);
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        inputs_.prepare(in, {kA.values, kB.values}, out[0]);
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const uint8_t *a = inputs_.fetch(args, 0), *b = inputs_.fetch(args, 1);
        const Quantization form = kC.form(in, 0, out[0].type);
        if (multiply_)
            return kernels::multiplyBytes({a, kA.form(in)}, {b, kB.form(in)}, form, out[0].data, out[0].total());
        kernels::addBytes(kernels::ByteSum::of(kA.form(in), kB.form(in), form), {a}, {b}, {out[0].as<uint8_t>()}, 1,
                          out[0].total());
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override { return elementwiseAxes(in, out); }

private:
    static constexpr Operand kA = operandAt(0), kB = operandAt(3), kC{kNoInput, 6, 7};

    bool multiply_;
    Broadcaster inputs_;
};

class WhereLayer final : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        checkOperands(in, kThen, kResult);
        checkOperands(in, kElse, kResult);
        return Broadcaster::plan(in, {kThen.values, kElse.values, 0}, in[kThen.values].type);
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        inputs_.prepare(in, {kThen.values, kElse.values, 0}, out[0]);
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const std::array tables = {ByteTable(kThen.form(in), kResult.form(in)),
                                   ByteTable(kElse.form(in), kResult.form(in))};
        const std::array sources = {inputs_.fetch(args, 0), inputs_.fetch(args, 1)};
        const uint8_t* condition = inputs_.fetch(args, 2);
        for (int64_t k = 0, count = out[0].total(); k < count; ++k) {
            const size_t side = condition[k] != 0 ? 0 : 1;
            tables[side].apply(sources[side] + k, out[0].as<uint8_t>() + k, 1);
        }
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override { return elementwiseAxes(in, out); }

private:
    static constexpr Operand kThen = operandAt(1), kElse = operandAt(4), kResult{kNoInput, 7, 8};

    Broadcaster inputs_;
};

class ConcatLayer final : public Layer {
public:
    explicit ConcatLayer(NodeReader& node) : axis_(node.required<int64_t>("axis")) {
        if (node.inputCount() % 3 != kFirstPart)
            failModel("each tensor must be followed by its scale and its zero point");
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        std::vector<Access> access(in.size(), Access::Dense);
        size_t largest = 0;
        for (size_t index = kFirstPart; index < in.size(); index += 3) {
            checkOperands(in, operandAt(index), kResult);
            access[index] = Access::Strided;
            largest = std::max(largest, in[index].byteSize());
        }
        return {.outputs = {wholeOf(in).output}, .internals = {largest}, .access = access};
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        for (const int64_t offset : wholeOf(in).offsets) {
            const TensorSpec& part = in[kFirstPart + 3 * parts_.size()];
            const Strides compact = part.compactStrides();
            parts_.push_back(
                {offset, {1, part.shape, part.strides, compact}, {1, part.shape, compact, out[0].strides}});
        }
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        auto* scratch = static_cast<uint8_t*>(internals[0]);
        for (size_t k = 0; k < parts_.size(); ++k) {
            const Operand part = operandAt(kFirstPart + 3 * k);
            parts_[k].fetch.run(in[part.values].data, scratch, pool);
            if (part.form(in) != kResult.form(in)) {
                ByteTable(part.form(in), kResult.form(in)).apply(scratch, scratch, in[part.values].total());
            }
            parts_[k].place.run(scratch, addressOf(out[0], parts_[k].offset), pool);
        }
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const Labels labels = mixedAt(out[0].rank(), resolveAxis(axis_, out[0].rank()));
        AxisMap axes{.inputs = std::vector<Labels>(in.size()), .outputs = {labels}};
        for (size_t index = kFirstPart; index < in.size(); index += 3) axes.inputs[index] = labels;
        return axes;
    }

private:
    static constexpr Operand kResult{kNoInput, 0, 1};
    static constexpr size_t kFirstPart = 2;

    struct Part {
        int64_t offset;
        kernels::StridedCopy fetch;
        kernels::StridedCopy place;
    };

    Concatenation wholeOf(const Inputs& in) const {
        std::vector<TensorSpec> parts;
        for (size_t index = kFirstPart; index < in.size(); index += 3) parts.push_back(in[index]);
        return concatenate(parts, axis_);
    }

    int64_t axis_;
    std::vector<Part> parts_;
};

/// A window that is the whole image is summed in integers, and any other in float32.
class AveragePoolLayer final : public Layer {
public:
    AveragePoolLayer(NodeReader& node, bool isGlobal) : shapeIsChannelsLast_(node.flag("channels_last")) {
        if (isGlobal) return;
        attributes_.emplace(node, WindowAttributes::Has{.dilations = false, .ceilMode = true});
        pooling_.kind = node.flag("count_include_pad") ? Kind::AverageWithPadding : Kind::Average;
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        checkOperands(in, kX, kY);
        const kernels::Pooling pooling = poolingOf(in);
        Shape shape = windowOutputShape(pooling.batch, pooling.channels, pooling.window);
        if (shapeIsChannelsLast_) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
        const TensorSpec output(in[0].type, shape,
                                shapeIsChannelsLast_ ? denseStrides(shape) : channelsLastStrides(shape));
        return {
            .outputs = {output},
            .internals = {output.byteSize() * sizeof(float),
                          isGlobal(pooling) ? output.byteSize() * sizeof(int64_t) : in[0].byteSize() * sizeof(float),
                          pooling.scratchBytes(in.settings().threads)},
            .access = {shapeIsChannelsLast_ ? Access::Dense : Access::ChannelsLast}};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        pooling_ = poolingOf(in);
        // Unlike AveragePool, this operator counts what ceil_mode adds as padding too.
        for (WindowAxis& axis : pooling_.window) {
            axis.padAfter = std::max(axis.padAfter, axis.reach({0, axis.output}).last - axis.input);
        }
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const Quantization x = kX.form(in), y = kY.form(in, 0, out[0].type);
        const std::span steps(static_cast<float*>(internals[0]), out[0].byteSize());
        if (isGlobal(pooling_)) {
            averageImages(in[0], x, y.scale, static_cast<int64_t*>(internals[1]), steps);
            return kernels::quantize(steps.data(), {y.type, 1, y.zeroPoint}, out[0].data, out[0].total());
        }
        kernels::dequantize(in[0].data, x, static_cast<float*>(internals[1]), in[0].total());
        kernels::pool(pooling_, internals[1], steps.data(), nullptr, internals[2], pool);
        // Averages of integers often end in a half, so it matters that this operator rounds after adding the zero
        // point.
        for (float& step : steps) step = step / y.scale + static_cast<float>(y.zeroPoint);
        kernels::quantize(steps.data(), {y.type, 1, 0}, out[0].data, out[0].total());
    }

    AxisMap describeAxes(const Inputs& /*in*/, const Outputs& out) const override { return keptAxes({0}, out); }

private:
    using Kind = kernels::Pooling::Kind;

    kernels::Pooling poolingOf(const Inputs& in) const {
        in.expectRankAtLeast(0, 3);
        Shape shape = in[0].shape;
        if (shapeIsChannelsLast_) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
        const Shape image = spatialSizes(shape);
        return {.kind = pooling_.kind,
                .batch = shape[0],
                .channels = shape[1],
                .window = attributes_ ? attributes_->over(image) : WindowAttributes().over(image, image)};
    }

    static bool isGlobal(const kernels::Pooling& pooling) {
        return std::all_of(pooling.window.begin(), pooling.window.end(), [](const WindowAxis& axis) {
            return axis.kernel == axis.input && axis.padBefore == 0 && axis.padAfter == 0;
        });
    }

    void averageImages(const TensorView& images, const Quantization& x, float yScale, int64_t* sums,
                       std::span<float> steps) const {
        const int64_t channels = pooling_.channels, pixels = images.total() / std::ssize(steps);
        std::fill_n(sums, steps.size(), -x.zeroPoint * pixels);
        visitType<uint8_t, int8_t>(images.type, [&]<typename T>(T) {
            const T* value = images.as<T>();
            for (int64_t pixel = 0; pixel < pooling_.batch * pixels; ++pixel) {
                int64_t* imageSums = sums + pixel / pixels * channels;
                for (int64_t c = 0; c < channels; ++c) imageSums[c] += *value++;
            }
        });
        const float factor = x.scale / (yScale * static_cast<float>(pixels));
        for (size_t k = 0; k < steps.size(); ++k) steps[k] = static_cast<float>(sums[k]) * factor;
    }

    bool shapeIsChannelsLast_;
    std::optional<WindowAttributes> attributes_;
    kernels::Pooling pooling_;
};

class SoftmaxLayer final : public Layer {
public:
    /// The attribute opset is that of the Softmax which the node stands for.
    explicit SoftmaxLayer(NodeReader& node)
        : flattens_(node.required<int64_t>("opset") < 13), axis_(node.integer("axis", flattens_ ? 1 : -1)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        checkOperands(in, kX, kY);
        resolveAxis(axis_, in[0].rank());
        return {.outputs = {{in[0].type, in[0].shape}}, .internals = {in[0].byteSize() * sizeof(float)}};
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const Shape& shape = in[0].shape;
        const size_t axis = resolveAxis(axis_, shape.size()), end = flattens_ ? shape.size() : axis + 1;
        const int64_t size = totalOf(shape, axis, end), inner = totalOf(shape, end, shape.size());
        const Quantization x = kX.form(in), y = kY.form(in);
        std::array<float, 256> exponentials{};
        for (size_t k = 0; k < exponentials.size(); ++k) {
            exponentials[k] = static_cast<float>(std::exp(-static_cast<double>(k) * x.scale));
        }
        // The operator counts a probability of 1 as a whole number of steps.
        const float stepsInOne = std::floor(1 / y.scale);

        auto* values = static_cast<float*>(internals[0]);
        kernels::dequantize(in[0].data, {x.type, 1, 0}, values, shape.total());
        for (int64_t line = 0; line < shape.total() / size; ++line) {
            float* first = values + line / inner * size * inner + line % inner;
            float largest = *first, sum = 0;
            for (int64_t k = 0; k < size; ++k) largest = std::max(largest, first[k * inner]);
            for (int64_t k = 0; k < size; ++k) {
                first[k * inner] = exponentials[static_cast<size_t>(largest - first[k * inner])];
                sum += first[k * inner];
            }
            for (int64_t k = 0; k < size; ++k) first[k * inner] = first[k * inner] * stepsInOne / sum;
        }
        kernels::quantize(values, {y.type, 1, y.zeroPoint}, out[0].data, shape.total());
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t rank = in[0].rank();
        return keptAxes(flattens_ ? mixedFrom(rank, resolveAxis(axis_, rank)) : mixedAt(rank, resolveAxis(axis_, rank)),
                        out);
    }

private:
    bool flattens_;
    int64_t axis_;
};

}  // namespace

void registerRequantizingLayers(Registry& registry) {
    constexpr std::string_view kUnary = "X X_scale X_zero_point? Y_scale Y_zero_point?";
    constexpr std::string_view kBinary = "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point?";
    registry.add<ActivationLayer>(microsoftOperator("QLinearSigmoid", kUnary), Activation::Kind::Sigmoid);
    registry.add<ActivationLayer>(microsoftOperator("QLinearLeakyRelu", kUnary), Activation::Kind::LeakyRelu);
    registry.add<BinaryLayer>(microsoftOperator("QLinearAdd", kBinary), false);
    registry.add<BinaryLayer>(microsoftOperator("QLinearMul", kBinary), true);
    registry.add<AveragePoolLayer>(microsoftOperator("QLinearAveragePool", kUnary), false);
    registry.add<AveragePoolLayer>(microsoftOperator("QLinearGlobalAveragePool", kUnary), true);
    registry.add<SoftmaxLayer>(microsoftOperator("QLinearSoftmax", "X X_scale x_zero_point? y_scale y_zero_point"));
    registry.add<ConcatLayer>(microsoftOperator("QLinearConcat", "Y_scale Y_zero_point inputs...", kFloat32));
    registry.add<WhereLayer>(microsoftOperator(
        "QLinearWhere", "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point", kBool));
}

}  // namespace gyre::engine
