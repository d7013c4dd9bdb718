#pragma once

#include "common.hpp"

namespace gyre::command {

/// Turns 8-bit BGR pictures into values for one input, in the layout that its declared shape shows.
class PictureFitter {
public:
    /// It is an error if the input can't hold a picture, or the options contradict it.
    PictureFitter(const TensorInfo& input, const PictureOptions& options);

    /// Every axis but those of the channels, the height and the width has size 1.
    Tensor operator()(const cv::Mat& picture) const;

    /// Whether this axis holds the channels, the height or the width.
    bool spans(std::size_t axis) const {
        return axis == channelAxis_ || axis == heightAxis_ || axis == heightAxis_ + 1;
    }

private:
    void findLayout();
    cv::Size sizeFor(cv::Size own) const;

    TensorInfo input_;
    PictureOptions options_;
    /// Free sizes are -1.
    Shape shape_;
    std::size_t channelAxis_ = 0;
    /// The width's axis comes next.
    std::size_t heightAxis_ = 0;
    int channels_ = 3;
};

}  // namespace gyre::command
