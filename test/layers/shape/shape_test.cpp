#include "reference/positions.hpp"
#include "support/catch.hpp"
#include "support/layouts.hpp"
#include "support/tensors.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gyre::test {
namespace {

using reference::Elements, reference::Position, reference::tabulate;

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr int64_t kSmallest = std::numeric_limits<int64_t>::min();

Tensor randomData(const Shape& shape) { return randomTensor(shape, DataType::Int32, 0, 99).convertedTo(randomType()); }
Tensor sizesOf(const Shape& shape) { return ints({shape.begin(), shape.end()}); }
Tensor runOne(const NodeCase& node) { return runInRandomLayouts(node)[0]; }

TEST_CASE("Reshape keeps the row-major order of a tensor in any layout", "[shape]") {
    for (int trial = 0; trial < 300; ++trial) {
        Shape from = randomShape(randomInt(1, 5), 1, 1), to = randomShape(randomInt(1, 5), 1, 1);
        for (int64_t factors = randomInt(0, 6); factors > 0; --factors) {
            const int64_t factor = randomChoice({2, 2, 3});
            from[randomInt(0, std::ssize(from) - 1)] *= factor;
            to[randomInt(0, std::ssize(to) - 1)] *= factor;
        }
        CAPTURE(from, to);
        const Tensor data = randomData(from);
        CHECK_THAT(runOne({"Reshape", {data, sizesOf(to)}}), IsEqualTo(data.reshaped(to)));
    }
}

TEST_CASE("Reshape copies and infers sizes, and its kin add and drop axes", "[shape]") {
    const Tensor data = counting({2, 1, 3, 4});
    CHECK(runOperator("Reshape", {data, ints({0, -1, 2})}).shape() == Shape{2, 6, 2});
    CHECK(runOperator("Reshape", {counting({0, 3}), ints({3, 0})}, {{"allowzero", 1}}).shape() == Shape{3, 0});
    CHECK(runOperator("Reshape", {counting({1, 1}), ints({})}).shape().empty());
    CHECK(runOperator("Flatten", {data}, {{"axis", 4}}).shape() == Shape{24, 1});
    CHECK(runOperator("Flatten", {scalar(1.0F)}, {{"axis", 0}}).shape() == Shape{1, 1});
    CHECK(runOperator("Squeeze", {data}).shape() == Shape{2, 3, 4});
    CHECK(runOperator("Squeeze", {data}, {{"axes", Ints{-3}}}, 11).shape() == Shape{2, 3, 4});
    CHECK(runOperator("Unsqueeze", {counting({0, 2}), ints({-1, 0})}).shape() == Shape{1, 0, 2, 1});
    CHECK(runOperator("Unsqueeze", {scalar(1.0F)}, {{"axes", Ints{0}}}, 7).shape() == Shape{1});

    CHECK_REFUSED(runOperator("Reshape", {data, ints({5, -1})}), Error, "24 elements", "[5, -1]");
    CHECK_REFUSED(runOperator("Reshape", {data, ints({-1, -1})}), Error, "more than one -1");
    CHECK_REFUSED(runOperator("Reshape", {data, ints({kLargest, kLargest, -1})}), Error, "too large");
    CHECK_REFUSED(runOperator("Reshape", {data, ints({24})}, {{"allowzero", 1}}, 13), UnsupportedError, "allowzero");
    CHECK_REFUSED(runOperator("Squeeze", {data, ints({0})}), Error, "axis 0", "not 1");
    CHECK_REFUSED(runOperator("Unsqueeze", {data, ints({1, -5})}), Error, "axis 1 twice");
    CHECK_REFUSED(runOperator("Transpose", {data}, {{"perm", Ints{0, 1, 2, 4}}}), Error, "perm is 4");
}

TEST_CASE("A channel shuffle of a channels-last tensor is right", "[shape]") {
    const int64_t groups = GENERATE(2, 3, 4), width = GENERATE(5, 29);
    ModelBuilder model;
    std::string x = model.node("Transpose", {model.input("x")}, {{"perm", Ints{0, 3, 1, 2}}});
    x = model.node("Reshape", {x, model.constant(ints({2, groups, width, 3, 4}))});
    x = model.node("Transpose", {x}, {{"perm", Ints{0, 2, 1, 3, 4}}});
    model.output(model.node("Reshape", {x, model.constant(ints({2, -1, 3, 4}))}));
    const Tensor data = counting({2, 3, 4, groups * width});
    const Elements pixels(data);
    CHECK_THAT(model.run({data})[0],
               IsEqualTo(tabulate(data.type(), {2, groups * width, 3, 4}, [&](const Position& at) {
                   return pixels[{at[0], at[2], at[3], at[1] % groups * width + at[1] / groups}];
               })));
}

TEST_CASE("Slice clamps its ends, and steps either way", "[shape]") {
    const auto slice = [](int64_t start, int64_t end, int64_t step) {
        const Tensor data = counting({2, 5}, DataType::Int64);
        return runOne({"Slice", {data, ints({1, start}), ints({2, end}), ints({0, -1}), ints({1, step})}})
            .toVector<int64_t>();
    };
    CHECK(slice(1, kLargest, 2) == Ints{6, 8});
    CHECK(slice(-2, kSmallest, -1) == Ints{8, 7, 6, 5});
    CHECK(slice(kLargest, 0, -3) == Ints{9, 6});
    CHECK(slice(kSmallest, kLargest, kLargest) == Ints{5});
    CHECK(slice(3, kSmallest, kSmallest) == Ints{8});
    CHECK(slice(3, 1, 1).empty());
    CHECK_THAT(runOperator("Slice", {counting({4})}, {{"starts", Ints{1}}, {"ends", Ints{-1}}}, 9),
               IsEqualTo(floats({2}, {1, 2})));
    CHECK_REFUSED(slice(0, 1, 0), Error, "step along axis 1 is 0");
    CHECK_REFUSED(runOperator("Slice", {counting({2}), ints({}), ints({}), ints({0})}), Error, "starts has 0 elements");
}

TEST_CASE("Split's parts are those that Concat joins", "[shape]") {
    for (int trial = 0; trial < 150; ++trial) {
        Shape shape = randomShape(randomInt(1, 4), 1, 5);
        const int64_t axis = randomInt(0, std::ssize(shape) - 1);
        const Shape sizes = randomShape(3, 0, 9);
        shape[axis] = sizes[0] + sizes[1] + sizes[2];
        CAPTURE(shape, axis, sizes);
        const Tensor whole = randomData(shape);
        const Elements elements(whole);
        const std::vector<Tensor> parts =
            runInRandomLayouts({"Split", {whole, sizesOf(sizes)}, {{"axis", axis}}, 13, 3});
        shape[axis] = sizes[1];
        CHECK_THAT(parts[1], IsEqualTo(tabulate(whole.type(), shape, [&](Position at) {
                       at[axis] += sizes[0];
                       return elements[at];
                   })));
        CHECK_THAT(runOne({"Concat", parts, {{"axis", axis - std::ssize(shape)}}, 13, 1, 3}), IsEqualTo(whole));
    }
}

TEST_CASE("Concat joins large parts that alternate in memory", "[shape]") {
    const Shape widths = GENERATE(Shape{1, 1, 1}, Shape{24, 0, 13}, Shape{0, 40, 0});
    const Tensor whole = counting({2, widths[0] + widths[1] + widths[2], 37, 41});
    const std::vector<Tensor> parts = runNode({"Split", {whole, sizesOf(widths)}, {{"axis", 1}}, 13, 3});
    for (int trial = 0; trial < 8; ++trial)
        CHECK_THAT(runOne({"Concat", parts, {{"axis", 1}}, 13, 1, 3}), IsEqualTo(whole));

    const Tensor plane = counting({40, 50, 1});
    CHECK_THAT(runOne({"Concat", {plane, plane}, {{"axis", 2}}}),
               IsEqualTo(runOperator("Tile", {plane, ints({1, 1, 2})})));
}

TEST_CASE("Split and Concat check their sizes", "[shape]") {
    const Tensor data = counting({7});
    CHECK(runNode({"Split", {data}, {{"num_outputs", 3}}, 18, 3})[2].shape() == Shape{1});
    CHECK(runNode({"Split", {data}, {{"split", Ints{3, 4}}}, 11, 2})[1].shape() == Shape{4});
    CHECK(runOperator("Concat", {counting({0}), counting({2, 3})}, {{"axis", 1}}).shape() == Shape{2, 3});
    CHECK_REFUSED(runNode({"Split", {data}, {}, 13, 2}), Error, "size 7", "2 equal parts");
    CHECK_REFUSED(runNode({"Split", {data, ints({3, 3})}, {}, 13, 2}), Error, "add up to 6");
    CHECK_REFUSED(runNode({"Split", {data, ints({-1, 8})}, {}, 13, 2}), Error, "negative");
    CHECK_REFUSED(runOperator("Concat", {counting({2, 3}), counting({3, 3})}, {{"axis", 1}}), Error,
                  "only along axis 1");
}

/// The index that padding reads for one outside [0, size).
int64_t paddedIndex(int64_t index, int64_t size, const std::string& mode) {
    if (mode == "constant") return index;
    if (mode == "edge" || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
    if (mode == "wrap") return (index % size + size) % size;
    while (index < 0 || index >= size) index = index < 0 ? -index : 2 * (size - 1) - index;
    return index;
}

TEST_CASE("Pad fills margins of any width in each mode", "[shape]") {
    const std::string mode = GENERATE("constant", "edge", "reflect", "wrap");
    for (int trial = 0; trial < 60; ++trial) {
        const int64_t rank = randomInt(1, 4);
        const Tensor data = randomData(randomShape(rank, 1, 4));
        const Shape pads = randomShape(2 * rank, 0, rank < 3 ? 14 : 2);
        CAPTURE(mode, data, pads);
        Shape shape = data.shape();
        for (int64_t axis = 0; axis < rank; ++axis) shape[axis] += pads[axis] + pads[rank + axis];
        const Elements elements(data);
        const Tensor value = scalar(7.0F).convertedTo(data.type());
        CHECK_THAT(runOne({"Pad", {data, sizesOf(pads), value}, {{"mode", mode}}, 19}),
                   IsEqualTo(tabulate(data.type(), shape, [&](Position at) {
                       for (int64_t k = 0; k < rank; ++k) at[k] = paddedIndex(at[k] - pads[k], data.shape()[k], mode);
                       return elements.valueOr(at, 7);
                   })));
    }
}

TEST_CASE("A large Pad goes by bands of the axes that it leaves alone", "[shape]") {
    const std::string mode = GENERATE("constant", "reflect");
    const Tensor data = counting({2, 47, 6, 10}, DataType::Int64);
    const Elements elements(data);
    const Tensor expected = tabulate(data.type(), {2, 47, 8, 13}, [&](Position at) {
        at[2] = paddedIndex(at[2] - 2, 6, mode);
        at[3] = paddedIndex(at[3] - 1, 10, mode);
        return elements.valueOr(at, 0);
    });
    const NodeCase node{"Pad", {data, ints({0, 0, 2, 1, 0, 0, 0, 2})}, {{"mode", mode}}, 17, 1, 1, 3};
    CHECK_THAT(runNode(node)[0], IsEqualTo(expected));
    for (int trial = 0; trial < 4; ++trial) CHECK_THAT(runOne(node), IsEqualTo(expected));
}

TEST_CASE("Pad crops before it pads, and takes attributes before opset 11", "[shape]") {
    const Tensor data = floats({3}, {1, 2, 3});
    CHECK_THAT(runOperator("Pad", {data, ints({-1, 2})}, {{"mode", "wrap"}}, 19), IsEqualTo(floats({4}, {2, 3, 2, 3})));
    CHECK_THAT(runOperator("Pad", {data, ints({-1, -1})}), IsEqualTo(floats({1}, {2})));
    CHECK_THAT(runOperator("Pad", {data, ints({-5, 4})}), IsEqualTo(floats({2}, {0, 0})));
    CHECK_THAT(runOperator("Pad", {data}, {{"pads", Ints{1, 0}}, {"value", 9.0}}, 10),
               IsEqualTo(floats({4}, {9, 1, 2, 3})));
    CHECK_THAT(runOperator("CenterCropPad", {counting({4, 1}), ints({1, 4})}, {}, 18),
               IsEqualTo(floats({1, 4}, {0, 1, 0, 0})));
    CHECK_REFUSED(runOperator("Pad", {data, ints({-2, -2})}), Error, "crop more than the 3");
    CHECK_REFUSED(runOperator("Pad", {data, ints({kLargest, 1})}), Error, "too large");
    CHECK_REFUSED(runOperator("Pad", {counting({0}), ints({1, 1})}, {{"mode", "edge"}}), Error, "nothing is left");
    CHECK_REFUSED(runOperator("Pad", {data, ints({1, 1})}, {{"mode", "wrap"}}, 18), ModelError, "'wrap'");
}

TEST_CASE("Tile and Expand repeat their input", "[shape]") {
    for (int trial = 0; trial < 80; ++trial) {
        const int64_t rank = randomInt(0, 3);
        const Tensor data = randomData(randomShape(rank, 1, 3));
        const Shape repeats = randomShape(rank, 0, 6);
        CAPTURE(data, repeats);
        Shape tiled = repeats, expanded = {2};
        for (int64_t axis = 0; axis < rank; ++axis) {
            tiled[axis] *= data.shape()[axis];
            expanded.push_back(data.shape()[axis] == 1 ? repeats[axis] : data.shape()[axis]);
        }
        const Elements elements(data);
        CHECK_THAT(runOne({"Tile", {data, sizesOf(repeats)}}), IsEqualTo(tabulate(data.type(), tiled, [&](Position at) {
                       for (int64_t axis = 0; axis < rank; ++axis) at[axis] %= data.shape()[axis];
                       return elements[at];
                   })));
        CHECK_THAT(
            runOne({"Expand", {data, sizesOf(expanded)}}),
            IsEqualTo(tabulate(data.type(), expanded, [&](const Position& at) { return elements.broadcast(at); })));
    }
}

TEST_CASE("DepthToSpace spreads channels over blocks, and SpaceToDepth undoes it", "[shape]") {
    for (int trial = 0; trial < 40; ++trial) {
        const int64_t block = randomInt(1, 3), channels = randomInt(1, 9), height = randomInt(1, 3),
                      width = randomInt(1, 9);
        const bool blocksFirst = randomFlag();
        const Tensor deep = randomData({2, channels * block * block, height, width});
        const Elements elements(deep);
        const Tensor wide =
            tabulate(deep.type(), {2, channels, height * block, width * block}, [&](const Position& at) {
                const int64_t place = at[2] % block * block + at[3] % block;
                const int64_t channel = blocksFirst ? place * channels + at[1] : at[1] * block * block + place;
                return elements[{at[0], channel, at[2] / block, at[3] / block}];
            });
        CHECK_THAT(runOne({"DepthToSpace", {deep}, {{"blocksize", block}, {"mode", blocksFirst ? "DCR" : "CRD"}}}),
                   IsEqualTo(wide));
        if (blocksFirst) CHECK_THAT(runOne({"SpaceToDepth", {wide}, {{"blocksize", block}}}), IsEqualTo(deep));
    }
    CHECK_REFUSED(runOperator("SpaceToDepth", {counting({1, 1, 3, 4})}, {{"blocksize", 2}}), Error, "blocks of 2 x 2");
}

TEST_CASE("Generators follow their few numbers", "[shape]") {
    const auto range = [](auto start, auto limit, auto delta) {
        return runOperator("Range", {scalar(start), scalar(limit), scalar(delta)});
    };
    CHECK_THAT(range(10.0F, 4.5F, -2.0F), IsEqualTo(floats({3}, {10, 8, 6})));
    CHECK_THAT(range(kSmallest, kLargest, kLargest), IsEqualTo(ints({kSmallest, -1, kLargest - 1})));
    CHECK_THAT(range(0, 600, 1), IsEqualTo(counting({600}, DataType::Int32)));
    CHECK(range(3, 1, 1).shape() == Shape{0});
    CHECK_REFUSED(range(0, 1, 0), Error, "delta is 0");
    CHECK_REFUSED(range(0.0F, NAN, 1.0F), Error, "no usable length");

    const Tensor data = counting({2, 3, 4});
    CHECK_THAT(runOperator("Shape", {data}, {{"start", -2}, {"end", 9}}), IsEqualTo(ints({3, 4})));
    CHECK_THAT(runOperator("Shape", {data}, {{"start", 2}, {"end", 1}}), IsEqualTo(ints({})));
    CHECK_THAT(runOperator("OptionalHasElement", {data}, {}, 18), IsEqualTo(scalar(true)));
    CHECK_THAT(runOperator("OptionalHasElement", {}, {}, 18), IsEqualTo(scalar(false)));
    CHECK_THAT(runOperator("OptionalGetElement", {data}, {}, 18), IsEqualTo(data));
    CHECK_THAT(runOperator("Size", {data}), IsEqualTo(scalar(int64_t{24})));
    CHECK_THAT(runOperator("ConstantOfShape", {ints({2})}, {{"value", ints({5})}}), IsEqualTo(ints({5, 5})));
    CHECK_THAT(runOperator("ConstantOfShape", {ints({})}), IsEqualTo(scalar(0.0F)));
    CHECK_THAT(runOperator("EyeLike", {counting({3, 2})}, {{"k", -1}}), IsEqualTo(floats({3, 2}, {0, 0, 1, 0, 0, 1})));
    CHECK_THAT(runOperator("EyeLike", {counting({1, 2})}, {{"k", kSmallest}}), IsEqualTo(floats({1, 2}, {0, 0})));
}

}  // namespace
}  // namespace gyre::test
