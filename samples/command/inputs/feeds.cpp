#include "inputs/feeds.hpp"

#include "positions.hpp"

#include <utility>

namespace gyre::command {

Feed tensorFeed(const NamedTensor& whole) {
    auto take = [tensor = whole.tensor, first = std::int64_t{0}](std::size_t axis, std::int64_t count) mutable {
        count = std::min(count, tensor.shape()[axis] - first);
        return count == 0 ? Tensor() : cut(tensor, axis, std::exchange(first, first + count), count);
    };
    return {.name = whole.name, .shape = whole.tensor.shape(), .isWhole = true, .take = take};
}

Feed videoFeed(const std::string& name, const Media& video, const PictureFitter& fit, bool isSequence) {
    const auto read = [=] {
        const cv::Mat picture = video.read();
        return picture.empty() ? Tensor() : isSequence ? fit(picture) : withLeadingAxis(fit(picture));
    };
    Tensor first = read();
    auto take = [=, file = video.name](std::size_t axis, std::int64_t count) mutable {
        if (isSequence && fit.spans(axis)) {
            failInput("time is axis {} of '{}', which lies within a frame of {}: use --frames", axis, name, file);
        }
        Joiner frames(axis);
        for (std::int64_t k = 0; k < count; ++k) {
            const Tensor frame = isAbsent(first) ? read() : std::exchange(first, Tensor());
            if (isAbsent(frame)) break;
            if (!frames.fits(frame)) failInput("{}: the size of the frames changes: set one with --size", file);
            frames.append(frame);
        }
        return frames.take();
    };
    return {.name = name, .shape = first.shape(), .rate = video.rate, .take = take};
}

Feed sampleFeed(const std::string& name, SoundFitter sound, double rate, std::int64_t chunk) {
    const Shape shape = sound.shapeFor(chunk);
    auto take = [name, sound = std::move(sound)](std::size_t axis, std::int64_t count) mutable {
        if (axis != sound.axis()) {
            failInput("time is axis {} of '{}', but the samples lie along axis {}: use --frames", axis, name,
                      sound.axis());
        }
        return sound.take(count);
    };
    return {.name = name, .shape = shape, .rate = rate, .take = std::move(take)};
}

Feed soundFrameFeed(const std::string& name, SoundFitter sound, double rate, std::int64_t hop) {
    const std::int64_t length = sound.fixedLength();
    if (length < 0) failInput("the length of a frame of '{0}' is free: set it, as in --shape {0}=1x512", name);
    if (hop > length) failInput("--hop is {}, but a frame of '{}' has only {} samples", hop, name, length);
    if (hop == 0) hop = length;
    const Shape shape = withLeadingAxis(sound.shapeFor(length));
    auto take = [hop, sound = std::move(sound)](std::size_t /*axis*/, std::int64_t /*count*/) mutable {
        const Tensor frame = sound.takeFrame(hop);
        return isAbsent(frame) ? frame : withLeadingAxis(frame);
    };
    return {.name = name, .shape = shape, .rate = rate / static_cast<double>(hop), .take = std::move(take)};
}

}  // namespace gyre::command
