// Matrix products of 8-bit numbers.

#include "core/axes.hpp"
#include "kernels/integer/gemm.hpp"
#include "layers/quantized/byte_weights.hpp"
#include "layers/quantized/groups.hpp"
#include "layers/quantized/product_inputs.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// The attributes that an operator has. With Gemm's it takes only matrices. `separate_axes`, for batches of streams,
/// lists the axes of A along which each position is quantised by a range of its own.
enum class Has { Nothing, TransposeB, GemmAttributes, SeparateAxes };

class IntegerMatMulLayer final : public Layer {
public:
    IntegerMatMulLayer(NodeReader& node, const ProductInputs& at, Has has)
        : at_(at.givenBy(node)), isGemm_(has == Has::GemmAttributes), weights_(at_.b), epilogue_(at_) {
        if (has == Has::SeparateAxes) separateAxes_ = node.ints("separate_axes");
        if (has == Has::TransposeB || isGemm_) transposeB_ = node.flag("transB");
        if (!isGemm_) return;
        alpha_ = node.number("alpha", 1);
        transposeA_ = node.flag("transA");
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
        const TensorSpec& a = in[at_.a.values];
        const size_t columnBytes = static_cast<size_t>(sizes.columns) * sizeof(float);
        MemoryShapes memory{
            .outputs = {{at_.resultType(in), shape}},
            .internals = {isStaged(a) ? static_cast<size_t>(a.total()) : 0, columnBytes, columnBytes,
                          separateAxes_.empty()
                              ? 0
                              : 4 * sizeof(float) * static_cast<size_t>(totalOf(a.shape, 0, a.rank() - 1))},
            .inPlaceInputs = ProductEpilogue::inPlaceInputs(in)};
        weights_.plan(in, layoutOf(sizes), memory);
        return memory;
    }

    bool absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                std::vector<size_t>& /*internals*/) override {
        return epilogue_.absorb(in, out, in[at_.b.values].rank() > 1 ? std::optional(out.rank() - 1) : std::nullopt,
                                follower);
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
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const int64_t rows = sizes_.rows, depth = sizes_.depth;
        const kernels::BytePanels panels = weights_.panels(in, internals[Weights]);
        const TensorView& values = in[at_.a.values];
        auto* bytes = isStaged(values) ? static_cast<uint8_t*>(internals[Staged]) : values.as<uint8_t>();
        const RowForm own = separateAxes_.empty() ? RowForm() : quantizeSeparately(values, bytes, internals[RowForms]);
        const Quantization staged = separateAxes_.empty() ? stage(values, bytes, pool) : Quantization();
        const std::span scales(static_cast<float*>(internals[Scales]), static_cast<size_t>(sizes_.columns));
        // Rows that differ in their scale, zero point or bias are products of their own.
        const bool biasHasRows = in[at_.bias].rank() == 2 && in[at_.bias].shape[0] > 1;
        const int64_t rowsAtOnce =
            sizes_.aScales.perItem != 0 || sizes_.aZeroPoints.perItem != 0 || biasHasRows ? 1 : rows;

        Shape position = filledShape(sizes_.batch.size(), 0);
        for (int64_t matrix = 0; matrix < sizes_.batch.total(); ++matrix, advance(position, sizes_.batch)) {
            const int64_t a = matrixAt(position, sizes_.aBatch), b = matrixAt(position, sizes_.bBatch);
            for (int64_t row = 0; row < rows; row += rowsAtOnce) {
                const float aScale = alpha_ * staged.scale * scaleAt(in[at_.a.scale], sizes_.aScales.at(a, row));
                const int32_t zeroPoint =
                    staged.zeroPoint + integerAt(in[at_.a.zeroPoint], sizes_.aZeroPoints.at(a, row));
                epilogue_.writeScales(in, aScale, sizes_.bScales.at(b, 0), sizes_.bScales.perItem, scales);
                kernels::IntegerEpilogue epilogue = epilogue_.bind(in, out[0], scales, matrix * rows + row);
                epilogue.bias = biasOf(in[at_.bias], biasHasRows ? row : 0, static_cast<int32_t*>(internals[Biases]));
                epilogue.rowScales = own.scales;
                epilogue.rowZeroPoints = own.zeroPoints;
                kernels::gemm({bytes + (a * rows + row) * depth, depth}, rowsAtOnce, zeroPoint, panels.advanced(b),
                              epilogue, pool);
            }
        }
    }

    std::string kernelName() const override { return weights_.kernelName(); }

    int64_t flops(const Inputs& /*in*/, const Outputs& out) const override {
        return clampedCount(2.0 * static_cast<double>(out[0].total()) * static_cast<double>(sizes_.depth));
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        if (transposeA_) return {};
        const size_t rank = out[0].rank();
        const auto [left, right] = matMulLabels(in[at_.a.values].rank(), in[at_.b.values].rank(), rank);
        AxisMap axes{.inputs = std::vector<Labels>(in.size()), .outputs = {countedLabels(rank)}};
        axes.inputs[at_.a.values] = left;
        if (!transposeB_) axes.inputs[at_.b.values] = right;
        if (in.has(at_.bias)) axes.inputs[at_.bias] = broadcastLabels(in[at_.bias].rank(), rank);
        if (at_.isDynamic(in) && separateAxes_.empty()) axes.kind = RangeFitting();
        for (size_t axis = 0; !separateAxes_.empty() && axis < left.size(); ++axis) {
            if (!isSeparate(axis)) axes.inputs[at_.a.values][axis] = kMixed;
        }
        const bool isPerTensor = in[at_.a.scale].total() == 1 && in[at_.a.zeroPoint].total() == 1;
        return isPerTensor ? axes : AxisMap();
    }

private:
    enum Internal { Staged, Scales, Biases, RowForms, Weights };

    struct RowForm {
        float* scales = nullptr;
        int32_t* zeroPoints = nullptr;
    };

    struct Sizes {
        Shape batch, aBatch, bBatch;
        int64_t rows = 1, depth = 0, columns = 1;
        ParameterSteps aScales, aZeroPoints, bScales, bZeroPoints;
    };

    Sizes sizesOf(const Inputs& in) const {
        for (const size_t index : {at_.a.values, at_.b.values}) {
            isGemm_ ? in.expectRank(index, 2) : in.expectRankAtLeast(index, 1);
        }
        if (!separateAxes_.empty()) in.expectRank(at_.b.values, 2);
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

    ByteWeights::Layout layoutOf(const Sizes& sizes) const {
        return {{.columns = sizes.columns,
                 .columnStride = transposeB_ ? sizes.depth : 1,
                 .channels = sizes.depth,
                 .channelStride = transposeB_ ? 1 : sizes.columns},
                sizes.bBatch.total(),
                sizes.bZeroPoints};
    }

    /// Which of an operand's matrices a position in the broadcast batch takes.
    static int64_t matrixAt(const Shape& position, const Shape& batch) {
        int64_t index = 0;
        for (size_t axis = 0; axis < batch.size(); ++axis) {
            index = index * batch[axis] + position[position.size() - batch.size() + axis] % batch[axis];
        }
        return index;
    }

    bool isStaged(const TensorSpec& a) const { return a.type != DataType::UInt8 || transposeA_; }

    /// Writes A as rows of uint8 unless it is that already. Returns the scale and the zero point that this adds.
    Quantization stage(const TensorView& a, uint8_t* bytes, ThreadPool& pool) const {
        if (a.type == DataType::Float32) return kernels::quantizeDynamically(a.as<float>(), bytes, a.total(), pool);
        const int64_t rows = sizes_.rows, depth = sizes_.depth;
        for (int64_t k = 0; transposeA_ && k < rows * depth; ++k)
            bytes[k] = a.as<uint8_t>()[k % depth * rows + k / depth];
        if (a.type == DataType::UInt8) return {};
        kernels::flipSigns(transposeA_ ? bytes : a.as<uint8_t>(), bytes, a.total());
        return {.zeroPoint = 128};
    }

    bool isSeparate(size_t axis) const { return std::ranges::count(separateAxes_, static_cast<int64_t>(axis)) > 0; }

    /// Quantises the rows of A that agree along the separate axes by one range.
    RowForm quantizeSeparately(const TensorView& a, uint8_t* bytes, void* scratch) const {
        const int64_t rows = sizes_.rows, depth = sizes_.depth;
        const Shape shape = axesOf(a.shape, 0, a.rank() - 1);
        // The bounds of a range lie at the first of its rows.
        Strides steps = denseStrides(shape);
        for (size_t axis = 0; axis < shape.size(); ++axis) steps[axis] *= isSeparate(axis) ? 2 : 0;
        auto* bounds = static_cast<float*>(scratch);
        const RowForm forms{bounds + 2 * rows, static_cast<int32_t*>(scratch) + 3 * rows};
        std::fill_n(bounds, 2 * rows, 0.0F);
        Shape position = filledShape(shape.size(), 0);
        for (int64_t row = 0; row < rows; ++row, advance(position, shape)) {
            float* range = bounds + offsetOf(position, steps);
            kernels::widenRange(a.as<float>() + row * depth, depth, range[0], range[1]);
        }
        for (int64_t row = 0; row < rows; ++row, advance(position, shape)) {
            const Quantization form = kernels::fitUInt8(bounds + offsetOf(position, steps), 2);
            kernels::quantize(a.as<float>() + row * depth, form, bytes + row * depth, depth);
            forms.scales[row] = form.scale;
            forms.zeroPoints[row] = form.zeroPoint;
        }
        return forms;
    }

    /// That row of C, with an element for each column. Null without a C.
    const int32_t* biasOf(const TensorView& c, int64_t row, int32_t* scratch) const {
        if (!c.present()) return nullptr;
        if (c.rank() > 0 && c.shape[c.rank() - 1] == sizes_.columns) return c.as<int32_t>() + row * sizes_.columns;
        std::fill_n(scratch, sizes_.columns, c.as<int32_t>()[row]);
        return scratch;
    }

    ProductInputs at_;
    bool isGemm_;
    float alpha_ = 1;
    bool transposeA_ = false;
    bool transposeB_ = false;
    std::vector<int64_t> separateAxes_;
    ByteWeights weights_;
    ProductEpilogue epilogue_;
    Sizes sizes_;
};

}  // namespace

void registerIntegerProductLayers(Registry& registry) {
    const auto addMatMul = [&](const OperatorInfo& info, const ProductInputs& at, Has has = Has::Nothing) {
        registry.add<IntegerMatMulLayer>(info, at, has);
    };
    addMatMul(
        {.name = "QuantizedMatMul", .inputs = kQuantizedProductSignature, .types = kBytes, .domain = kInternalDomain},
        kLinearInputs, Has::TransposeB);
    addMatMul({"MatMulInteger", "A B a_zero_point? b_zero_point?", "Y", kBytes, 10}, kIntegerInputs);
    addMatMul({"QLinearMatMul", "a a_scale a_zero_point b b_scale b_zero_point y_scale y_zero_point", "y", kBytes, 10},
              kLinearInputs);
    addMatMul(microsoftOperator("QGemm", "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?"),
              {.a = operandAt(0), .b = operandAt(3), .y = {kNoInput, 7, 8}, .bias = 6}, Has::GemmAttributes);
    addMatMul(microsoftOperator("MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias?"),
              {.a = {0, 2, 4}, .b = {1, 3, 5}, .realBias = 6});
    OperatorInfo dynamic = microsoftOperator("DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?", kFloat32);
    constexpr ProductInputs kDynamicInputs{.a = {0}, .b = operandAt(1), .realBias = 4};
    addMatMul(dynamic, kDynamicInputs);
    dynamic.domain = kInternalDomain;
    addMatMul(dynamic, kDynamicInputs, Has::SeparateAxes);
}

}  // namespace gyre::engine
