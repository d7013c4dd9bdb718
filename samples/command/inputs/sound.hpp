#pragma once

#include "common.hpp"
#include "plugins.hpp"

namespace gyre::command {

/// Deals out a sound's samples as values for one input. They lie along the one axis whose size is fixed above 1, or
/// else along the last free axis. Every other axis has size 1.
class SoundFitter {
public:
    /// It is an error if the input can't hold samples.
    SoundFitter(Media sound, const TensorInfo& input);

    std::size_t axis() const { return axis_; }
    /// The number of samples that the input takes, or -1 where that is free.
    std::int64_t fixedLength() const { return shape_[axis_]; }
    Shape shapeFor(std::int64_t samples) const;

    /// The next `count` samples, or as many as are left. Tensor() after the last.
    Tensor take(std::int64_t count);
    /// All of the sound, which must have the input's fixed length if there is one.
    Tensor takeAll();
    /// The next frame of the fixed length, which ends with `hop` new samples. Silence stands for what lies before the
    /// sound's start and after its end. Tensor() after the last.
    Tensor takeFrame(std::int64_t hop);

private:
    std::vector<float> read(std::int64_t count);

    Media sound_;
    TensorInfo input_;
    Shape shape_;
    std::size_t axis_ = 0;
    /// The decoder's latest samples, of which `used_` have been dealt out.
    cv::Mat block_;
    int used_ = 0;
    std::vector<float> frame_;
};

}  // namespace gyre::command
