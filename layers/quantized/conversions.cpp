// Between real numbers and quantised ones.

#include "core/axes.hpp"
#include "layers/common/compact_input.hpp"
#include "layers/quantized/byte_follower.hpp"
#include "layers/quantized/groups.hpp"
#include "layers/quantized/operands.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::engine {
namespace {

constexpr TypeSet kQuantizedTypes = kBytes | typeSet(DataType::Int16, DataType::UInt16);
constexpr TypeSet kRealTypes = typeSet(DataType::Float16, DataType::Float32);
constexpr double kNanosecondsPerElement = 0.1;

/// An attribute that names a type, or is 0 for none.
std::optional<DataType> readType(NodeReader& node, std::string_view name, TypeSet allowed) {
    const int64_t number = node.integer(name, 0);
    if (number == 0) return std::nullopt;
    const DataType type = dataTypeFromOnnx(number);
    if (!contains(allowed, type)) failModel("the attribute {} is {}, expected {}", name, type, typeNames(allowed));
    return type;
}

/// An element of a tensor of any type, rounded to `precision`.
float elementAs(DataType precision, const TensorView& tensor, int64_t index) {
    float value = 0;
    convertElements(addressOf(tensor, index), tensor.type, &value, DataType::Float32, 1);
    return precision == DataType::Float16 ? static_cast<float>(Float16(value)) : value;
}

/// One scale and zero point serve the whole of x, each position along an axis, or each block along it.
class ConversionLayer : public ByteFollower {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const final {
        const DataType type = outputType(in);
        if (in.has(ZeroPoint) && (in[ZeroPoint].total() != 1 || in[Scale].total() != 1)) {
            in.expect(ZeroPoint, in[Scale].shape, "the shape of the scale");
        }
        if (in[Scale].total() == 1) {
            const CompactInput x(in[X]);
            return {.outputs = {{type, x.spec.shape, x.spec.strides}}, .access = {x.access}};
        }
        const size_t axis = resolveAxis(axis_, in[X].rank());
        Shape blocks = in[X].shape;
        blocks[axis] = ceilDiv(blocks[axis], std::clamp<int64_t>(blockSize_, 1, blocks[axis] + 1));
        in.expect(Scale, blockSize_ == 0 ? Shape{blocks[axis]} : blocks,
                  blockSize_ == 0 ? "one for each position along the axis" : "one for each block");
        return {.outputs = {{type, in[X].shape}}};
    }

    void forward(const ForwardArgs& args) final {
        const Shape& shape = args.in[X].shape;
        if (args.in[Scale].total() == 1) {
            return args.pool.parallelFor(shape.total(), kNanosecondsPerElement, [&](int64_t first, int64_t last, int) {
                convertRun(args, first, last - first, 0);
            });
        }
        const size_t axis = resolveAxis(axis_, shape.size());
        const int64_t size = shape[axis], inner = totalOf(shape, axis + 1, shape.size());
        for (int64_t run = 0; run < shape.total() / inner; ++run) {
            if (blockSize_ == 0) {
                convertRun(args, run * inner, inner, run % size);
                continue;
            }
            const int64_t block = run / size * args.in[Scale].shape[axis] + run % size / blockSize_;
            for (int64_t k = 0; k < inner; ++k) convertRun(args, run * inner + k, 1, block * inner + k);
        }
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const final {
        const size_t rank = in[X].rank();
        if (in[Scale].total() == 1) return keptAxes(countedLabels(rank), out);
        const size_t axis = resolveAxis(axis_, rank);
        AxisMap axes = keptAxes(blockSize_ == 0 ? countedLabels(rank) : mixedAt(rank, axis), out);
        axes.inputs.resize(in.size(), blockSize_ == 0 ? Labels{static_cast<int64_t>(axis)} : mixedAt(rank, axis));
        return axes;
    }

    Step byteStep(const Inputs& /*in*/, size_t /*link*/, const TensorSpec& /*output*/) const override { return {}; }

protected:
    enum Input { X, Scale, ZeroPoint };

    /// `opset` is the one of the default domain whose meaning the node has.
    ConversionLayer(NodeReader& node, int opset)
        : axis_(opset >= 13 ? node.integer("axis", 1) : 1),
          blockSize_(opset >= 21 ? node.integer("block_size", 0) : 0) {
        if (blockSize_ < 0) failModel("block_size is {}, expected 0 or more", blockSize_);
    }

private:
    /// Also checks the inputs' types.
    virtual DataType outputType(const Inputs& in) const = 0;
    /// Converts elements that share element `parameter` of the scale and the zero point.
    virtual void convertRun(const ForwardArgs& args, int64_t first, int64_t count, int64_t parameter) const = 0;

    int64_t axis_;
    int64_t blockSize_;
};

/// com.microsoft's two operators are those of opset 13, with 16-bit types as well.
int opsetOf(const NodeReader& node, bool isMicrosofts) { return isMicrosofts ? 13 : node.opset(); }

class QuantizeLayer final : public ConversionLayer {
public:
    QuantizeLayer(NodeReader& node, bool isMicrosofts) : ConversionLayer(node, opsetOf(node, isMicrosofts)) {
        // Only 8-bit floats can do otherwise than saturate.
        if (node.opset() >= 19) node.flag("saturate", true);
        if (node.opset() >= 21) type_ = readType(node, "output_dtype", kQuantizedTypes);
        if (node.opset() >= 23) precision_ = readType(node, "precision", kFloats);
    }

    Step byteStep(const Inputs& in, size_t link, const TensorSpec& output) const override {
        if (link != X || !contains(kBytes, output.type) || in[Scale].type != DataType::Float32 ||
            in[Scale].total() != 1 || precision_ == DataType::Float16) {
            return {};
        }
        const std::optional<Quantization> form = operandAt(X).knownForm(in, output.type);
        return form ? Step(*form) : Step();
    }

private:
    DataType outputType(const Inputs& in) const override {
        in.expectType(Scale, kRealTypes | typeSet(DataType::Int32));
        in.expectType(ZeroPoint, type_ ? typeSet(*type_) : kQuantizedTypes);
        return in.has(ZeroPoint) ? in[ZeroPoint].type : type_.value_or(DataType::UInt8);
    }

    void convertRun(const ForwardArgs& args, int64_t first, int64_t count, int64_t parameter) const override {
        const TensorView& x = args.in[X];
        const DataType precision = precision_.value_or(args.in[Scale].type);
        const float scale = elementAs(precision, args.in[Scale], parameter);
        Quantization form{args.out[0].type, scale, integerAt(args.in[ZeroPoint], parameter)};
        if (x.type == DataType::Float32 && precision != DataType::Float16) {
            return kernels::quantize(x.as<float>() + first, form, addressOf(args.out[0], first), count);
        }
        constexpr int64_t kBatch = 64;
        form.scale = 1;
        for (const int64_t last = first + count; first < last; first += kBatch) {
            std::array<float, kBatch> quotients{};
            const int64_t length = std::min(kBatch, last - first);
            for (int64_t k = 0; k < length; ++k) {
                const float quotient = elementAs(precision, x, first + k) / scale;
                quotients[k] = precision == DataType::Float16 ? static_cast<float>(Float16(quotient)) : quotient;
            }
            kernels::quantize(quotients.data(), form, addressOf(args.out[0], first), length);
        }
    }

    std::optional<DataType> type_;
    std::optional<DataType> precision_;
};

class DequantizeLayer final : public ConversionLayer {
public:
    DequantizeLayer(NodeReader& node, bool isMicrosofts) : ConversionLayer(node, opsetOf(node, isMicrosofts)) {
        if (node.opset() >= 23) type_ = readType(node, "output_dtype", kRealTypes);
    }

private:
    DataType outputType(const Inputs& in) const override {
        in.expectType(Scale, kRealTypes);
        in.expectSameType(ZeroPoint, X);
        return type_.value_or(in[Scale].type);
    }

    void convertRun(const ForwardArgs& args, int64_t first, int64_t count, int64_t parameter) const override {
        const TensorView& x = args.in[X];
        const TensorView& y = args.out[0];
        const Quantization form{x.type, elementAs(DataType::Float32, args.in[Scale], parameter),
                                integerAt(args.in[ZeroPoint], parameter)};
        if (x.type != DataType::Int32 && y.type == DataType::Float32) {
            return kernels::dequantize(addressOf(x, first), form, y.as<float>() + first, count);
        }
        for (int64_t k = first; k < first + count; ++k) {
            const float value = static_cast<float>(int64_t{integerAt(x, k)} - form.zeroPoint) * form.scale;
            convertElements(&value, DataType::Float32, addressOf(y, k), y.type, 1);
        }
    }

    std::optional<DataType> type_;
};

class DynamicQuantizeLayer final : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const CompactInput x(in[0]);
        return {.outputs = {{DataType::UInt8, x.spec.shape, x.spec.strides},
                            {DataType::Float32, {}},
                            {DataType::UInt8, {}}},
                .access = {x.access}};
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const Quantization form =
            kernels::quantizeDynamically(in[0].as<float>(), out[0].as<uint8_t>(), in[0].total(), pool);
        *out[1].as<float>() = form.scale;
        *out[2].as<uint8_t>() = static_cast<uint8_t>(form.zeroPoint);
    }
};

}  // namespace

void registerConversionLayers(Registry& registry) {
    for (const bool isMicrosofts : {false, true}) {
        const auto info = [&](std::string_view name, std::string_view inputs, TypeSet types) {
            return seeingTrueTypes({.name = name,
                                    .inputs = inputs,
                                    .outputs = "y",
                                    .since = isMicrosofts ? 1 : 10,
                                    .domain = isMicrosofts ? kMicrosoftDomain : ""},
                                   types | typeSet(DataType::Int32));
        };
        registry.add<QuantizeLayer>(info("QuantizeLinear", "x y_scale y_zero_point?", kRealTypes), isMicrosofts);
        registry.add<DequantizeLayer>(info("DequantizeLinear", "x x_scale x_zero_point?", kQuantizedTypes),
                                      isMicrosofts);
    }
    registry.add<DynamicQuantizeLayer>({"DynamicQuantizeLinear", "x", "y y_scale y_zero_point", kFloat32, 11});
}

}  // namespace gyre::engine
