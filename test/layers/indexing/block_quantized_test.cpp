#include "reference/rounding.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

namespace gyre::test {
namespace {

constexpr const char* kOperator = "com.microsoft::GatherBlockQuantized";

Tensor randomBytes(const Shape& shape) { return randomTensor(shape, DataType::UInt8, 0, 255); }

TEST_CASE("GatherBlockQuantized is a Gather from the dequantised table", "[gather]") {
    constexpr int kBlock = 16;
    for (int trial = 0; trial < 40; ++trial) {
        const int bits = randomChoice({2, 4, 8});
        const int64_t gatherAxis = randomInt(-3, 2), quantizeAxis = randomInt(0, 2);
        const Shape shape{randomInt(1, 20), randomInt(1, 20), 4 * randomInt(1, 10)};
        Shape blocks = shape;
        blocks[quantizeAxis] = (shape[quantizeAxis] + kBlock - 1) / kBlock;
        const Tensor data = randomBytes({shape[0], shape[1], shape[2] * bits / 8});
        const Tensor scales = randomTensor(blocks);
        const Tensor zeroPoints =
            randomFlag() ? randomBytes({blocks[0], blocks[1], (blocks[2] * bits + 7) / 8}) : Tensor();

        Tensor table(DataType::Float32, shape);
        for (int64_t index = 0; index < table.total(); ++index) {
            Shape at{index / shape[2] / shape[1], index / shape[2] % shape[1], index % shape[2]};
            const int value = reference::bitsAt(data, bits, at[0], at[1] * shape[2] + at[2]);
            at[quantizeAxis] /= kBlock;
            const int zeroPoint =
                zeroPoints.empty()
                    ? 1 << (bits - 1)
                    : reference::bitsAt(zeroPoints, bits, at[0], at[1] * zeroPoints.shape()[2] * 8 / bits + at[2]);
            table.data<float>()[index] = static_cast<float>(value - zeroPoint) *
                                         scales.data<float>()[(at[0] * blocks[1] + at[1]) * blocks[2] + at[2]];
        }
        const auto size = static_cast<double>(shape[(gatherAxis + 3) % 3]);
        const Tensor indices = randomTensor(randomChoice<Shape>({{}, {0}, {5}, {2, 3}}),
                                            randomChoice({DataType::Int32, DataType::Int64}), -size, size - 1);
        CAPTURE(bits, gatherAxis, quantizeAxis, shape, indices);
        const Attributes attributes{
            {"bits", bits}, {"block_size", kBlock}, {"gather_axis", gatherAxis}, {"quantize_axis", quantizeAxis}};
        CHECK_THAT(runOperator(kOperator, {data, indices, scales, zeroPoints}, attributes),
                   IsEqualTo(runOperator("Gather", {table, indices}, {{"axis", gatherAxis}})));
    }
}

TEST_CASE("GatherBlockQuantized gives the type of its scales, and zeros for an index out of range", "[gather]") {
    const Tensor data(Shape{1, 1}, std::vector<uint8_t>{0x3B});
    const Tensor scales = floats({1, 1}, {0.5}).convertedTo(DataType::Float16);
    CHECK_THAT(runOperator(kOperator, {data, ints({1, 0, -2}), scales}),
               IsEqualTo(floats({3, 2}, {0, 0, 1.5, -2.5, 0, 0}).convertedTo(DataType::Float16)));
    CHECK_REFUSED(runOperator(kOperator, {data, ints({0}), randomTensor({1, 2})}), InputError, "scales is [1, 2]");
    CHECK_REFUSED(runOperator(kOperator, {data, ints({0}), scales, randomBytes({2, 1})}), InputError, "zero_points");
    CHECK_REFUSED(runOperator(kOperator, {data, ints({0}), scales}, {{"block_size", 0}}), ModelError,
                  "block_size is 0");
}

}  // namespace
}  // namespace gyre::test
