#include "inputs/sound.hpp"

#include <algorithm>

namespace gyre::command {

SoundFitter::SoundFitter(Media sound, const TensorInfo& input)
    : sound_(std::move(sound)), input_(input), shape_(input.shape.value_or(Shape{1, -1})) {
    std::vector<std::size_t> longAxes;
    std::vector<std::size_t> freeAxes;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        if (shape_[axis] > 1) longAxes.push_back(axis);
        if (shape_[axis] < 0) freeAxes.push_back(axis);
    }
    // In [batch, time, 80] or [1, 2, time] the fixed axis holds features or channels. A free batch comes first.
    const bool hasFeatures = !longAxes.empty() && !freeAxes.empty() && freeAxes.back() > 0;
    const bool takesFloats = isFloat(typeFor(input));
    if (longAxes.size() > 1 || hasFeatures || (longAxes.empty() && freeAxes.empty()) || !takesFloats) {
        failInput("{} is a sound, which gives one channel of float samples, but the input '{}' is {}", sound_.name,
                  input.name, toString(input));
    }
    axis_ = longAxes.empty() ? freeAxes.back() : longAxes.front();
}

Shape SoundFitter::shapeFor(std::int64_t samples) const {
    Shape shape(std::vector<std::int64_t>(shape_.size(), 1));
    shape[axis_] = samples;
    return shape;
}

std::vector<float> SoundFitter::read(std::int64_t count) {
    std::vector<float> samples;
    while (std::ssize(samples) < count) {
        if (used_ == block_.cols) {
            block_ = sound_.read();
            used_ = 0;
            if (block_.empty()) break;
        }
        const auto taken = static_cast<int>(std::min<std::int64_t>(count - std::ssize(samples), block_.cols - used_));
        samples.insert(samples.end(), block_.ptr<float>() + used_, block_.ptr<float>() + used_ + taken);
        used_ += taken;
    }
    return samples;
}

Tensor SoundFitter::take(std::int64_t count) {
    const std::vector<float> samples = read(count);
    return samples.empty() ? Tensor() : Tensor(shapeFor(std::ssize(samples)), samples);
}

Tensor SoundFitter::takeAll() {
    const std::int64_t length = fixedLength();
    const std::vector<float> samples = read(length < 0 ? INT64_MAX : length);
    if (length >= 0 && (std::ssize(samples) < length || !read(1).empty())) {
        failInput("{} has {} samples than the {} that the input '{}' takes: gyre stream --frames cuts and pads a sound",
                  sound_.name, std::ssize(samples) < length ? "fewer" : "more", length, input_.name);
    }
    return {shapeFor(std::ssize(samples)), samples};
}

Tensor SoundFitter::takeFrame(std::int64_t hop) {
    std::vector<float> fresh = read(hop);
    if (fresh.empty()) return {};
    Tensor frame(DataType::Float32, shapeFor(fixedLength()));
    float* const samples = frame.data<float>();
    if (!frame_.empty()) std::copy(frame_.begin() + hop, frame_.end(), samples);
    std::ranges::copy(fresh, samples + fixedLength() - hop);
    frame_ = frame.toVector<float>();
    return frame;
}

}  // namespace gyre::command
