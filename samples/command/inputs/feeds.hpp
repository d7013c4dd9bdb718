#pragma once

// What a stream is fed from. A video or a sound is decoded as it is needed, and never held whole.

#include "inputs/pictures.hpp"
#include "inputs/sound.hpp"

namespace gyre::command {

/// One input's values, which are handed out along an axis. Frames lie along an extra first axis, and are taken
/// one at a time.
struct Feed {
    std::string name;
    /// Of the whole, where `isWhole`. Otherwise of a first part: the length is known only at the end.
    Shape shape;
    bool isWhole = false;
    /// The positions along the axis in a second, or 0 where that is unknown.
    double rate = 0;
    /// Gives the next `count` positions along the axis, or as many as are left. Tensor() after the last.
    std::function<Tensor(std::size_t axis, std::int64_t count)> take;
};

Feed tensorFeed(const NamedTensor& whole);

/// A video's frames. For a sequence they are joined along the axis, which must be none of the picture's own.
Feed videoFeed(const std::string& name, const Media& video, const PictureFitter& fit, bool isSequence);

/// A sound's samples, for a sequence that is cut into chunks of this length.
Feed sampleFeed(const std::string& name, SoundFitter sound, double rate, std::int64_t chunk);
/// A sound as frames of the input's length, `hop` samples apart, or side by side if that is 0.
Feed soundFrameFeed(const std::string& name, SoundFitter sound, double rate, std::int64_t hop);

}  // namespace gyre::command
