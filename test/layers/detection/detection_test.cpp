#include "reference/positions.hpp"
#include "support/catch.hpp"
#include "support/layouts.hpp"
#include "support/tensors.hpp"

#include <cmath>

namespace gyre::test {
namespace {

using reference::Elements, reference::Position, reference::tabulate;

/// A plane for each image and channel, on which interpolation is exact.
double planeAt(int64_t image, int64_t channel, double y, double x) {
    return static_cast<double>(100 * image + 10 * channel) + 2 * y + x;
}

Tensor planes(DataType type) {
    return tabulate(type, {2, 3, 8, 10}, [](const Position& at) {
        return planeAt(at[0], at[1], static_cast<double>(at[2]), static_cast<double>(at[3]));
    });
}

TEST_CASE("RoiAlign's average over a plane is its value at each bin's centre", "[detection]") {
    const int opset = GENERATE(10, 16), samples = GENERATE(0, 3);
    const DataType type = GENERATE(DataType::Float32, DataType::Float64);
    const Tensor regions = floats({2, 4}, {2, 3, 17, 13, 5.5, 1.25, 9, 12}).convertedTo(type);
    const Elements corners(regions);
    const Tensor want = tabulate(DataType::Float64, {2, 3, 2, 3}, [&](const Position& at) {
        const auto centre = [&](int64_t axis, int64_t bin, double bins) {
            const double low = corners[{at[0], axis}] / 2, high = corners[{at[0], axis + 2}] / 2;
            return low + (high - low) * (static_cast<double>(bin) + 0.5) / bins - (opset >= 16 ? 0.5 : 0);
        };
        return planeAt(1 - at[0], at[1], centre(1, at[2], 2), centre(0, at[3], 3));
    });
    const Attributes attributes = {
        {"output_height", 2}, {"output_width", 3}, {"spatial_scale", 0.5}, {"sampling_ratio", samples}};
    CHECK_THAT(runInRandomLayouts({"RoiAlign", {planes(type), regions, ints({1, 0})}, attributes, opset})[0],
               IsCloseTo(want, 1e-6));
}

TEST_CASE("RoiAlign takes 0 outside the image, and refuses wild regions", "[detection]") {
    const auto align = [](const Floats& region, int64_t image = 0, const std::string& mode = "avg") {
        return runOperator("RoiAlign", {floats({1, 1, 1, 2}, {-4, -8}), floats({1, 4}, region), ints({image})},
                           {{"mode", mode}});
    };
    CHECK(*align({0, 0, 2, 1}).data<float>() == -6);
    CHECK(*align({1, 0, 5, 1}).data<float>() == -4);
    CHECK(*align({50, 50, 52, 52}, 0, "max").data<float>() == 0);
    CHECK_REFUSED(align({0, 0, 1, 1}, 1), Error, "batch index 1", "[0, 0]");
    CHECK_REFUSED(align({0, 0, NAN, 1}), Error, "coordinate nan");
    CHECK_REFUSED(align({0, 0, 1e9F, 1}), Error, "bins span");
}

TEST_CASE("MaxRoiPool takes the largest pixel of each bin", "[detection]") {
    const Tensor regions = floats({2, 5}, {1, 2, 0, 6, 3, 0, 8, 6, 13, 9});
    const Tensor want = tabulate(DataType::Float32, {2, 3, 2, 2}, [](const Position& at) {
        if (at[0] == 0) return planeAt(1, at[1], at[2] == 0 ? 1 : 3, at[3] == 0 ? 4 : 6);
        return at[2] == 0 && at[3] == 0 ? planeAt(0, at[1], 7, 9) : 0;
    });
    CHECK_THAT(
        runInRandomLayouts({"MaxRoiPool", {planes(DataType::Float32), regions}, {{"pooled_shape", Ints{2, 2}}}})[0],
        IsEqualTo(want));
}

TEST_CASE("NonMaxSuppression keeps the best of overlapping boxes in each class", "[detection]") {
    // The first two overlap by 1/3. The second has its corners swapped.
    const Tensor boxes = floats({1, 4, 4}, {0, 0, 2, 2, 2, 3, 0, 1, 5, 5, 6, 6, 8, 8, 9, 9});
    const Tensor scores = floats({1, 2, 4}, {0.8F, 0.9F, 0.5, 0.5, 0.7F, 0.1F, NAN, 0.2F});
    const auto select = [&](int64_t limit, float overlap, const Tensor& threshold = {}) {
        return runOperator("NonMaxSuppression", {boxes, scores, ints({limit}), scalar(overlap), threshold})
            .toVector<int64_t>();
    };
    CHECK(select(9, 0.3F) == Ints{0, 0, 1, 0, 0, 2, 0, 0, 3, 0, 1, 0, 0, 1, 3});
    CHECK(select(2, 0.4F) == Ints{0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 1, 3});
    CHECK(select(9, 0.3F, scalar(0.5F)) == Ints{0, 0, 1, 0, 1, 0});
    CHECK(runOperator("NonMaxSuppression", {boxes, scores}).shape() == Shape{0, 3});
    CHECK_THAT(runOperator("NonMaxSuppression",
                           {floats({1, 2, 4}, {0, 0, 2, 2, 1.5, 0, 2, 2}), counting({1, 1, 2}), ints({2})},
                           {{"center_point_box", 1}}),
               IsEqualTo(ints({0, 0, 1}).reshaped({1, 3})));
    CHECK_REFUSED(select(1, 1.5), Error, "iou_threshold is 1.5");
}

}  // namespace
}  // namespace gyre::test
