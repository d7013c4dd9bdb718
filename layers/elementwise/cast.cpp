// Changes of element type.

#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/registry.hpp"
#include "core/work/elements.hpp"
#include "kernels/copy.hpp"
#include "layers/common/compact_input.hpp"
#include "layers/elementwise/operators.hpp"

#include <cstring>

namespace gyre::engine {
namespace {

/// The output of type `to` keeps the input's layout, and is a view where nothing changes.
MemoryShapes retyped(const TensorSpec& input, DataType to) {
    if (input.type == to) return {.outputs = {input}, .access = {Access::Strided}, .viewOffsets = {0}};
    const CompactInput compact(input);
    return {.outputs = {{to, input.shape, compact.spec.strides}}, .access = {compact.access}};
}

/// Cast, to the type in its attribute, or CastLike, to that of its second input.
class CastLayer final : public Layer {
public:
    explicit CastLayer(NodeReader& node) {
        if (!node.hasInput(1)) to_ = dataTypeFromOnnx(node.required<int64_t>("to"));
        // These two concern only the 8-bit floats.
        if (node.opset() >= 19) node.flag("saturate");
        if (node.opset() >= 24) node.choice<int>("round_mode", {"up", "down", "nearest"});
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        MemoryShapes shapes = retyped(in[0], in.has(1) ? in[1].type : to_);
        if (in.has(1)) shapes.access.push_back(Access::None);
        static constexpr size_t kPrecisions[] = {MemoryShapes::kOwnPrecision};
        shapes.precisionSources = kPrecisions;
        return shapes;
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        kernels::convert(in[0].data, in[0].type, out[0].data, out[0].type, in[0].total(), pool);
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        return device.makeNode(work::Copy::whole(in[0], out[0]), in, out);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        AxisMap axes = keptAxes(countedLabels(in[0].rank()), out);
        axes.unreadInputs = 1U << 1;
        axes.arithmetic = Arithmetic::Convert;
        return axes;
    }

private:
    DataType to_ = DataType::Undefined;
};

/// The same bits as another type of the same width. A byte other than 0 becomes the bool 1.
class BitCastLayer final : public Layer {
public:
    explicit BitCastLayer(NodeReader& node) : to_(dataTypeFromOnnx(node.required<int64_t>("to"))) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        if (sizeOf(in[0].type) != sizeOf(to_)) failModel("input is {}, expected a type as wide as {}", in[0].type, to_);
        return retyped(in[0], to_);
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        if (to_ == DataType::Bool) return convertElements(in[0].data, in[0].type, out[0].data, to_, in[0].total());
        std::memcpy(out[0].data, in[0].data, in[0].byteSize());
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override { return elementwiseAxes(in, out); }

private:
    DataType to_;
};

/// Gives float32 X unchanged, as the unrounded value of a tensor that is float16 if `like` is.
class UnroundedLayer final : public LayerWithoutForward {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        static constexpr size_t kPrecisions[] = {1};
        return {.outputs = {in[0]},
                .access = {Access::Strided, Access::None},
                .viewOffsets = {0},
                .precisionSources = kPrecisions};
    }
};

}  // namespace

void registerCastOperators(Registry& registry) {
    const auto info = [](std::string_view name, std::string_view inputs, int since, size_t unroundedInputs) {
        return OperatorInfo{.name = name,
                            .inputs = inputs,
                            .types = kAllTypes,
                            .since = since,
                            .takesFloat16 = true,
                            .unroundedInputs = unroundedInputs};
    };
    registry.add<CastLayer>(info("Cast", "input", 6, 1));
    registry.add<CastLayer>(info("CastLike", "input target_type", 15, 1));
    registry.add<BitCastLayer>(info("BitCast", "input", 26, 0));
    registry.add<UnroundedLayer>(
        {.name = "Unrounded", .inputs = "X like", .types = typeSet(DataType::Float32), .domain = kInternalDomain});
}

}  // namespace gyre::engine
