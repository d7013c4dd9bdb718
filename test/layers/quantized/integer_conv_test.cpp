#include "reference/convolution.hpp"
#include "support/catch.hpp"
#include "support/dot_paths.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

namespace gyre::test {
namespace {

/// Subtracts one zero point from each of as many equal parts as there are zero points.
Tensor centered(const Tensor& bytes, const Tensor& zeroPoints) {
    std::vector<double> values = bytes.convertedTo(DataType::Float64).toVector<double>();
    const std::vector<double> zeros = zeroPoints.convertedTo(DataType::Float64).toVector<double>();
    for (size_t k = 0; k < values.size(); ++k) values[k] -= zeros[k / (values.size() / zeros.size())];
    return {bytes.shape(), values};
}

Tensor randomBytes(const Shape& shape, DataType type, int bits = 8) {
    const double levels = 1 << bits;
    return type == DataType::UInt8 ? randomTensor(shape, type, 0, levels - 1)
                                   : randomTensor(shape, type, -levels / 2, levels / 2 - 1);
}

struct Case {
    const char* name;
    Shape x;
    Shape w;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad = 0;
};

TEST_CASE("Integer convolutions are exact across bands, blocks and panels, on every path", "[quantized]") {
    const Case sizes = GENERATE(Case{"stem", {2, 3, 9, 37}, {17, 3, 7, 7}, 2, 1, 3},
                                Case{"planar and pointwise", {2, 3, 5, 45}, {5, 3, 1, 1}},
                                Case{"several bands", {1, 9, 31, 33}, {3, 9, 3, 3}, 1, 1, 1},
                                Case{"several blocks of depth", {1, 150, 3, 4}, {67, 150, 3, 3}, 1, 1, 1},
                                Case{"pointwise", {3, 6, 9, 10}, {70, 6, 1, 1}},
                                Case{"strided and pointwise", {1, 21, 9, 9}, {33, 21, 1, 1}, 2},
                                Case{"a long row", {1, 5, 1, 700}, {2, 5, 1, 3}, 1, 2},
                                Case{"groups of several panels", {1, 6, 11}, {132, 3, 3}, 1, 3, 4},
                                Case{"more padding than window", {1, 2, 2, 3, 2}, {3, 2, 2, 1, 2}, 2, 1, 3},
                                Case{"depthwise", {2, 70, 4, 5}, {70, 1, 3, 3}, 1, 1, 1},
                                Case{"depthwise in pieces", {1, 5, 4, 110}, {5, 1, 3, 3}, 2, 1, 1},
                                Case{"depthwise of two lines", {1, 19, 6, 7}, {19, 1, 5, 5}, 1, 2, 4},
                                Case{"depthwise in one axis", {2, 17, 60}, {17, 1, 7}, 1, 1, 9},
                                Case{"depthwise in three", {2, 3, 3, 4, 5}, {3, 1, 3, 2, 3}, 1, 1, 2});
    CAPTURE(sizes.name);
    const size_t axes = sizes.x.size() - 2;
    const reference::Convolution convolve{Ints(axes, sizes.stride), Ints(axes, sizes.dilation),
                                          Ints(2 * axes, sizes.pad), sizes.x[1] / sizes.w[1]};
    const Attributes attributes = {{"strides", convolve.strides},
                                   {"dilations", convolve.dilations},
                                   {"pads", convolve.pads},
                                   {"group", convolve.group}};
    // Weights of 7 bits take the path of pairs, and those of 8 with zero points need the sums of the windows.
    for (const int bits : {7, 8}) {
        const Tensor x = randomBytes(sizes.x, randomChoice({DataType::UInt8, DataType::Int8}));
        const Tensor w =
            randomBytes(sizes.w, bits == 7 ? DataType::Int8 : randomChoice({DataType::UInt8, DataType::Int8}), bits);
        const Tensor xZero = randomBytes({}, x.type());
        const Tensor wZero = bits == 7 ? Tensor(w.type(), {}) : randomBytes({sizes.w[0]}, w.type());
        CAPTURE(toString(x.type()), toString(w.type()), bits);
        const Tensor want = convolve(centered(x, xZero), centered(w, wZero), {}).convertedTo(DataType::Int32);
        NodeCase node{"ConvInteger", {x, w, xZero, wZero}, attributes};
        forEachDotPath([&] {
            node.threads = node.threads % 5 + 1;
            CHECK_THAT(runNode(node)[0], IsEqualTo(want));
        });
    }
}

TEST_CASE("An integer convolution of no channels or no pixels gives its bias", "[quantized]") {
    const Shape shape = GENERATE(Shape{1, 0, 2, 2}, Shape{1, 2, 0, 2}, Shape{1, 2, 2, 0});
    const int64_t groups = GENERATE(1, 2);
    const Tensor one = scalar(1.0F), zero = scalar(uint8_t{0});
    const Tensor y = runOperator("QLinearConv",
                                 {Tensor(DataType::UInt8, shape), one, scalar(uint8_t{9}),
                                  randomBytes({2, shape[1] / groups, 2, 2}, DataType::UInt8), one, zero, one, zero,
                                  ints({7, 7}).convertedTo(DataType::Int32)},
                                 {{"pads", Ints(4, 1)}, {"group", groups}});
    CHECK_THAT(y, IsEqualTo(randomTensor({1, 2, shape[2] + 1, shape[3] + 1}, DataType::UInt8, 7, 7)));
}

}  // namespace
}  // namespace gyre::test
