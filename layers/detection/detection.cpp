// Operators on boxes.

#include "layers/families.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gyre::engine {
namespace {

/// Pools each region of a channels-last X [N, C, H, W] into a grid of bins: Y is [regions, C, rows, columns].
class RegionLayer : public Layer {
protected:
    enum Input { X, Regions };

    explicit RegionLayer(NodeReader& node) : scale_(node.number("spatial_scale", 1)) {}

    MemoryShapes binsFor(const Inputs& in, int64_t regionLength, int64_t rows, int64_t columns) const {
        const int64_t channels = in.dims<4>(X, "[N, C, H, W]")[1];
        const int64_t regions = in.dims<2>(Regions)[0];
        in.expect(Regions, {regions, regionLength}, "[regions, coordinates]");
        in.expectSameType(Regions, X);
        const Shape shape{regions, channels, rows, columns};
        return {.outputs = {{in[X].type, shape, channelsLastStrides(shape)}}, .access = {Access::ChannelsLast}};
    }

    template <typename T>
    static const T* imageAt(const TensorView& x, double index) {
        if (!(index >= 0 && index < static_cast<double>(x.shape[0]))) {
            failInput("the batch index {} is out of range [0, {}]", index, x.shape[0] - 1);
        }
        return x.as<T>() + static_cast<int64_t>(index) * totalOf(x.shape, 1, 4);
    }

    /// Calls `poolBin(region, row, column, T* channels)` for each bin.
    template <typename PoolBin>
    static void forEachBin(const ForwardArgs& args, const PoolBin& poolBin) {
        const Shape& shape = args.out[0].shape;
        const int64_t bins = shape[2] * shape[3];
        args.pool.parallelFor(shape[0] * bins, static_cast<double>(10 * shape[1]),
                              [&](int64_t first, int64_t last, int) {
                                  visitFloat(args.out[0].type, [&]<typename T>(T) {
                                      for (int64_t bin = first; bin < last; ++bin) {
                                          poolBin(bin / bins, bin % bins / shape[3], bin % shape[3],
                                                  args.out[0].as<T>() + bin * shape[1]);
                                      }
                                  });
                              });
    }

    /// A region's corner in pixels of X.
    template <typename T>
    T scaled(T coordinate) const {
        const T pixel = coordinate * scale_;
        if (!(std::abs(pixel) < 0x1p31)) failInput("a region has the coordinate {}, expected less than 2^31", pixel);
        return pixel;
    }

private:
    float scale_;
};

class RoiAlignLayer final : public RegionLayer {
public:
    explicit RoiAlignLayer(NodeReader& node)
        : RegionLayer(node),
          takesMax_(node.choice<int>("mode", {"avg", "max"}) == 1),
          halfPixel_(node.opset() >= 16 &&
                     node.choice<int>("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0),
          rows_(node.integer("output_height", 1)),
          columns_(node.integer("output_width", 1)),
          samples_(node.integer("sampling_ratio", 0)) {
        if (rows_ < 1 || columns_ < 1) failModel("the output is {} x {}, expected at least 1 x 1", rows_, columns_);
        if (samples_ < 0 || samples_ > kMostSamples) {
            failModel("sampling_ratio is {}, expected 0 to {}", samples_, kMostSamples);
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        MemoryShapes memory = binsFor(in, 4, rows_, columns_);
        in.expectType(kBatchIndices, kIndices);
        in.expect(kBatchIndices, {in[Regions].shape[0]}, "[regions]");
        return memory;
    }

    void forward(const ForwardArgs& args) override {
        const Inputs& in = args.in;
        const int64_t channels = in[X].shape[1], height = in[X].shape[2], width = in[X].shape[3];
        forEachBin(args, [&]<typename T>(int64_t region, int64_t row, int64_t column, T* result) {
            const T* image = imageAt<T>(in[X], static_cast<double>(indexAt(in[kBatchIndices], region)));
            const T* box = in[Regions].as<T>() + region * 4;
            const Samples<T> down = samplesOf(box[1], box[3], rows_, row, height);
            const Samples<T> across = samplesOf(box[0], box[2], columns_, column, width);
            const bool allInside = down.count > 0 && across.count > 0 && down.last - down.first == down.count &&
                                   across.last - across.first == across.count;
            std::fill_n(result, channels, takesMax_ && allInside ? -std::numeric_limits<T>::infinity() : 0);
            for (int64_t y = down.first; y < down.last; ++y) {
                for (int64_t x = across.first; x < across.last; ++x) {
                    for (const auto& [top, rowWeight] : down.neighbours(y)) {
                        for (const auto& [left, columnWeight] : across.neighbours(x)) {
                            add(image + (top * width + left) * channels, rowWeight * columnWeight, result, channels);
                        }
                    }
                }
            }
            const auto count = static_cast<T>(std::max<int64_t>(down.count * across.count, 1));
            for (int64_t c = 0; c < channels && !takesMax_; ++c) result[c] /= count;
        });
    }

private:
    static constexpr size_t kBatchIndices = 2;
    /// Along each axis of a bin. Exporters write 0 to 4, and the time grows with the square.
    static constexpr int64_t kMostSamples = 1024;

    /// The evenly spaced samples of a bin along one axis. Those in [first, last) are near enough to the image to count.
    template <typename T>
    struct Samples {
        T position(int64_t k) const { return start + (static_cast<T>(k) + T{0.5}) * length / static_cast<T>(count); }
        bool isNear(int64_t k) const { return position(k) >= -1 && position(k) <= static_cast<T>(size); }

        /// Two pixels and their weights.
        std::array<std::pair<int64_t, T>, 2> neighbours(int64_t k) const {
            const T place = std::clamp<T>(position(k), 0, static_cast<T>(size - 1));
            const int64_t low = std::min(static_cast<int64_t>(place), size - 1);
            const T fraction = place - static_cast<T>(low);
            return {{{low, 1 - fraction}, {std::min(low + 1, size - 1), fraction}}};
        }

        T start;
        T length;
        int64_t size;
        int64_t count = 0;
        int64_t first = 0;
        int64_t last = 0;
    };

    template <typename T>
    Samples<T> samplesOf(T low, T high, int64_t bins, int64_t bin, int64_t size) const {
        const T shift = halfPixel_ ? T{0.5} : 0;
        const T start = scaled(low) - shift, extent = scaled(high) - shift - start;
        const T length = (halfPixel_ ? extent : std::max<T>(extent, 1)) / static_cast<T>(bins);
        Samples<T> samples{start + static_cast<T>(bin) * length, length, size};
        samples.count = samples_ > 0 ? samples_ : std::max<int64_t>(static_cast<int64_t>(std::ceil(length)), 0);
        if (samples.count > std::max(kMostSamples, 16 * size)) {
            failInput("a region's bins span {} pixels, but X has only {} along that axis", length, size);
        }
        samples.last = size == 0 ? 0 : samples.count;
        while (samples.first < samples.last && !samples.isNear(samples.first)) ++samples.first;
        while (samples.first < samples.last && !samples.isNear(samples.last - 1)) --samples.last;
        return samples;
    }

    /// ONNX's maximum is over the weighted neighbours, not over their sums.
    template <typename T>
    void add(const T* pixel, T weight, T* result, int64_t channels) const {
        if (takesMax_) {
            for (int64_t c = 0; c < channels; ++c) result[c] = std::max(result[c], weight * pixel[c]);
        } else {
            for (int64_t c = 0; c < channels; ++c) result[c] += weight * pixel[c];
        }
    }

    bool takesMax_;
    bool halfPixel_;
    int64_t rows_;
    int64_t columns_;
    int64_t samples_;
};

class MaxRoiPoolLayer final : public RegionLayer {
public:
    explicit MaxRoiPoolLayer(NodeReader& node)
        : RegionLayer(node), bins_(node.required<std::vector<int64_t>>("pooled_shape")) {
        if (bins_.size() != 2 || bins_[0] < 1 || bins_[1] < 1) {
            failModel("pooled_shape is {}, expected a height and a width of 1 or more", bins_);
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override { return binsFor(in, 5, bins_[0], bins_[1]); }

    void forward(const ForwardArgs& args) override {
        const Inputs& in = args.in;
        const int64_t channels = in[X].shape[1], height = in[X].shape[2], width = in[X].shape[3];
        forEachBin(args, [&]<typename T>(int64_t region, int64_t row, int64_t column, T* result) {
            const T* box = in[Regions].as<T>() + region * 5;
            const T* image = imageAt<T>(in[X], box[0]);
            const auto [top, bottom] = pixelsOf(box[2], box[4], bins_[0], row, height);
            const auto [left, right] = pixelsOf(box[1], box[3], bins_[1], column, width);
            std::fill_n(result, channels, top < bottom && left < right ? -std::numeric_limits<T>::infinity() : 0);
            for (int64_t y = top; y < bottom; ++y) {
                for (int64_t x = left; x < right; ++x) {
                    const T* pixel = image + (y * width + x) * channels;
                    for (int64_t c = 0; c < channels; ++c) result[c] = std::max(result[c], pixel[c]);
                }
            }
        });
    }

private:
    /// The first pixel of a bin along one axis, and the one past its last.
    template <typename T>
    std::pair<int64_t, int64_t> pixelsOf(T low, T high, int64_t bins, int64_t bin, int64_t size) const {
        const T start = std::round(scaled(low));
        const T length = std::max<T>(std::round(scaled(high)) - start + 1, 1) / static_cast<T>(bins);
        const auto inImage = [&](T pixel) { return std::clamp<int64_t>(static_cast<int64_t>(start + pixel), 0, size); };
        return {inImage(std::floor(static_cast<T>(bin) * length)),
                inImage(std::ceil(static_cast<T>(bin + 1) * length))};
    }

    Shape bins_;
};

class NonMaxSuppressionLayer final : public LayerWithoutForward {
public:
    explicit NonMaxSuppressionLayer(NodeReader& node) : centred_(node.flag("center_point_box")) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const auto [batch, classes, count] = in.dims<3>(Scores, "[batch, classes, boxes]");
        in.expect(Boxes, {batch, count, 4}, "[batch, boxes, 4]");
        in.expectType(Limit, kIndices);
        for (const size_t input : {Scores, OverlapThreshold, ScoreThreshold}) in.expectSameType(input, Boxes);
        for (const size_t input : {Limit, OverlapThreshold, ScoreThreshold}) {
            if (in.has(input) && in[input].total() > 1)
                failInput("{} is {}, expected a scalar", in.name(input), in[input]);
        }
        return {.sizeDependsOnData = true};
    }

    std::vector<Tensor> forwardDynamic(const DynamicArgs& args) override {
        const Inputs& in = args.in;
        const auto given = [&](size_t input) { return in.has(input) && in[input].total() == 1; };
        const int64_t limit = given(Limit) ? indexAt(in[Limit], 0) : 0;
        const float mostOverlap = given(OverlapThreshold) ? *in[OverlapThreshold].as<float>() : 0;
        if (!(mostOverlap >= 0 && mostOverlap <= 1)) failInput("iou_threshold is {}, expected 0 to 1", mostOverlap);

        const int64_t classes = in[Scores].shape[1], count = in[Scores].shape[2];
        std::vector<int64_t> selected, candidates;
        std::vector<Box> kept;
        for (int64_t list = 0; list * count < in[Scores].total() && limit > 0; ++list) {
            const float* scores = in[Scores].as<float>() + list * count;
            candidates.clear();
            for (int64_t k = 0; k < count; ++k) {
                if (given(ScoreThreshold) ? scores[k] > *in[ScoreThreshold].as<float>() : !std::isnan(scores[k])) {
                    candidates.push_back(k);
                }
            }
            // A heap, since the limit is usually reached long before the last candidate.
            const auto worse = [&](int64_t a, int64_t b) {
                return scores[a] != scores[b] ? scores[a] < scores[b] : a > b;
            };
            std::make_heap(candidates.begin(), candidates.end(), worse);
            for (kept.clear(); !candidates.empty() && std::ssize(kept) < limit; candidates.pop_back()) {
                std::pop_heap(candidates.begin(), candidates.end(), worse);
                const Box box = boxAt(in[Boxes].as<float>() + (list / classes * count + candidates.back()) * 4);
                const auto suppresses = [&](const Box& other) { return box.overlap(other) > mostOverlap; };
                if (std::any_of(kept.begin(), kept.end(), suppresses)) continue;
                kept.push_back(box);
                selected.insert(selected.end(), {list / classes, list % classes, candidates.back()});
            }
        }
        Tensor result = args.allocate(DataType::Int64, {std::ssize(selected) / 3, 3});
        std::copy(selected.begin(), selected.end(), result.data<int64_t>());
        return {result};
    }

private:
    enum Input { Boxes, Scores, Limit, OverlapThreshold, ScoreThreshold };

    struct Box {
        float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

        /// Intersection over union.
        float overlap(const Box& other) const {
            float shared = 1;
            for (const size_t axis : {0, 1}) {
                const float length = std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
                if (length <= 0) return 0;
                shared *= length;
            }
            return shared / (area() + other.area() - shared);
        }

        std::array<float, 2> low;
        std::array<float, 2> high;
    };

    Box boxAt(const float* values) const {
        Box box{};
        for (const size_t axis : {0, 1}) {
            const float first = values[axis], second = values[axis + 2];
            box.low[axis] = centred_ ? first - second / 2 : std::min(first, second);
            box.high[axis] = centred_ ? first + second / 2 : std::max(first, second);
        }
        return box;
    }

    bool centred_;
};

}  // namespace

void registerDetectionLayers(Registry& registry) {
    registry.add<RoiAlignLayer>({.name = "RoiAlign", .inputs = "X rois batch_indices", .since = 10});
    registry.add<MaxRoiPoolLayer>({"MaxRoiPool", "X rois"});
    registry.add<NonMaxSuppressionLayer>(
        {.name = "NonMaxSuppression",
         .inputs = "boxes scores max_output_boxes_per_class? iou_threshold? score_threshold?",
         .outputs = "selected_indices",
         .types = typeSet(DataType::Float32),
         .since = 10});
}

}  // namespace gyre::engine
