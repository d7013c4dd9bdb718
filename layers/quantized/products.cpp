// Convolutions and matrix products of 8-bit numbers. The left-hand side is staged as int16 without its zero point.

#include "core/axes.hpp"
#include "layers/common/window.hpp"
#include "layers/quantized/groups.hpp"
#include "layers/quantized/operands.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <cstring>

namespace gyre::engine {
namespace {

/// Where an operator has the inputs of a product. Without a scale for B the result is int32, and without one for Y it
/// is float32. An A that arrives as float32 is quantised on each call.
struct ProductInputs {
    DataType resultType(const Inputs& in) const {
        if (in.has(y.scale)) return in.has(y.zeroPoint) ? in[y.zeroPoint].type : in[a.values].type;
        return in.has(b.scale) ? DataType::Float32 : DataType::Int32;
    }

    bool isDynamic(const Inputs& in) const { return in[a.values].type == DataType::Float32; }

    /// The factors that take sums to results.
    void writeScales(const Inputs& in, float aScale, int64_t firstOfB, int64_t step, std::span<float> scales) const {
        const float yScale = scaleAt(in[y.scale], 0);
        for (int64_t k = 0; k < std::ssize(scales); ++k)
            scales[k] = aScale * scaleAt(in[b.scale], firstOfB + k * step) / yScale;
    }

    Operand a;
    Operand b;
    Operand y{};
    /// int32, added to the sums.
    size_t bias = kNoInput;
    /// float32, added to the results.
    size_t realBias = kNoInput;
};

constexpr ProductInputs kIntegerInputs{{0, kNoInput, 2}, {1, kNoInput, 3}};
constexpr ProductInputs kLinearInputs{operandAt(0), operandAt(3), {kNoInput, 6, 7}, 8};

enum Internal { Staged, Scales, Weights, Extra };

class IntegerConvLayer final : public Layer {
public:
    IntegerConvLayer(NodeReader& node, const ProductInputs& at)
        : at_(at), attributes_(node, {}), groups_(node.integer("group", 1)), weights_(at.b) {
        if (groups_ < 1) failModel("group is {}, expected 1 or more", groups_);
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const TensorSpec& x = in[at_.a.values];
        const TensorSpec& w = in[at_.b.values];
        in.expectRankAtLeast(at_.a.values, 3, "[N, C, spatial...]");
        in.expectRank(at_.b.values, x.rank(), "that of x");
        const int64_t channels = x.shape[1], filters = w.shape[0];
        if (channels % groups_ != 0 || filters % groups_ != 0) {
            failInput("{} channels and {} filters don't divide into {} groups", channels, filters, groups_);
        }
        in.expect(at_.b.values, joined({filters, channels / groups_}, spatialSizes(w.shape)),
                  "[filters, C / group, kernel...]");
        if (!at_.isDynamic(in)) at_.a.checkPerTensor(in);
        at_.y.checkPerTensor(in);
        at_.b.checkTypes(in);
        for (const size_t index : {at_.b.scale, at_.b.zeroPoint}) {
            if (in.has(index) && in[index].total() != 1) in.expect(index, {filters}, "a scalar or [filters]");
        }
        in.expectType(at_.bias, typeSet(DataType::Int32));
        if (in.has(at_.bias)) in.expect(at_.bias, {filters}, "[filters]");

        const Window window = windowOf(in);
        const Shape shape = windowOutputShape(x.shape[0], filters, window);
        MemoryShapes memory{
            .outputs = {{at_.resultType(in), shape, channelsLastStrides(shape)}},
            .internals = {stagedImage(channels, window).byteSize(), static_cast<size_t>(filters) * sizeof(float)},
            .access = {Access::ChannelsLast}};
        weights_.plan(in, layoutOf(w.shape, window), memory);
        memory.internals.push_back(at_.isDynamic(in) ? static_cast<size_t>(x.total()) : 0);
        return memory;
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        if (out[0].total() == 0) return;
        window_ = windowOf(in);
        staged_ = stagedImage(in[at_.a.values].shape[1], window_);
        const Shape& w = in[at_.b.values].shape;
        const IntegerLayout layout = layoutOf(w, window_);
        weights_.prepare(in, layout);

        Strides outputSteps, tapSteps;
        for (size_t axis = 0; axis < window_.size(); ++axis) {
            const WindowAxis& along = window_[axis];
            outputSteps.push_back(along.output > 1 ? along.stride * staged_.strides[axis] : 0);
            tapSteps.push_back(along.kernel > 1 ? along.dilation * staged_.strides[axis] : 0);
        }
        const Shape pixels = spatialSizes(out[0].shape), depths = joined(spatialSizes(w), {w[1]});
        Shape position = filledShape(pixels.size(), 0);
        rowOffsets_ = evenOffsets(in, pixels.total(), 0);
        for (int64_t& offset : rowOffsets_) {
            offset = offsetOf(position, outputSteps);
            advance(position, pixels);
        }
        position.push_back(0);
        tapSteps.push_back(1);
        for (int64_t k = 0; k < layout.depth(); ++k, advance(position, depths)) {
            if (k % layout.runLength % 2 == 0) pairOffsets_.push_back(offsetOf(position, tapSteps));
        }
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const IntegerLayout& layout = weights_.layout();
        const int16_t* panels = weights_.panels(in, internals[Weights]);
        const int64_t filters = out[0].shape[1], pixels = std::ssize(rowOffsets_);
        auto* staged = static_cast<int16_t*>(internals[Staged]);
        auto* scales = static_cast<float*>(internals[Scales]);
        const TensorView& x = in[at_.a.values];
        const bool isDynamic = at_.isDynamic(in);
        const Quantization form = isDynamic ? kernels::fitUInt8(x.as<float>(), x.total()) : at_.a.form(in);
        if (isDynamic) kernels::quantize(x.as<float>(), form, internals[Extra], x.total());
        const auto* bytes = static_cast<const std::byte*>(isDynamic ? internals[Extra] : x.data);
        at_.writeScales(in, form.scale, 0, 1, {scales, static_cast<size_t>(filters)});
        if (staged_.total() != totalOf(in[0].shape, 1, in[0].rank())) std::memset(staged, 0, staged_.byteSize());
        for (int64_t image = 0; image < out[0].shape[0]; ++image) {
            stage(x, bytes + image * totalOf(x.shape, 1, x.rank()), form, staged);
            for (int64_t group = 0; group < layout.matrices; ++group) {
                const int64_t column = group * layout.columns;
                kernels::multiplyIntegers({.a = staged + group * layout.channels,
                                           .rowOffsets = rowOffsets_.data(),
                                           .pairOffsets = pairOffsets_.data(),
                                           .rows = pixels,
                                           .pairs = std::ssize(pairOffsets_),
                                           .depthwise = layout.matrices != groups_,
                                           .panels = panels + group * layout.packedLength(),
                                           .columns = layout.columns,
                                           .bias = in.has(at_.bias) ? in[at_.bias].as<int32_t>() + column : nullptr,
                                           .resultType = out[0].type,
                                           .scales = scales + column,
                                           .zeroPoint = integerAt(in[at_.y.zeroPoint], 0),
                                           .result = addressOf(out[0], image * pixels * filters + column),
                                           .resultStride = filters},
                                          pool);
            }
        }
    }

    int64_t flops(const Inputs& /*in*/, const Outputs& out) const override {
        return 2 * out[0].total() * weights_.layout().depth();
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& /*out*/) const override {
        AxisMap axes = attributes_.describeAxes(windowOf(in));
        sumOverChannels(axes, at_.b.values, 1);
        if (at_.isDynamic(in)) axes.kind = RangeFitting();
        if (in.has(at_.a.zeroPoint)) {
            if (!in.isKnown(at_.a.zeroPoint)) axes.windows.clear();
            for (SlidingWindow& window : axes.windows) window.fill = in.value(at_.a.zeroPoint);
        }
        return axes;
    }

private:
    Window windowOf(const Inputs& in) const {
        return attributes_.over(spatialSizes(in[at_.a.values].shape), spatialSizes(in[at_.b.values].shape));
    }

    /// One image with its padding, as [spatial..., C].
    static TensorSpec stagedImage(int64_t channels, const Window& window) {
        Shape shape;
        for (const WindowAxis& axis : window) shape.push_back(axis.padBefore + axis.input + axis.padAfter);
        return {DataType::Int16, joined(shape, {channels})};
    }

    IntegerLayout layoutOf(const Shape& w, const Window& window) const {
        const int64_t taps = totalOf(w, 2, w.size()), columns = w[0] / groups_, depth = w[1] * taps;
        if (groups_ > 1 && columns == 1 && w[1] == 1) return {1, 0, w[0], taps, 1, 0, taps, 1, {0, 1}};
        const bool rowsAreRuns = groups_ == 1 && window.back().dilation == 1;
        return {groups_,     columns * depth,
                columns,     depth,
                w[1],        taps,
                taps,        w[1] * (rowsAreRuns ? window.back().kernel : 1),
                {columns, 1}};
    }

    /// `source` holds one image of x, in 8 bits.
    void stage(const TensorSpec& x, const std::byte* source, const Quantization& form, int16_t* staged) const {
        if (x.total() == 0) return;
        const Shape rows = axesOf(x.shape, 2, x.rank() - 1);
        const int64_t length = x.shape[x.rank() - 1] * x.shape[1];
        for (size_t axis = 0; axis < window_.size(); ++axis) staged += window_[axis].padBefore * staged_.strides[axis];
        Shape row = filledShape(rows.size(), 0);
        do {
            kernels::center(source, form, staged + offsetOf(row, staged_.strides), length);
            source += length;
        } while (advance(row, rows));
    }

    ProductInputs at_;
    WindowAttributes attributes_;
    int64_t groups_;
    IntegerWeights weights_;
    Window window_;
    TensorSpec staged_;
    std::vector<int64_t> rowOffsets_;
    std::vector<int64_t> pairOffsets_;
};

class IntegerMatMulLayer final : public Layer {
public:
    IntegerMatMulLayer(NodeReader& node, const ProductInputs& at, bool isGemm)
        : at_(at), isGemm_(isGemm), weights_(at.b) {
        if (!isGemm) return;
        alpha_ = node.number("alpha", 1);
        transposeA_ = node.flag("transA");
        transposeB_ = node.flag("transB");
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const Sizes sizes = sizesOf(in);
        if (!at_.isDynamic(in)) at_.a.checkTypes(in);
        at_.b.checkTypes(in);
        at_.y.checkPerTensor(in);
        in.expectType(at_.bias, typeSet(DataType::Int32));
        in.expectType(at_.realBias, kFloat32);
        if (in.has(at_.realBias)) in.expect(at_.realBias, {sizes.columns}, "[columns]");
        if (const Shape whole{sizes.rows, sizes.columns}; broadcastShapes(whole, in[at_.bias].shape) != whole) {
            failInput("C is {}, which doesn't broadcast to {}", in[at_.bias].shape, whole);
        }

        Shape shape = sizes.batch;
        if (in[at_.a.values].rank() > 1) shape.push_back(sizes.rows);
        if (in[at_.b.values].rank() > 1) shape.push_back(sizes.columns);
        const auto count = static_cast<size_t>(in[at_.a.values].total());
        const size_t columnBytes = static_cast<size_t>(sizes.columns) * sizeof(float);
        MemoryShapes memory{.outputs = {{at_.resultType(in), shape}},
                            .internals = {count * sizeof(int16_t), 2 * columnBytes}};
        weights_.plan(in, layoutOf(sizes), memory);
        memory.internals.push_back(at_.isDynamic(in) || transposeA_ ? count : 0);
        return memory;
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        if (out[0].total() == 0) return;
        sizes_ = sizesOf(in);
        weights_.prepare(in, layoutOf(sizes_));
        // Where all of A meets one B with one scale, its matrices are just more rows.
        if (sizes_.bBatch.total() == 1 && in[at_.a.scale].total() == 1 && in[at_.a.zeroPoint].total() == 1) {
            sizes_.rows *= sizes_.batch.total();
            sizes_.batch = sizes_.aBatch = sizes_.bBatch = {};
        }
        rowOffsets_ = evenOffsets(in, sizes_.rows, sizes_.depth);
        pairOffsets_ = evenOffsets(in, weights_.layout().pairs(), 2);
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const int64_t rows = sizes_.rows, columns = sizes_.columns;
        const int16_t* panels = weights_.panels(in, internals[Weights]);
        const float dynamicScale = stage(args);
        auto* scales = static_cast<float*>(internals[Scales]);
        auto* biases = static_cast<int32_t*>(internals[Scales]) + columns;
        // Rows that differ in their scale or their bias are products of their own.
        const bool biasHasRows = in[at_.bias].rank() == 2 && in[at_.bias].shape[0] > 1;
        const int64_t rowsAtOnce = sizes_.aScales.perItem != 0 || biasHasRows ? 1 : rows;

        Shape position = filledShape(sizes_.batch.size(), 0);
        for (int64_t matrix = 0; matrix < sizes_.batch.total(); ++matrix, advance(position, sizes_.batch)) {
            const int64_t a = matrixAt(position, sizes_.aBatch), b = matrixAt(position, sizes_.bBatch);
            for (int64_t row = 0; row < rows; row += rowsAtOnce) {
                const float aScale = alpha_ * dynamicScale * scaleAt(in[at_.a.scale], sizes_.aScales.at(a, row));
                at_.writeScales(in, aScale, sizes_.bScales.at(b, 0), sizes_.bScales.perItem,
                                {scales, static_cast<size_t>(columns)});
                if (in.has(at_.bias)) writeBiases(in[at_.bias], biasHasRows ? row : 0, biases);
                kernels::multiplyIntegers(
                    {.a = static_cast<int16_t*>(internals[Staged]) + (a * rows + row) * sizes_.depth,
                     .rowOffsets = rowOffsets_.data(),
                     .pairOffsets = pairOffsets_.data(),
                     .rows = rowsAtOnce,
                     .pairs = std::ssize(pairOffsets_),
                     .panels = panels + b * weights_.layout().packedLength(),
                     .columns = columns,
                     .bias = in.has(at_.bias) ? biases : nullptr,
                     .resultType = out[0].type,
                     .scales = scales,
                     .realBias = in[at_.realBias].as<float>(),
                     .zeroPoint = integerAt(in[at_.y.zeroPoint], 0),
                     .result = addressOf(out[0], (matrix * rows + row) * columns),
                     .resultStride = columns},
                    pool);
            }
        }
    }

    int64_t flops(const Inputs& /*in*/, const Outputs& out) const override { return 2 * out[0].total() * sizes_.depth; }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        if (transposeA_) return {};
        const size_t rank = out[0].rank();
        const auto [left, right] = matMulLabels(in[at_.a.values].rank(), in[at_.b.values].rank(), rank);
        AxisMap axes{.inputs = std::vector<Labels>(in.size()), .outputs = {countedLabels(rank)}};
        axes.inputs[at_.a.values] = left;
        if (!transposeB_) axes.inputs[at_.b.values] = right;
        if (in.has(at_.bias)) axes.inputs[at_.bias] = broadcastLabels(in[at_.bias].rank(), rank);
        if (at_.isDynamic(in)) axes.kind = RangeFitting();
        const bool isPerTensor = in[at_.a.scale].total() == 1 && in[at_.a.zeroPoint].total() == 1;
        return isPerTensor ? axes : AxisMap();
    }

private:
    struct Sizes {
        Shape batch, aBatch, bBatch;
        int64_t rows = 1, depth = 0, columns = 1;
        ParameterSteps aScales, aZeroPoints, bScales, bZeroPoints;
    };

    Sizes sizesOf(const Inputs& in) const {
        for (const size_t index : {at_.a.values, at_.b.values}) {
            isGemm_ ? in.expectRank(index, 2) : in.expectRankAtLeast(index, 1);
        }
        const Shape& aShape = in[at_.a.values].shape;
        const Shape& bShape = in[at_.b.values].shape;
        const Shape a = aShape.size() == 1 ? Shape{1, aShape[0]} : transposeA_ ? Shape{aShape[1], aShape[0]} : aShape;
        const Shape b = bShape.size() == 1 ? Shape{bShape[0], 1} : transposeB_ ? Shape{bShape[1], bShape[0]} : bShape;
        Sizes sizes;
        sizes.aBatch = axesOf(a, 0, a.size() - 2);
        sizes.bBatch = axesOf(b, 0, b.size() - 2);
        sizes.rows = a[a.size() - 2];
        sizes.depth = a[a.size() - 1];
        sizes.columns = b[b.size() - 1];
        if (sizes.depth != b[b.size() - 2]) failInput("{} and {} can't be multiplied: their inner sizes differ", a, b);
        sizes.batch = broadcastShapes(sizes.aBatch, sizes.bBatch);
        sizes.aScales = stepsOf(in, at_.a.scale, sizes.aBatch, {sizes.rows, 1});
        sizes.aZeroPoints = stepsOf(in, at_.a.zeroPoint, sizes.aBatch, {sizes.rows, 1});
        sizes.bScales = stepsOf(in, at_.b.scale, sizes.bBatch, {1, sizes.columns});
        sizes.bZeroPoints = stepsOf(in, at_.b.zeroPoint, sizes.bBatch, {1, sizes.columns});
        return sizes;
    }

    /// A parameter is one number, or one for each row of A or column of B, perhaps of each matrix.
    static ParameterSteps stepsOf(const Inputs& in, size_t index, const Shape& batch, const Shape& items) {
        const Shape& shape = in[index].shape;
        if (shape.total() == 1) return {};
        if (shape == Shape{items.total()} || shape == items) return {0, 1};
        in.expect(index, joined(batch, items), "a scalar, a vector, or one vector for each matrix");
        return {items.total(), 1};
    }

    IntegerLayout layoutOf(const Sizes& sizes) const {
        return {.matrices = sizes.bBatch.total(),
                .matrixStride = sizes.depth * sizes.columns,
                .columns = sizes.columns,
                .columnStride = transposeB_ ? sizes.depth : 1,
                .channels = sizes.depth,
                .channelStride = transposeB_ ? 1 : sizes.columns,
                .zeroPoints = sizes.bZeroPoints};
    }

    /// Which of an operand's matrices a position in the broadcast batch takes.
    static int64_t matrixAt(const Shape& position, const Shape& batch) {
        int64_t index = 0;
        for (size_t axis = 0; axis < batch.size(); ++axis) {
            index = index * batch[axis] + position[position.size() - batch.size() + axis] % batch[axis];
        }
        return index;
    }

    /// Returns the scale that it chose for a float32 A, and otherwise 1.
    float stage(const ForwardArgs& args) const {
        const TensorView& a = args.in[at_.a.values];
        auto* staged = static_cast<int16_t*>(args.internals[Staged]);
        auto* bytes = static_cast<uint8_t*>(args.internals[Extra]);
        if (a.total() == 0) return 1;
        if (at_.isDynamic(args.in)) {
            const Quantization form = kernels::fitUInt8(a.as<float>(), a.total());
            kernels::quantize(a.as<float>(), form, bytes, a.total());
            kernels::center(bytes, form, staged, a.total());
            return form.scale;
        }
        const int64_t rows = sizes_.rows, depth = sizes_.depth;
        for (int64_t k = 0; transposeA_ && k < rows * depth; ++k)
            bytes[k] = a.as<uint8_t>()[k % depth * rows + k / depth];
        const uint8_t* source = transposeA_ ? bytes : a.as<uint8_t>();
        const int64_t length = sizes_.aZeroPoints.perItem != 0 ? depth : a.total();
        for (int64_t run = 0; run * length < a.total(); ++run) {
            const int32_t zeroPoint =
                integerAt(args.in[at_.a.zeroPoint], sizes_.aZeroPoints.at(run / rows, run % rows));
            kernels::center(source + run * length, {a.type, 1, zeroPoint}, staged + run * length, length);
        }
        return 1;
    }

    void writeBiases(const TensorView& c, int64_t row, int32_t* biases) const {
        const int64_t length = c.rank() == 0 ? 1 : c.shape[c.rank() - 1];
        for (int64_t k = 0; k < sizes_.columns; ++k) biases[k] = c.as<int32_t>()[row * length + (length == 1 ? 0 : k)];
    }

    ProductInputs at_;
    bool isGemm_;
    float alpha_ = 1;
    bool transposeA_ = false;
    bool transposeB_ = false;
    IntegerWeights weights_;
    Sizes sizes_;
    std::vector<int64_t> rowOffsets_;
    std::vector<int64_t> pairOffsets_;
};

}  // namespace

void registerIntegerProductLayers(Registry& registry) {
    registry.add<IntegerConvLayer>({"ConvInteger", "x w x_zero_point? w_zero_point?", "y", kBytes, 10}, kIntegerInputs);
    registry.add<IntegerConvLayer>(
        {"QLinearConv", "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B?", "y", kBytes, 10},
        kLinearInputs);
    registry.add<IntegerConvLayer>({.name = "DynamicQuantizeConv",
                                    .inputs = "x w w_scale w_zero_point?",
                                    .types = kFloat32,
                                    .domain = kInternalDomain},
                                   ProductInputs{.a = {0}, .b = operandAt(1)});

    const auto addMatMul = [&](const OperatorInfo& info, const ProductInputs& at, bool isGemm = false) {
        registry.add<IntegerMatMulLayer>(info, at, isGemm);
    };
    addMatMul({"MatMulInteger", "A B a_zero_point? b_zero_point?", "Y", kBytes, 10}, kIntegerInputs);
    addMatMul({"QLinearMatMul", "a a_scale a_zero_point b b_scale b_zero_point y_scale y_zero_point", "y", kBytes, 10},
              kLinearInputs);
    addMatMul(microsoftOperator("QGemm", "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?"),
              {.a = operandAt(0), .b = operandAt(3), .y = {kNoInput, 7, 8}, .bias = 6}, true);
    addMatMul(microsoftOperator("MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias?"),
              {.a = {0, 2, 4}, .b = {1, 3, 5}, .realBias = 6});
    addMatMul(microsoftOperator("DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?", kFloat32),
              {.a = {0}, .b = operandAt(1), .realBias = 4});
}

}  // namespace gyre::engine
