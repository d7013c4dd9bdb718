// The operators from 8-bit tensors to 8-bit tensors, other than the products. All but Lookup are com.microsoft's, and
// the pass `qdq` makes them too.

#include "core/axes.hpp"
#include "kernels/activation.hpp"
#include "kernels/copy.hpp"
#include "kernels/pooling.hpp"
#include "layers/common/window.hpp"
#include "layers/quantized/byte_follower.hpp"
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

using kernels::ByteTable;

ByteTable tableOf(const Quantization& from, const Quantization& to, const Activation& activation = {}) {
    ByteTable table{};
    std::array<float, std::tuple_size_v<ByteTable>> values{};
    std::iota(table.begin(), table.end(), 0);
    kernels::dequantize(table.data(), from, values.data(), std::ssize(table));
    kernels::activate(activation, values.data(), values.data(), std::ssize(table));
    kernels::quantize(values.data(), to, table.data(), std::ssize(table));
    return table;
}

/// Shares out [0, count) for a kernel that takes a few instructions for each vector of bytes.
void forEachRun(ThreadPool& pool, int64_t count, FunctionRef<void(int64_t first, int64_t length)> visit) {
    constexpr int64_t kRun = 256;
    constexpr double kNanosecondsPerRun = 20;
    pool.parallelFor(ceilDiv(count, kRun), kNanosecondsPerRun, [&](int64_t first, int64_t last, int /*worker*/) {
        visit(first * kRun, std::min(last * kRun, count) - first * kRun);
    });
}

void lookUp(const ByteTable& table, const uint8_t* source, uint8_t* target, int64_t count, ThreadPool& pool) {
    forEachRun(pool, count, [&](int64_t first, int64_t length) {
        kernels::lookUp(table, {source + first}, {target + first}, 1, length);
    });
}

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
            memory.inPlaceInputs |= uint32_t{1} << index;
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

    static bool matches(const TensorSpec& input, const TensorSpec& output) {
        return input.shape == output.shape && input.hasStrides(output.strides);
    }

private:
    struct Part {
        size_t input;
        bool matches;
        kernels::StridedCopy copy;
    };

    std::vector<Part> parts_;
};

/// Any function of a byte. The table's type is the output's, and it lists the results by the input's bits.
class LookupLayer final : public ByteFollower {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectType(Table, kBytes);
        in.expect(Table, {std::tuple_size_v<ByteTable>}, "one entry for each byte");
        return Broadcaster::plan(in, {X}, in[Table].type);
    }

    Step byteStep(const Inputs& in, size_t link, const TensorSpec& /*output*/) const override {
        return link == X && in.isKnown(Table) ? Step(copyOf(TensorView(in.value(Table)))) : Step();
    }

    void finalize(const Inputs& in, const Outputs& out) override { input_.prepare(in, {X}, out[0]); }

    void forward(const ForwardArgs& args) override {
        lookUp(copyOf(args.in[Table]), input_.fetch(args, 0), args.out[0].as<uint8_t>(), args.out[0].total(),
               args.pool);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        return keptAxes(countedLabels(in[X].rank()), out);
    }

private:
    enum Input { X, Table };

    static ByteTable copyOf(const TensorView& entries) {
        ByteTable table{};
        std::copy_n(entries.as<uint8_t>(), table.size(), table.begin());
        return table;
    }

    Broadcaster input_;
};

class ActivationLayer final : public ByteFollower {
public:
    ActivationLayer(NodeReader& node, Activation::Kind kind)
        : activation_{kind, kind == Activation::Kind::LeakyRelu ? node.number("alpha", 0.01F) : 0} {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        checkOperands(in, kX, kY);
        return Broadcaster::plan(in, {0}, in[0].type);
    }

    void finalize(const Inputs& in, const Outputs& out) override { input_.prepare(in, {0}, out[0]); }

    Step byteStep(const Inputs& in, size_t link, const TensorSpec& output) const override {
        const std::optional<Quantization> x = kX.knownForm(in, output.type), y = kY.knownForm(in, output.type);
        return link == kX.values && x && y ? Step(tableOf(*x, *y, activation_)) : Step();
    }

    void forward(const ForwardArgs& args) override {
        const ByteTable table = tableOf(kX.form(args.in), kY.form(args.in, 0, args.out[0].type), activation_);
        lookUp(table, input_.fetch(args, 0), args.out[0].as<uint8_t>(), args.out[0].total(), args.pool);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override { return elementwiseAxes(in, out); }

private:
    Activation activation_;
    Broadcaster input_;
};

class BinaryLayer final : public ByteFollower {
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

    Step byteStep(const Inputs& in, size_t link, const TensorSpec& output) const override {
        const size_t other = link == kA.values ? kB.values : kA.values;
        const auto a = kA.knownForm(in, output.type), b = kB.knownForm(in, output.type),
                   c = kC.knownForm(in, output.type);
        if (multiply_ || !a || !b || !c || !Broadcaster::matches(in[other], output)) return {};
        return Addition{kernels::ByteSum::of(*a, *b, *c), other};
    }

    void forward(const ForwardArgs& args) override {
        const uint8_t *a = inputs_.fetch(args, 0), *b = inputs_.fetch(args, 1);
        auto* c = args.out[0].as<uint8_t>();
        const Quantization aForm = kA.form(args.in), bForm = kB.form(args.in), form = kC.form(args.in, 0, aForm.type);
        forEachRun(args.pool, args.out[0].total(), [&](int64_t first, int64_t length) {
            if (multiply_)
                return kernels::multiplyBytes({a + first, aForm}, {b + first, bForm}, form, c + first, length);
            kernels::addBytes(kernels::ByteSum::of(aForm, bForm, form), {a + first}, {b + first}, {c + first}, 1,
                              length);
        });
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
        const std::array tables = {tableOf(kThen.form(in), kResult.form(in)),
                                   tableOf(kElse.form(in), kResult.form(in))};
        const std::array sources = {inputs_.fetch(args, 0), inputs_.fetch(args, 1)};
        const uint8_t* condition = inputs_.fetch(args, 2);
        for (int64_t k = 0, count = out[0].total(); k < count; ++k) {
            const size_t side = condition[k] != 0 ? 0 : 1;
            out[0].as<uint8_t>()[k] = tables[side][sources[side][k]];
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
            const TensorView& values = in[part.values];
            const uint8_t* source = values.as<uint8_t>();
            if (!values.isCompact()) {
                parts_[k].fetch.run(source, scratch, pool);
                source = scratch;
            }
            if (const Quantization form = kResult.form(in); part.form(in) != form) {
                lookUp(tableOf(part.form(in), form), source, scratch, values.total(), pool);
                source = scratch;
            }
            parts_[k].place.run(source, addressOf(out[0], parts_[k].offset), pool);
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
            .internals = {output.byteSize() * sizeof(float), isGlobal(pooling) ? 0 : in[0].byteSize() * sizeof(float),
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
        auto* averages = static_cast<float*>(internals[0]);
        const int64_t count = out[0].total(), channels = pooling_.channels, pixels = in[0].total() / count;
        if (isGlobal(pooling_)) {
            for (int64_t first = 0; first < count; first += channels) {
                kernels::sumColumns(addressOf(in[0], first * pixels), x, pixels, channels, averages + first);
            }
            kernels::combineScales(x.scale / (y.scale * static_cast<float>(pixels)), averages, 1, 1, averages, count);
            return kernels::quantize(averages, {y.type, 1, y.zeroPoint}, out[0].data, count);
        }
        kernels::dequantize(in[0].data, x, static_cast<float*>(internals[1]), in[0].total());
        kernels::pool(pooling_, internals[1], averages, nullptr, internals[2], pool);
        // Averages of integers often end in a half, so it matters that this operator rounds after adding the zero
        // point.
        kernels::roundSteps(averages, y.scale, static_cast<float>(y.zeroPoint), {y.type}, out[0].as<uint8_t>(), count);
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
    registry.add<LookupLayer>({.name = "Lookup", .inputs = "X table", .types = kBytes, .domain = kInternalDomain});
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
