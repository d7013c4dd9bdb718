#include "inputs/pictures.hpp"

#include <gyre/blob.hpp>

#include <opencv2/imgproc.hpp>

#include <array>
#include <cmath>

namespace gyre::command {
namespace {

/// As many as OpenCV will decode.
constexpr double kMostPixels = 1 << 30;

double forChannel(const std::vector<double>& values, int channel, double otherwise) {
    return values.empty() ? otherwise : values[values.size() == 1 ? 0 : channel];
}

}  // namespace

PictureFitter::PictureFitter(const TensorInfo& input, const PictureOptions& options)
    : input_(input), options_(options), shape_(input.shape.value_or(Shape{1, 3, -1, -1})) {
    input_.type = typeFor(input);
    findLayout();
    const std::string described = fmt::format("the input '{}' is {}", input.name, toString(input));
    if (options.width > 0) {
        const auto clashes = [](std::int64_t fixed, int size) { return fixed >= 0 && fixed != size; };
        if (clashes(shape_[heightAxis_], options.height) || clashes(shape_[heightAxis_ + 1], options.width)) {
            failInput("--size is {} wide and {} high, but {}", options.width, options.height, described);
        }
        shape_[heightAxis_] = options.height;
        shape_[heightAxis_ + 1] = options.width;
    }
    if (channels_ == 1 && (options.mean.size() > 1 || options.deviation.size() > 1)) {
        failInput("{}, which is grey: give --mean and --std one number each", described);
    }
    if (options.normalizes() && !isFloat(input_.type)) {
        failInput("{}, which takes the pixels as they are: leave out --scale, --mean and --std", described);
    }
}

void PictureFitter::findLayout() {
    const std::size_t rank = shape_.size();
    const auto holdsChannels = [&](std::size_t axis) { return shape_[axis] == 1 || shape_[axis] == 3; };
    const auto refuse = [&] {
        failInput(
            "the input '{}' is {}, which shows no place for a picture's 1 or 3 channels, as in [1, 3, height, width] "
            "or [1, height, width, 3]; --shape sets free sizes",
            input_.name, toString(input_));
    };
    if (rank < 3) refuse();
    heightAxis_ = rank - 2;
    if (holdsChannels(rank - 3) && !(shape_[rank - 3] == 1 && shape_[rank - 1] == 3)) {
        // [N, 3, 1, H, W] is one frame of a clip in colour.
        channelAxis_ = rank == 5 && shape_[1] == 3 && shape_[2] == 1 ? 1 : rank - 3;
    } else if (holdsChannels(rank - 1)) {
        channelAxis_ = rank - 1;
        heightAxis_ = rank - 3;
    } else if (rank == 5 && holdsChannels(1)) {
        channelAxis_ = 1;
    } else if (rank > 3 && shape_[rank - 3] < 0) {
        channelAxis_ = rank - 3;
    } else {
        refuse();
    }
    channels_ = shape_[channelAxis_] == 1 ? 1 : 3;
}

cv::Size PictureFitter::sizeFor(cv::Size own) const {
    auto height = static_cast<double>(shape_[heightAxis_]);
    auto width = static_cast<double>(shape_[heightAxis_ + 1]);
    if (height < 0 && width < 0) return own;
    if (height < 0) height = std::max(1.0, std::round(width / own.aspectRatio()));
    if (width < 0) width = std::max(1.0, std::round(height * own.aspectRatio()));
    // To be cropped, a picture is first scaled until it covers the size.
    const double zoom = std::max(width / own.width, height / own.height);
    const double pixels = options_.crop ? zoom * zoom * own.width * own.height : width * height;
    if (width * height < 1 || pixels > kMostPixels) {
        failInput("a picture of {} x {} can't be resized to {} x {} for the input '{}': the limit is 1 to {} pixels",
                  own.width, own.height, width, height, input_.name, kMostPixels);
    }
    return {static_cast<int>(width), static_cast<int>(height)};
}

Tensor PictureFitter::operator()(const cv::Mat& picture) const {
    const cv::Size size = sizeFor(picture.size());
    cv::Mat grey;
    if (channels_ == 1) cv::cvtColor(picture, grey, cv::COLOR_BGR2GRAY);
    const cv::Mat planes =
        blobFromImage(channels_ == 1 ? grey : picture, 1, size, {}, options_.rgb, options_.crop, CV_8U);

    Shape shape(std::vector<std::int64_t>(shape_.size(), 1));
    shape[channelAxis_] = channels_;
    shape[heightAxis_] = size.height;
    shape[heightAxis_ + 1] = size.width;
    Tensor values(DataType::Float32, shape);
    float* const target = values.data<float>();
    const std::int64_t area = size.area();
    const bool isInterleaved = channelAxis_ > heightAxis_;
    for (int channel = 0; channel < channels_; ++channel) {
        const double scale = options_.scale.value_or(1);
        const double mean = forChannel(options_.mean, channel, 0);
        const double deviation = forChannel(options_.deviation, channel, 1);
        std::array<float, 256> table{};
        for (int pixel = 0; pixel < 256; ++pixel) table[pixel] = static_cast<float>((pixel * scale - mean) / deviation);
        const std::uint8_t* pixels = planes.ptr(0, channel);
        for (std::int64_t k = 0; k < area; ++k) {
            target[isInterleaved ? k * channels_ + channel : channel * area + k] = table[pixels[k]];
        }
    }
    // The Net converts these to the input's own type, and refuses a value that doesn't fit.
    return isFloat(input_.type) ? values : values.convertedTo(DataType::UInt8);
}

}  // namespace gyre::command
