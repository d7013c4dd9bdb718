#include "reference/positions.hpp"
#include "support/catch.hpp"
#include "support/layouts.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"
#include "support/windows.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::test {
namespace {

using reference::Elements, reference::forEachPosition, reference::Position, reference::tabulate;

/// What the taps of one window find.
struct Taps {
    Taps(const Elements& image, const RandomWindow& window, const Position& at) {
        forEachPosition(window.kernel, [&](const Position& tap) {
            const Position source = window.sourceOf(at, tap);
            bool inPadding = true;
            for (size_t k = 0; k < tap.size(); ++k)
                inPadding &= source[k + 2] < window.image[k] + window.pads[tap.size() + k];
            padded += inPadding ? 1 : 0;
            if (!image.contains(source)) return;
            const double value = image[source];
            if (inside++ == 0 || value > largest) {
                largest = value;
                winner = static_cast<double>(image.indexOf(source));
            }
            sum += value;
            cubes += std::pow(std::abs(value), 3);
        });
    }

    double inside = 0, padded = 0, largest = 0, winner = 0, sum = 0, cubes = 0;
};

struct RandomPool {
    explicit RandomPool(DataType type)
        : input(randomTensor(RandomWindow::shapeOf(2, channels, window.image), type, type == DataType::UInt8 ? 0 : -100,
                             100)) {}

    std::vector<Tensor> run(const std::string& op, const Attributes& extra = {}, size_t outputs = 1) const {
        Attributes attributes = window.attributes();
        attributes.insert(attributes.end(), {{"kernel_shape", window.kernel}, {"ceil_mode", roundsUp ? 1 : 0}});
        attributes.insert(attributes.end(), extra.begin(), extra.end());
        return runInRandomLayouts({op, {input}, attributes, 19, outputs});
    }

    Tensor expected(DataType type, const std::function<double(const Taps&)>& resultOf) const {
        const Elements image(input);
        return tabulate(type, RandomWindow::shapeOf(2, channels, window.output), [&](const Position& at) {
            return resultOf({image, window, at});
        });
    }

    bool roundsUp = randomFlag();
    RandomWindow window{randomInt(1, 3), roundsUp};
    int64_t channels = randomInt(1, window.kernel.size() == 1 ? 140 : window.kernel.size() == 2 ? 35 : 5);
    Tensor input;
};

TEST_CASE("MaxPool finds each window's largest element and its index", "[pooling]") {
    forEachSimdTarget([] {
        for (int trial = 0; trial < 30; ++trial) {
            using enum DataType;
            const DataType type = randomChoice({Float32, Float32, Float64, Float16, Int8, UInt8});
            const RandomPool pool(type);
            CAPTURE(pool.input, pool.window.kernel, pool.window.pads);
            const std::vector<Tensor> got = pool.run("MaxPool", {}, trial % 3 == 0 ? 2 : 1);
            CHECK_THAT(got[0], IsEqualTo(pool.expected(type, &Taps::largest)));
            if (got.size() == 2) CHECK_THAT(got[1], IsEqualTo(pool.expected(Int64, &Taps::winner)));
        }
    });
}

TEST_CASE("AveragePool and LpPool match their formulas", "[pooling]") {
    forEachSimdTarget([] {
        for (int trial = 0; trial < 20; ++trial) {
            const RandomPool pool(trial % 4 == 0 ? DataType::Float64 : DataType::Float32);
            const int countsPadding = trial % 3 == 0 ? 1 : 0;
            CAPTURE(pool.input, pool.window.kernel, pool.window.pads, countsPadding);
            const auto mean = [&](const Taps& taps) {
                return taps.sum / (countsPadding == 1 ? taps.padded : taps.inside);
            };
            const auto norm = [](const Taps& taps) { return std::cbrt(taps.cubes); };
            CHECK_THAT(pool.run("AveragePool", {{"count_include_pad", countsPadding}})[0],
                       IsCloseTo(pool.expected(DataType::Float64, mean), 1e-5));
            if (trial % 5 == 0)
                CHECK_THAT(pool.run("LpPool", {{"p", 3}})[0], IsCloseTo(pool.expected(DataType::Float64, norm), 1e-6));
        }
    });
}

/// A window of up to 20 taps along the last axis, on rows that are long enough for vectors and for several strips.
RandomWindow largeWindow(int64_t longestRow) {
    RandomWindow window(randomInt(1, 2));
    const size_t axes = window.kernel.size();
    for (size_t axis = 0; axis < axes; ++axis) {
        const bool isLast = axis + 1 == axes;
        const int64_t kernel = window.kernel[axis] = randomInt(2, isLast && axes == 1 ? 20 : 7);
        const int64_t stride = window.strides[axis] = isLast ? randomChoice({1, 1, 1, 2, 3, 9}) : randomInt(1, 2);
        window.pads[axis] = randomInt(0, kernel - 1);
        window.pads[axes + axis] = randomInt(0, kernel - 1);
        const int64_t span = (kernel - 1) * window.dilations[axis] + 1;
        window.image[axis] = span + (isLast ? randomInt(0, axes == 1 ? longestRow : 45) : randomInt(0, 2));
        window.output[axis] = (window.image[axis] + window.pads[axis] + window.pads[axes + axis] - span) / stride + 1;
    }
    return window;
}

TEST_CASE("Large windows on long rows are pooled right in every layout", "[pooling]") {
    for (int trial = 0; trial < 36; ++trial) {
        const DataType type = trial % 9 == 0 ? DataType::Int8 : DataType::Float32;
        const bool isMax = type == DataType::Int8 || trial % 2 == 0;
        const int countsPadding = trial % 4 == 1 ? 1 : 0;
        RandomPool pool(type);
        pool.roundsUp = false;
        pool.channels = randomChoice({1, 3, 5, 18});
        pool.window = largeWindow(5000 / pool.channels);
        pool.input = randomTensor(RandomWindow::shapeOf(2, pool.channels, pool.window.image), type, -100, 100);
        if (type == DataType::Float32) pool.input.data<float>()[randomInt(0, pool.input.total() - 1)] = NAN;
        CAPTURE(pool.input, pool.window.kernel, pool.window.strides, pool.window.dilations, pool.window.pads, isMax);
        const Tensor expected = pool.expected(isMax ? type : DataType::Float64, [&](const Taps& taps) {
            if (isMax) return std::isnan(taps.sum) ? taps.sum : taps.largest;
            return taps.sum / (countsPadding == 1 ? taps.padded : taps.inside);
        });
        forEachSimdTarget([&] {
            if (isMax) {
                CHECK_THAT(pool.run("MaxPool")[0], IsEqualTo(expected));
            } else {
                CHECK_THAT(pool.run("AveragePool", {{"count_include_pad", countsPadding}})[0],
                           IsCloseTo(expected, 1e-5));
            }
        });
    }
}

TEST_CASE("MaxPool keeps NaN and minus infinity", "[pooling]") {
    forEachSimdTarget([] {
        for (const size_t outputs : {1, 2}) {
            const Tensor x = floats({1, 1, 5}, {1, NAN, 2, -INFINITY, -INFINITY});
            CHECK_THAT(runNode({"MaxPool", {x}, {{"kernel_shape", Ints{2}}}, 17, outputs})[0],
                       IsEqualTo(floats({1, 1, 4}, {NAN, NAN, 2, -INFINITY})));
        }
    });
}

TEST_CASE("Pooling takes each attribute only from the opset that has it", "[pooling]") {
    const Tensor x = counting({1, 1, 2, 3});
    const Attribute kernel("kernel_shape", Ints{2, 2}), dilations("dilations", Ints{1, 1});
    CHECK_THAT(runNode({"MaxPool", {x}, {kernel, {"storage_order", 1}}, 8, 2})[1],
               IsEqualTo(ints({3, 5}).reshaped({1, 1, 1, 2})));
    CHECK(runOperator("MaxPool", {counting({0, 1, 2, 3})}, {kernel}).shape() == Shape{0, 1, 1, 2});
    CHECK_REFUSED(runOperator("MaxPool", {x}, {kernel, dilations}, 9), UnsupportedError, "dilations");
    CHECK_REFUSED(runOperator("AveragePool", {x}, {kernel, dilations}, 18), UnsupportedError, "dilations");
    CHECK_REFUSED(runOperator("LpPool", {x}, {kernel, {"p", 0}}), ModelError, "p is 0");
    CHECK_REFUSED(runOperator("MaxPool", {x}), ModelError, "kernel_shape");
    CHECK_REFUSED(runOperator("MaxPool", {x}, {{"kernel_shape", Ints{3, 3}}}), Error, "kernel spans 3");
}

TEST_CASE("A kernel that is longer than the input by less than a stride gives one window", "[pooling]") {
    const Tensor x = floats({1, 1, 2}, {3, 4});
    const auto pooled = [&](const std::string& op, int64_t kernel, Attributes attributes = {}) {
        attributes.emplace_back("kernel_shape", Ints{kernel});
        attributes.emplace_back("strides", Ints{3});
        return runOperator(op, {x}, attributes);
    };
    const auto only = [](float value) { return IsCloseTo(floats({1, 1, 1}, {value}), 1e-6); };
    CHECK_THAT(pooled("MaxPool", 3), only(4));
    CHECK_THAT(pooled("MaxPool", 4, {{"auto_pad", "VALID"}}), only(4));
    CHECK_THAT(pooled("LpPool", 4), only(5));
    CHECK_THAT(pooled("AveragePool", 3), only(3.5));
    CHECK_THAT(pooled("AveragePool", 5, {{"pads", Ints{1, 1}}, {"count_include_pad", 1}}), only(1.75));
    CHECK_REFUSED(pooled("MaxPool", 5), InputError, "kernel spans 5");
}

TEST_CASE("MaxUnpool puts values back where MaxPool found them", "[pooling]") {
    const Attributes window = {{"kernel_shape", Ints{2, 2}}, {"strides", Ints{2, 2}}};
    const std::vector<Tensor> pooled = runNode({"MaxPool", {counting({1, 2, 5, 5})}, window, 17, 2});
    const Tensor want = tabulate(DataType::Float32, {1, 2, 5, 5}, [](const Position& at) {
        return static_cast<double>(at[2] % 2 == 1 && at[3] % 2 == 1 ? at[1] * 25 + at[2] * 5 + at[3] : 0);
    });
    CHECK_THAT(runOperator("MaxUnpool", {pooled[0], pooled[1], ints({1, 2, 5, 5})}, window), IsEqualTo(want));

    // Indices may also number the smallest output, which is 4 x 4.
    const Tensor inSmallest = ints({5, 7, 13, 15, 21, 23, 29, 31}).reshaped({1, 2, 2, 2});
    CHECK_THAT(runOperator("MaxUnpool", {pooled[0], inSmallest, ints({1, 2, 5, 5})}, window), IsEqualTo(want));
    CHECK_REFUSED(runOperator("MaxUnpool", pooled, window), Error, "index 33", "[0, 31]");
}

TEST_CASE("Col2Im sums blocks into their places", "[pooling]") {
    for (int trial = 0; trial < 30; ++trial) {
        const RandomWindow window(randomInt(1, 3));
        const int64_t taps = Shape(window.kernel).total(), count = Shape(window.output).total();
        const Tensor blocks = randomTensor({2, 3 * taps, count}, DataType::Int32, -9, 9)
                                  .convertedTo(trial % 2 == 0 ? DataType::Float32 : DataType::Int16);
        const Elements values(blocks);
        Elements image(Tensor(blocks.type(), RandomWindow::shapeOf(2, 3, window.image)));
        int64_t block = 0;
        forEachPosition(RandomWindow::shapeOf(2, 3, window.output), [&](const Position& at) {
            int64_t row = at[1] * taps;
            forEachPosition(window.kernel, [&](const Position& tap) {
                const double value = values[{at[0], row++, block % count}];
                if (image.contains(window.sourceOf(at, tap))) image[window.sourceOf(at, tap)] += value;
            });
            ++block;
        });
        CHECK_THAT(runOperator("Col2Im", {blocks, ints(window.image), ints(window.kernel)}, window.attributes(), 18),
                   IsEqualTo(image.as(blocks.type())));
    }
    CHECK_REFUSED(runOperator("Col2Im", {counting({1, 2, 5}), ints({4}), ints({2})}, {}, 18), Error, "[1, 2, 5]",
                  "[1, 2, 3]");
}

}  // namespace
}  // namespace gyre::test
