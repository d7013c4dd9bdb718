// com.microsoft's GatherBlockQuantized: a Gather from integers of 2, 4 or 8 bits, which have a scale and a zero point
// for each block along one axis. Integers and zero points are packed into bytes along the last axis.

#include "core/axes.hpp"
#include "kernels/strips/packing.hpp"
#include "layers/indexing/groups.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

class GatherBlockQuantizedLayer final : public Layer {
public:
    explicit GatherBlockQuantizedLayer(NodeReader& node)
        : gatherAxis_(node.integer("gather_axis", 0)),
          quantizeAxis_(node.integer("quantize_axis", 1)),
          blockSize_(node.integer("block_size", 128)),
          bits_(node.integer("bits", 4)) {
        constexpr int64_t kLargestBlock = int64_t{1} << 48;
        if (bits_ != 2 && bits_ != 4 && bits_ != 8) failUnsupported("bits is {}, expected 2, 4 or 8", bits_);
        if (blockSize_ < 1 || blockSize_ > kLargestBlock) {
            failModel("block_size is {}, expected 1 to {}", blockSize_, kLargestBlock);
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectRankAtLeast(Data, 1);
        in.expectType(Indices, kIndices);
        in.expectType(Scales, typeSet(DataType::Float32));
        in.expectSameType(ZeroPoints, Data);
        const Table table = tableOf(in);
        const size_t last = table.shape.size() - 1;
        Shape blocks = table.shape;
        blocks[table.quantizeAxis] = ceilDiv(blocks[table.quantizeAxis], blockSize_);
        in.expect(Scales, blocks, "the shape of the unpacked data, in blocks along quantize_axis");
        blocks[last] = ceilDiv(blocks[last] * bits_, 8);
        if (in.has(ZeroPoints)) in.expect(ZeroPoints, blocks, "the shape of scales, packed along the last axis");
        const Shape outer = joined(axesOf(table.shape, 0, table.gatherAxis), in[Indices].shape);
        return {.outputs = {{DataType::Float32, joined(outer, axesOf(table.shape, table.gatherAxis + 1, last + 1))}}};
    }

    void forward(const ForwardArgs& args) override {
        constexpr double kNanosecondsPerElement = 0.7;
        const Inputs& in = args.in;
        const Table table = tableOf(in);
        const int64_t size = table.shape[table.gatherAxis];
        const int64_t length = totalOf(table.shape, table.gatherAxis + 1, table.shape.size());
        const int64_t indices = in[Indices].total();
        const auto gather = [&](int64_t first, int64_t last, int /*worker*/) {
            for (int64_t slice = first; slice < last; ++slice) {
                float* const target = args.out[0].as<float>() + slice * length;
                const int64_t index = indexAt(in[Indices], slice % indices);
                // Unlike Gather, the operator is defined to give zeros for an index that is out of range.
                if (index < -size || index >= size) {
                    std::fill_n(target, length, 0.0F);
                    continue;
                }
                dequantize(in, table, (slice / indices * size + (index < 0 ? index + size : index)) * length, length,
                           target);
            }
        };
        args.pool.parallelFor(args.out[0].total() / length, static_cast<double>(length) * kNanosecondsPerElement,
                              gather);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        return {.inputs = {{}, countedLabels(in[Indices].rank(), static_cast<int64_t>(tableOf(in).gatherAxis))},
                .outputs = {countedLabels(out[0].rank())}};
    }

private:
    enum Input { Data, Indices, Scales, ZeroPoints };

    /// The data as if it were unpacked.
    struct Table {
        Shape shape;
        size_t gatherAxis;
        size_t quantizeAxis;
    };

    Table tableOf(const Inputs& in) const {
        const size_t rank = in[Data].rank();
        Table table{in[Data].shape, resolveAxis(gatherAxis_, rank, "gather_axis"),
                    resolveAxis(quantizeAxis_, rank, "quantize_axis")};
        table.shape[rank - 1] *= 8 / bits_;
        return table;
    }

    /// Writes `count` consecutive elements of the table, in runs that share a scale.
    void dequantize(const Inputs& in, const Table& table, int64_t first, int64_t count, float* target) const {
        const int64_t size = table.shape[table.quantizeAxis];
        const int64_t inner = totalOf(table.shape, table.quantizeAxis + 1, table.shape.size());
        const int64_t scalesInLine = in[Scales].shape[table.shape.size() - 1];
        const auto* const data = in[Data].as<const uint8_t>();
        for (int64_t element = first, run = 0; element < first + count; element += run) {
            const int64_t along = element / inner % size;
            const int64_t block =
                (element / inner / size * ceilDiv(size, blockSize_) + along / blockSize_) * inner + element % inner;
            run = inner > 1 ? 1 : std::min({blockSize_ - along % blockSize_, size - along, first + count - element});

            const float scale = in[Scales].as<const float>()[block];
            int zeroPoint = 1 << (bits_ - 1);
            if (in.has(ZeroPoints)) {
                const int64_t line = block / scalesInLine * ceilDiv(scalesInLine * bits_, 8);
                zeroPoint = kernels::bitsAt(in[ZeroPoints].as<const uint8_t>() + line, bits_, block % scalesInLine);
            }
            for (int64_t k = element; k < element + run; ++k) {
                *target++ = static_cast<float>(kernels::bitsAt(data, bits_, k) - zeroPoint) * scale;
            }
        }
    }

    int64_t gatherAxis_;
    int64_t quantizeAxis_;
    int64_t blockSize_;
    int64_t bits_;
};

}  // namespace

void registerGatherBlockQuantized(Registry& registry) {
    registry.add<GatherBlockQuantizedLayer>({.name = "GatherBlockQuantized",
                                             .inputs = "data indices scales zero_points?",
                                             .outputs = "output",
                                             .types = typeSet(DataType::UInt8),
                                             .domain = kMicrosoftDomain});
}

}  // namespace gyre::engine
