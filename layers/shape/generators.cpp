// Operators whose outputs follow from shapes and a few numbers. Most run only once, while planning.

#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/work/elements.hpp"
#include "kernels/copy.hpp"
#include "layers/shape/groups.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace gyre::engine {
namespace {

class ShapeLayer final : public Layer {
public:
    explicit ShapeLayer(NodeReader& node) {
        if (node.opset() < 15) return;
        start_ = node.integer("start", start_);
        end_ = node.integer("end", end_);
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        return {.outputs = {{DataType::Int64, {std::ssize(sizesOf(in[0].shape))}}}, .access = {Access::None}};
    }

    void forward(const ForwardArgs& args) override {
        const Shape sizes = sizesOf(args.in[0].shape);
        std::copy(sizes.begin(), sizes.end(), args.out[0].as<int64_t>());
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& /*out*/) const override {
        return {.kind = Measuring{clamped(start_, in[0].shape)}};
    }

private:
    Shape sizesOf(const Shape& shape) const {
        const size_t first = clamped(start_, shape);
        return axesOf(shape, first, std::max(first, clamped(end_, shape)));
    }

    static size_t clamped(int64_t axis, const Shape& shape) {
        const int64_t rank = std::ssize(shape);
        return static_cast<size_t>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
    }

    int64_t start_ = 0;
    int64_t end_ = Shape::kMaxRank;
};

class SizeLayer final : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& /*in*/) const override {
        return {.outputs = {{DataType::Int64, {}}}, .access = {Access::None}};
    }

    void forward(const ForwardArgs& args) override { *args.out[0].as<int64_t>() = args.in[0].total(); }

    AxisMap describeAxes(const Inputs& /*in*/, const Outputs& /*out*/) const override {
        return {.kind = Measuring{.isProduct = true}};
    }
};

/// Optional types are not supported, so the input is a tensor or left out.
class OptionalHasElementLayer final : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        return {.outputs = {{DataType::Bool, {}}}, .access = std::vector(in.size(), Access::None)};
    }

    void forward(const ForwardArgs& args) override { *args.out[0].as<bool>() = args.in.has(0); }
};

class ConstantOfShapeLayer final : public Layer {
public:
    explicit ConstantOfShapeLayer(NodeReader& node) {
        if (const std::optional<Tensor> value = node.find<Tensor>("value")) {
            if (value->total() != 1) failModel("the attribute value is {}, expected one element", value->shape());
            type_ = value->type();
            std::memcpy(&valueBits_, value->data(), value->byteSize());
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRank(0, 1);
        return {.outputs = {{type_, in.ints(0)}}, .access = {Access::None}};
    }

    void finalize(const Inputs& /*in*/, const Outputs& out) override {
        fill_ = {sizeOf(type_), {out[0].total()}, {0}, {1}};
    }

    void forward(const ForwardArgs& args) override { fill_.run(&valueBits_, args.out[0].data, args.pool); }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        const work::Operand value{.constant = Tensor::wrap(type_, Shape(), &valueBits_)};
        const work::Copy::Part fill{value, {out[0].total()}, {0}, {1}};
        return device.makeNode(work::Copy{{fill}}, in, out);
    }

    AxisMap describeAxes(const Inputs& /*in*/, const Outputs& out) const override {
        return {.outputs = {countedLabels(out[0].rank())}, .sizes = {0, countedLabels(out[0].rank())}};
    }

private:
    DataType type_ = DataType::Float32;
    uint64_t valueBits_ = 0;
    kernels::StridedCopy fill_;
};

/// start + k * delta, worked out in int64 or float64 whatever the type, and so at least as exactly as stash_type asks.
class RangeLayer final : public Layer {
public:
    explicit RangeLayer(NodeReader& node) {
        if (node.opset() >= 27 && !contains(kFloats, dataTypeFromOnnx(node.integer("stash_type", 1)))) {
            failModel("the attribute stash_type must name a floating-point type");
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectSameType(Limit, Start);
        in.expectSameType(Delta, Start);
        if (in.number(Delta) == 0) failInput("delta is 0");
        const double count = contains(kFloats, in[Start].type) ? countReals(in) : countIntegers(in);
        if (!(count < 0x1p62)) {
            failInput("the range from {} to {} in steps of {} has no usable length", in.number(Start), in.number(Limit),
                      in.number(Delta));
        }
        return {.outputs = {{in[Start].type, {static_cast<int64_t>(std::max(count, 0.0))}}},
                .access = {Access::None, Access::None, Access::None}};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        reals_ = {in.number(Start), in.number(Delta)};
        if (!contains(kFloats, in[Start].type)) {
            integers_ = {static_cast<uint64_t>(in.integer(Start)), static_cast<uint64_t>(in.integer(Delta))};
        }
    }

    void forward(const ForwardArgs& args) override {
        return contains(kFloats, args.out[0].type) ? reals_.write(args.out[0]) : integers_.write(args.out[0]);
    }

    AxisMap describeAxes(const Inputs& /*in*/, const Outputs& /*out*/) const override { return {.kind = Counting()}; }

private:
    enum Input { Start, Limit, Delta };

    template <typename T>
    struct Progression {
        void write(const TensorView& output) const {
            constexpr int64_t kBatch = 256;
            std::array<T, kBatch> values;
            for (int64_t first = 0; first < output.total(); first += kBatch) {
                const int64_t count = std::min(kBatch, output.total() - first);
                for (int64_t k = 0; k < count; ++k) values[k] = start + static_cast<T>(first + k) * delta;
                convertElements(values.data(), kDataTypeOf<T>, addressOf(output, first), output.type, count);
            }
        }

        T start = 0;
        T delta = 0;
    };

    static double countReals(const Inputs& in) {
        return std::ceil((in.number(Limit) - in.number(Start)) / in.number(Delta));
    }

    static double countIntegers(const Inputs& in) {
        const int64_t start = in.integer(Start), limit = in.integer(Limit), delta = in.integer(Delta);
        if (delta > 0 ? limit <= start : limit >= start) return 0;
        const auto distance = [](int64_t a, int64_t b) {
            return static_cast<uint64_t>(std::max(a, b)) - static_cast<uint64_t>(std::min(a, b));
        };
        const uint64_t count = (distance(start, limit) - 1) / distance(delta, 0) + 1;
        return static_cast<double>(count);
    }

    Progression<double> reals_;
    /// Unsigned, so that k * delta may wrap on the way to a result that fits.
    Progression<uint64_t> integers_;
};

class EyeLikeLayer final : public Layer {
public:
    explicit EyeLikeLayer(NodeReader& node) : diagonal_(node.integer("k", 0)) {
        if (const std::optional<int64_t> type = node.find<int64_t>("dtype")) type_ = dataTypeFromOnnx(*type);
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRank(0, 2);
        return {.outputs = {{type_.value_or(in[0].type), in[0].shape}}, .access = {Access::None}};
    }

    void forward(const ForwardArgs& args) override {
        const TensorView& output = args.out[0];
        const int64_t rows = output.shape[0], columns = output.shape[1];
        const int64_t diagonal = std::clamp(diagonal_, -rows, columns);
        const float one = 1;
        std::memset(output.data, 0, output.byteSize());
        for (int64_t row = std::max<int64_t>(-diagonal, 0); row < std::min(rows, columns - diagonal); ++row) {
            convertElements(&one, DataType::Float32, addressOf(output, row * columns + row + diagonal), output.type, 1);
        }
    }

private:
    int64_t diagonal_;
    std::optional<DataType> type_;
};

}  // namespace

void registerGeneratorLayers(Registry& registry) {
    registry.add<ShapeLayer>(movingElements({"Shape", "data", "shape"}));
    registry.add<SizeLayer>(movingElements({"Size", "data", "size"}));
    registry.add<OptionalHasElementLayer>(
        movingElements({.name = "OptionalHasElement", .inputs = "input?", .since = 18}));
    registry.add<ConstantOfShapeLayer>(
        {.name = "ConstantOfShape", .inputs = "input", .types = kIndices, .since = 9, .takesFloat16 = true});
    registry.add<RangeLayer>(
        movingElements({.name = "Range", .inputs = "start limit delta", .since = 11}, kFloats | kSigned));
    registry.add<EyeLikeLayer>(seeingTrueTypes({.name = "EyeLike", .inputs = "input", .since = 9}));
}

}  // namespace gyre::engine
