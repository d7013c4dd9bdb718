#include "layers/elementwise/narrow_types.hpp"

#include "core/axes.hpp"
#include "core/narrow_types.hpp"
#include "core/registry.hpp"
#include "layers/common/compact_input.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace gyre::engine {
namespace {

/// Rough costs of an element, for sharing the work among threads.
constexpr double kNanosecondsOfBFloat16 = 0.3;
constexpr double kNanosecondsOfOthers = 10;

float roundToBFloat16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const bool isNan = (bits & 0x7FFF'FFFF) > 0x7F80'0000;
    return std::bit_cast<float>((isNan ? bits | 0x40'0000 : bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF'0000);
}

/// Works in blocks of a fixed size, which the compiler vectorises. The target may be the source.
void roundToBFloat16(const float* source, float* target, int64_t count) {
    constexpr int64_t kBlock = 16;
    int64_t first = 0;
    for (; first + kBlock <= count; first += kBlock) {
        std::array<float, kBlock> block;
        for (int64_t k = 0; k < kBlock; ++k) block[k] = roundToBFloat16(source[first + k]);
        std::ranges::copy(block, target + first);
    }
    for (; first < count; ++first) target[first] = roundToBFloat16(source[first]);
}

/// Cast to a narrow type. The output has the wider type that holds it.
class NarrowCastLayer final : public Layer {
public:
    explicit NarrowCastLayer(NodeReader& node)
        : type_(findNarrowType(node.required<int64_t>("to"))),
          rounding_{node.flag("saturate", true),
                    node.choice<NarrowRounding::Direction>("round_mode", {"up", "down", "nearest"})} {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        static constexpr size_t kPrecisions[] = {MemoryShapes::kOwnPrecision};
        const CompactInput input(in[0]);
        return {.outputs = {{type_->heldAs(), in[0].shape, input.spec.strides}},
                .access = {input.access},
                .inPlaceInputs = 1,
                .precisionSources = kPrecisions};
    }

    void forward(const ForwardArgs& args) override {
        const TensorView& x = args.in[0];
        const TensorView& y = args.out[0];
        if (x.type == DataType::Float32 && type_->number == kBFloat16Number) {
            return args.pool.parallelFor(x.total(), kNanosecondsOfBFloat16, [&](int64_t first, int64_t last, int) {
                roundToBFloat16(x.as<float>() + first, y.as<float>() + first, last - first);
            });
        }
        args.pool.parallelFor(x.total(), kNanosecondsOfOthers, [&](int64_t first, int64_t last, int) {
            constexpr int64_t kBlock = 128;
            std::array<double, kBlock> values;
            for (; first < last; first += kBlock) {
                const int64_t count = std::min(kBlock, last - first);
                convertElements(x.as<std::byte>() + first * sizeOf(x.type), x.type, values.data(), DataType::Float64,
                                count);
                for (int64_t k = 0; k < count; ++k) values[k] = roundTo(*type_, values[k], rounding_);
                convertElements(values.data(), DataType::Float64, y.as<std::byte>() + first * sizeOf(y.type), y.type,
                                count);
            }
        });
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override { return elementwiseAxes(in, out); }

private:
    const NarrowType* type_;
    NarrowRounding rounding_;
};

/// The arithmetic of quantisation to a narrow float, without its rounding: x / scale + zero_point, or for the way back
/// (x - zero_point) * scale. A scale serves all of x, a position along an axis, or a block along that axis.
class RescaleLayer final : public Layer {
public:
    RescaleLayer(NodeReader& node, bool quantizes)
        : axis_(node.integer("axis", 1)), blockSize_(node.integer("block_size", 0)), quantizes_(quantizes) {
        if (blockSize_ < 0) failModel("block_size is {}, expected 0 or more", blockSize_);
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectSameType(Scale, X);
        in.expectSameType(ZeroPoint, X);
        if (in.has(ZeroPoint) && (in[ZeroPoint].total() != 1 || in[Scale].total() != 1)) {
            in.expect(ZeroPoint, in[Scale].shape, "the shape of the scale");
        }
        if (in[Scale].total() != 1) {
            const size_t axis = resolveAxis(axis_, in[X].rank());
            Shape blocks = in[X].shape;
            blocks[axis] = ceilDiv(blocks[axis], std::clamp<int64_t>(blockSize_, 1, blocks[axis] + 1));
            in.expect(Scale, blockSize_ == 0 ? Shape{blocks[axis]} : blocks,
                      blockSize_ == 0 ? "one for each position along the axis" : "one for each block");
        }
        static constexpr size_t kPrecisions[] = {Scale};
        return {.outputs = {{in[X].type, in[X].shape}}, .precisionSources = kPrecisions};
    }

    void forward(const ForwardArgs& args) override {
        const Inputs& in = args.in;
        const Shape& shape = in[X].shape;
        if (in[Scale].total() == 1) return rescale(args, 0, shape.total(), 0, 0);
        const size_t axis = resolveAxis(axis_, shape.size());
        const int64_t size = shape[axis];
        const int64_t inner = totalOf(shape, axis + 1, shape.size());
        for (int64_t run = 0; run < shape.total() / inner; ++run) {
            if (blockSize_ == 0) {
                rescale(args, run * inner, inner, run % size, 0);
            } else {
                rescale(args, run * inner, inner,
                        (run / size * in[Scale].shape[axis] + run % size / blockSize_) * inner, 1);
            }
        }
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const size_t rank = in[X].rank();
        if (in[Scale].total() == 1) return keptAxes(countedLabels(rank), out);
        return blockSize_ == 0 ? keptAxes(mixedAt(rank, resolveAxis(axis_, rank)), out) : AxisMap();
    }

private:
    enum Input { X, Scale, ZeroPoint };

    /// Element `first + k` takes the scale and the zero point at `parameter + k * step`.
    void rescale(const ForwardArgs& args, int64_t first, int64_t count, int64_t parameter, int64_t step) const {
        const float* x = args.in[X].as<float>() + first;
        const float* scales = args.in[Scale].as<float>();
        const float* zeros = args.in[ZeroPoint].as<float>();
        float* y = args.out[0].as<float>() + first;
        for (int64_t k = 0; k < count; ++k, parameter += step) {
            const float zero = zeros != nullptr ? zeros[parameter] : 0;
            y[k] = quantizes_ ? x[k] / scales[parameter] + zero : (x[k] - zero) * scales[parameter];
        }
    }

    int64_t axis_;
    int64_t blockSize_;
    bool quantizes_;
};

}  // namespace

void registerNarrowTypeOperators(Registry& registry) {
    registry.add<NarrowCastLayer>({.name = "Cast", .inputs = "input", .types = kAllTypes, .domain = kInternalDomain});
    for (const bool quantizes : {false, true}) {
        registry.add<RescaleLayer>({.name = quantizes ? "QuantizeFloat" : "DequantizeFloat",
                                    .inputs = "x scale zero_point?",
                                    .types = typeSet(DataType::Float16, DataType::Float32),
                                    .domain = kInternalDomain},
                                   quantizes);
    }
}

}  // namespace gyre::engine
