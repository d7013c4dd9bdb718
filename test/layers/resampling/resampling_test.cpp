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

double kernelAt(double distance, const std::string& mode) {
    const double x = std::abs(distance), a = -0.75;
    if (mode == "nearest") return distance >= -0.5 && distance < 0.5 ? 1 : 0;
    if (mode == "linear") return std::max(0.0, 1 - x);
    if (x < 1) return (a + 2) * x * x * x - (a + 3) * x * x + 1;
    return x < 2 ? a * x * x * x - 5 * a * x * x + 8 * a * x - 4 * a : 0;
}

struct PlainResize {
    /// The nearest pixel to a tie depends on rounding, so nearest is tested where float32 is exact.
    int64_t randomSize(int64_t from) const {
        return mode != "nearest" ? randomInt(1, 11)
                                 : from * randomChoice({1, 2, 4}) / (from % 2 == 0 && randomFlag() ? 2 : 1);
    }

    Tensor along(const Tensor& input, size_t axis, int64_t size) const {
        const int64_t from = input.shape()[axis];
        const double scale = static_cast<double>(size) / static_cast<double>(from);
        const Elements elements(input);
        Shape shape = input.shape();
        shape[axis] = size;
        return tabulate(DataType::Float64, shape, [&](Position at) {
            const auto x = static_cast<double>(at[axis]);
            double source = coordinates == "asymmetric" ? x / scale : (x + 0.5) / scale - 0.5;
            if (coordinates == "align_corners")
                source = x * static_cast<double>(from - 1) / static_cast<double>(size - 1);
            if (size == 1 && (coordinates == "align_corners" || coordinates == "pytorch_half_pixel")) source = 0;
            double sum = 0, total = 0;
            for (int64_t pixel = -3 * from; pixel < 4 * from; ++pixel) {
                at[axis] = std::clamp<int64_t>(pixel, 0, from - 1);
                if (excludeOutside == 1 && at[axis] != pixel) continue;
                const double weight =
                    kernelAt((static_cast<double>(pixel) - source) * (antialias == 1 ? std::min(scale, 1.0) : 1), mode);
                if (weight != 0) sum += weight * elements[at];
                total += weight;
            }
            return sum / total;
        });
    }

    std::string mode = randomChoice({"nearest", "linear", "cubic"});
    std::string coordinates = mode == "nearest"
                                  ? randomChoice({"half_pixel", "asymmetric"})
                                  : randomChoice({"half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners"});
    int antialias = mode != "nearest" && randomFlag() ? 1 : 0;
    int excludeOutside = mode != "nearest" && randomFlag() ? 1 : 0;
};

TEST_CASE("Resize matches interpolation along one axis after another", "[resize]") {
    forEachSimdTarget([] {
        for (int trial = 0; trial < 70; ++trial) {
            const PlainResize plain;
            Shape shape = randomShape(randomInt(1, 4), 1, 4);
            const bool isImage = shape.size() > 2 && randomInt(0, 3) != 0;
            if (isImage) shape[1] = randomInt(1, 37);
            const Tensor input = randomTensor(shape, trial % 5 == 0 ? DataType::Float64 : DataType::Float32);
            Tensor want = input;
            for (size_t axis = isImage ? 2 : 0; axis < shape.size(); ++axis) {
                if (randomInt(0, 3) != 0) want = plain.along(want, axis, plain.randomSize(shape[axis]));
            }
            CAPTURE(input, want, plain.mode, plain.coordinates, plain.antialias, plain.excludeOutside);
            const Attributes attributes = {{"mode", plain.mode},
                                           {"coordinate_transformation_mode", plain.coordinates},
                                           {"antialias", plain.antialias},
                                           {"exclude_outside", plain.excludeOutside}};
            const Tensor sizes = ints({want.shape().begin(), want.shape().end()});
            CHECK_THAT(runInRandomLayouts({"Resize", {input, {}, {}, sizes}, attributes, 18})[0],
                       IsCloseTo(want, 1e-5));
        }
    });
}

TEST_CASE("Resize filters long rows of many planes, at any scale", "[resize]") {
    for (int trial = 0; trial < 30; ++trial) {
        const PlainResize plain;
        const int64_t width = 4 * randomInt(2, 30);
        const Tensor input = randomTensor({1, randomChoice({1, 3, 11, 19}), 2, width});
        const int64_t size =
            plain.mode == "nearest" ? width * randomChoice({1, 2, 8, 16}) / 4 : randomInt(2, 3 * width);
        const Tensor want = plain.along(plain.along(input, 3, size), 2, randomChoice({2, 4}));
        CAPTURE(input, want, plain.mode, plain.coordinates, plain.antialias, plain.excludeOutside);
        const Attributes attributes = {{"mode", plain.mode},
                                       {"coordinate_transformation_mode", plain.coordinates},
                                       {"antialias", plain.antialias},
                                       {"exclude_outside", plain.excludeOutside}};
        const Tensor sizes = ints({want.shape().begin(), want.shape().end()});
        forEachSimdTarget([&] {
            CHECK_THAT(runInRandomLayouts({"Resize", {input, {}, {}, sizes}, attributes, 18})[0],
                       IsCloseTo(want, 1e-5));
        });
    }
}

TEST_CASE("Threads share a large Resize", "[resize]") {
    const std::string mode = GENERATE("nearest", "linear");
    NodeCase node{"Resize", {randomTensor({1, 9, 61, 60}), {}, floats({4}, {1, 1, 3, 2})}, {{"mode", mode}}};
    const Tensor alone = runNode(node)[0];
    node.threads = 3;
    CHECK_THAT(runNode(node)[0], IsEqualTo(alone));
}

TEST_CASE("Resize rounds, crops and keeps proportions as its attributes say", "[resize]") {
    const auto nearest = [](const std::string& rounding) {
        return runOperator("Resize", {ints({0, 1, 2}), {}, floats({1}, {2})},
                           {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", rounding}})
            .toVector<int64_t>();
    };
    CHECK(nearest("floor") == Ints{0, 0, 1, 1, 2, 2});
    CHECK(nearest("round_prefer_floor") == Ints{0, 0, 1, 1, 2, 2});
    CHECK(nearest("ceil") == Ints{0, 1, 1, 2, 2, 2});
    CHECK(nearest("round_prefer_ceil") == Ints{0, 1, 1, 2, 2, 2});
    CHECK(runOperator("Resize", {counting({10}), {}, floats({1}, {0.7F})}).shape() == Shape{7});
    CHECK(runOperator("Resize", {counting({3, 4, 8}), {}, {}, ints({2, 2})},
                      {{"axes", Ints{2, 1}}, {"keep_aspect_ratio_policy", "not_smaller"}}, 18)
              .shape() == Shape{3, 2, 4});
    CHECK_THAT(runOperator("Resize", {counting({5}), floats({2}, {-0.25, 1.25}), {}, ints({5})},
                           {{"mode", "linear"},
                            {"coordinate_transformation_mode", "tf_crop_and_resize"},
                            {"extrapolation_value", 9.0}}),
               IsEqualTo(floats({5}, {9, 0.5, 2, 3.5, 9})));
    const auto bytes = [](const Ints& values) { return ints(values).convertedTo(DataType::UInt8); };
    CHECK_THAT(runOperator("Resize", {bytes({0, 255}), {}, floats({1}, {2})}, {{"mode", "linear"}}),
               IsEqualTo(bytes({0, 63, 191, 255})));
    CHECK_THAT(runOperator("Resize", {bytes(Ints(3, 101)), {}, {}, ints({37})}, {{"mode", "linear"}}),
               IsEqualTo(bytes(Ints(37, 101))));
}

TEST_CASE("Upsample and the first Resize have asymmetric coordinates", "[resize]") {
    const Tensor x = floats({2}, {0, 4}), want = floats({4}, {0, 2, 4, 4});
    CHECK_THAT(runOperator("Upsample", {x}, {{"mode", "linear"}, {"scales", Floats{2}}}, 7), IsEqualTo(want));
    CHECK_THAT(runOperator("Upsample", {x, floats({1}, {2})}, {{"mode", "linear"}}, 9), IsEqualTo(want));
    CHECK_THAT(runOperator("Resize", {counting({4}), floats({1}, {0.6F})}, {}, 10), IsEqualTo(floats({2}, {0, 2})));
    CHECK_REFUSED(runOperator("Upsample", {x, floats({1}, {0.5})}, {}, 9), Error, "0.5", "1 or more");
    CHECK_REFUSED(runOperator("Resize", {x, {}, floats({1}, {NAN})}), Error, "scales holds nan");
    CHECK_REFUSED(runOperator("Resize", {x, {}, floats({1}, {1e30F})}), Error, "too large");
    CHECK_REFUSED(runOperator("Resize", {x, {}, floats({1}, {2}), ints({4})}), Error,
                  "exactly one of scales and sizes");
    CHECK_REFUSED(runOperator("Resize", {counting({0}), {}, {}, ints({4})}), Error, "nothing to resize");
}

/// The value of a 2-D image between its pixels, where `fold` brings in a coordinate from outside.
double sampled(const Elements& image, int64_t n, int64_t c, double y, double x, const std::string& mode,
               const std::function<int64_t(int64_t, size_t)>& fold) {
    double sum = 0;
    forEachPosition({4, 4}, [&](const Position& tap) {
        const int64_t row = static_cast<int64_t>(std::floor(y)) - 1 + tap[0],
                      column = static_cast<int64_t>(std::floor(x)) - 1 + tap[1];
        sum += kernelAt(static_cast<double>(row) - y, mode) * kernelAt(static_cast<double>(column) - x, mode) *
               image.valueOr({n, c, fold(row, 2), fold(column, 3)}, 0);
    });
    return sum;
}

TEST_CASE("GridSample reads between and beyond the pixels", "[warp]") {
    forEachSimdTarget([] {
        for (int trial = 0; trial < 27; ++trial) {
            const std::string mode = std::array{"nearest", "linear", "cubic"}[trial % 3];
            const std::string padding = std::array{"zeros", "border", "reflection"}[trial / 3 % 3];
            const int64_t align = randomInt(0, 1);
            const Shape shape{2, randomInt(1, 35), randomInt(2, 5), randomInt(2, 5)};
            CAPTURE(mode, padding, align, shape);
            const Tensor input = randomTensor(shape), grid = randomTensor({2, 2, 3, 2}, DataType::Float32, -3, 3);
            const Elements image(input), points(grid);
            const auto fold = [&](int64_t pixel, size_t axis) {
                const int64_t last = shape[axis] - 1;
                while (padding == "reflection" && (pixel < 0 || pixel > last)) {
                    pixel = pixel < 0 ? align - 1 - pixel : 2 * last + 1 - align - pixel;
                }
                return padding == "border" ? std::clamp<int64_t>(pixel, 0, last) : pixel;
            };
            const Tensor want = tabulate(DataType::Float64, {2, shape[1], 2, 3}, [&](const Position& at) {
                const auto pixelOf = [&](int64_t axis) {
                    const double middle = static_cast<double>(shape[axis] - 1) / 2;
                    return middle +
                           points[{at[0], at[2], at[3], 3 - axis}] * static_cast<double>(shape[axis] - align) / 2;
                };
                return sampled(image, at[0], at[1], pixelOf(2), pixelOf(3), mode, fold);
            });
            const Attributes attributes = {{"mode", mode}, {"padding_mode", padding}, {"align_corners", align}};
            CHECK_THAT(runInRandomLayouts({"GridSample", {input, grid}, attributes, 20, 1, 2})[0],
                       IsCloseTo(want, 1e-5));
        }
    });
    CHECK_THAT(
        runOperator("GridSample", {floats({1, 1, 2}, {1, 2}), floats({1, 3, 1}, {NAN, INFINITY, -1e30F})}, {}, 20),
        IsEqualTo(floats({1, 1, 3}, {0, 0, 0})));
    CHECK_REFUSED(runOperator("GridSample", {counting({1, 1, 2, 2}), counting({1, 1, 1, 2})}, {{"mode", "linear"}}, 16),
                  ModelError, "bilinear");
}

TEST_CASE("Bilinear GridSample in float32 agrees with float64, and skips pixels without weight", "[warp]") {
    forEachSimdTarget([] {
        for (const char* padding : {"zeros", "border"}) {
            const Attributes attributes = {{"padding_mode", padding}, {"align_corners", randomInt(0, 1)}};
            const Tensor image = randomTensor({2, randomChoice({1, 3, 5, 19}), randomInt(1, 6), randomInt(2, 6)});
            Tensor grid = randomTensor({2, 3, 47, 2}, DataType::Float32, -1.5, 1.5);
            std::ranges::copy(std::array{NAN, 0.F, 0.F, INFINITY, -1e30F, 1e30F}, grid.data<float>());
            CAPTURE(padding, image);
            const std::vector wide{image.convertedTo(DataType::Float64), grid.convertedTo(DataType::Float64)};
            CHECK_THAT(runInRandomLayouts({"GridSample", {image, grid}, attributes, 20, 1, 2})[0],
                       IsCloseTo(runOperator("GridSample", wide, attributes, 20), 1e-5));
        }
        const Tensor corners = floats({1, 1, 2, 2}, {-1, -1, 4, 0});
        CHECK_THAT(runOperator("GridSample", {floats({1, 1, 2, 2}, {5, INFINITY, NAN, NAN}), corners},
                               {{"align_corners", 1}}, 20),
                   IsEqualTo(floats({1, 1, 1, 2}, {5, 0})));
    });
}

TEST_CASE("AffineGrid's identity makes GridSample give its input back", "[warp]") {
    const Attributes attributes = {{"align_corners", GENERATE(0, 1)}};
    const Tensor image = randomTensor({1, 2, 3, 4, 5});
    const Tensor identity = floats({1, 3, 4}, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0});
    const Tensor grid = runOperator("AffineGrid", {identity, ints({1, 2, 3, 4, 5})}, attributes, 20);
    CHECK_THAT(runOperator("GridSample", {image, grid}, attributes, 20), IsCloseTo(image, 1e-5));
    CHECK_THAT(runOperator("AffineGrid", {floats({1, 2, 3}, {2, 3, 10, 4, 5, 20}), ints({1, 1, 1, 2})}, {}, 20),
               IsEqualTo(floats({1, 1, 2, 2}, {9, 18, 11, 22})));
}

TEST_CASE("DeformConv convolves samples that its offsets move", "[warp]") {
    forEachSimdTarget([] {
        for (int trial = 0; trial < 5; ++trial) {
            const RandomWindow window(2);
            const DataType type = trial == 0 ? DataType::Float64 : DataType::Float32;
            const int64_t groups = randomInt(1, 2), offsetGroups = randomInt(1, 3), taps = Shape(window.kernel).total();
            const std::vector<Tensor> inputs = {
                randomTensor(RandomWindow::shapeOf(2, 6, window.image), type),
                randomTensor(RandomWindow::shapeOf(4, 6 / groups, window.kernel), type),
                randomTensor(RandomWindow::shapeOf(2, offsetGroups * taps * 2, window.output), type, -2, 2),
                randomTensor({4}, type),
                randomTensor(RandomWindow::shapeOf(2, offsetGroups * taps, window.output), type)};
            const Elements x(inputs[0]), w(inputs[1]), offset(inputs[2]), bias(inputs[3]), mask(inputs[4]);
            const Tensor want =
                tabulate(DataType::Float64, RandomWindow::shapeOf(2, 4, window.output), [&](const Position& at) {
                    double sum = bias[{at[1]}];
                    forEachPosition({window.kernel[0], window.kernel[1], 6 / groups}, [&](const Position& tap) {
                        const int64_t channel = at[1] * groups / 4 * (6 / groups) + tap[2];
                        const int64_t plane = channel * offsetGroups / 6 * taps + tap[0] * window.kernel[1] + tap[1];
                        const auto moved = [&](int64_t axis) {
                            return static_cast<double>(window.sourceOf(at, tap)[axis + 2]) +
                                   offset[{at[0], 2 * plane + axis, at[2], at[3]}];
                        };
                        sum += w[{at[1], tap[2], tap[0], tap[1]}] * mask[{at[0], plane, at[2], at[3]}] *
                               sampled(x, at[0], channel, moved(0), moved(1), "linear",
                                       [](int64_t pixel, size_t) { return pixel; });
                    });
                    return sum;
                });
            Attributes attributes = window.attributes();
            attributes.insert(attributes.end(), {{"group", groups}, {"offset_group", offsetGroups}});
            CHECK_THAT(runInRandomLayouts({"DeformConv", inputs, attributes, 19})[0], IsCloseTo(want, 1e-5));
        }
    });
}

}  // namespace
}  // namespace gyre::test
