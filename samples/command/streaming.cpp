#include "streaming.hpp"

#include "positions.hpp"
#include "progress.hpp"

#include <algorithm>

namespace gyre::command {
namespace {

/// The shape of the sequence, with the sizes that the model fixes in place of its own.
Shape frameShape(const Net& net, const Feed& sequence) {
    Shape shape = sequence.shape;
    for (const TensorInfo& input : net.inputs()) {
        if (input.name != sequence.name || !input.shape || input.shape->size() != shape.size()) continue;
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            if ((*input.shape)[axis] >= 0) shape[axis] = (*input.shape)[axis];
        }
    }
    return shape;
}

void refuseDelay(const StreamInfo& info) {
    for (const StreamInfo::Output& output : info.outputs) {
        if (output.delay == 0) continue;
        failInput("the output '{}' looks ahead, so its positions don't line up with the frames: use --sequence",
                  output.name);
    }
}

Outputs takeAll(std::map<std::size_t, Joiner>& joiners) {
    Outputs outputs;
    for (auto& [number, joiner] : joiners) outputs[number] = {joiner.type(), joiner.shape(), joiner.take()};
    return outputs;
}

}  // namespace

Stream openStream(const Net& net, const std::vector<std::string>& frames, const std::vector<NamedTensor>& inputs,
                  const StreamingOptions& options) {
    StreamOptions roles{.frames = frames,
                        .carriedLayers = options.carriedLayers,
                        .timeAxes = options.timeAxes,
                        .independentFrames = options.independentFrames};
    if (const auto forAll = roles.timeAxes.extract("")) {
        for (const std::string& frame : frames) roles.timeAxes.try_emplace(frame, forAll.mapped());
    }
    for (const NamedTensor& input : inputs) roles.inputs[input.name] = input.tensor;
    for (const auto& [input, output] : options.pairs) roles.state.push_back({input, output});
    return net.openStream(roles);
}

std::size_t timeAxisOf(const StreamInfo& info, const std::string& frame) {
    if (!info.obstacle.empty()) throw InputError(info.obstacle);
    for (const StreamInfo::Input& input : info.inputs) {
        if (input.name == frame && input.timeAxis >= 0) return static_cast<std::size_t>(input.timeAxis);
    }
    failInput("the time axis of '{}' is unknown, so it can't be cut: name it with --axis, or use gyre stream --frames",
              frame);
}

Feeder::Feeder(const Net& net, const Stream& stream, std::vector<Feed> feeds, std::int64_t chunk)
    : feeds_(std::move(feeds)), chunk_(chunk), axes_(feeds_.size(), 0) {
    if (chunk == 0) {
        checkFrames();
        return;
    }
    std::vector<Shape> shapes;
    for (const Feed& feed : feeds_) shapes.push_back(frameShape(net, feed));
    info_ = stream.describe(shapes);
    for (std::size_t k = 0; k < feeds_.size(); ++k) axes_[k] = timeAxisOf(info_, feeds_[k].name);
}

void Feeder::checkFrames() const {
    for (std::size_t k = 0; k < feeds_.size(); ++k) {
        const Feed& feed = feeds_[k];
        if (feed.shape.empty() || feed.shape[0] == 0) {
            failInput("the frames of '{}' have the shape {}, expected one or more along the first axis", feed.name,
                      toString(feed.shape));
        }
        if (feed.isWhole && feeds_[0].isWhole && lengthOf(k) != lengthOf(0)) {
            failInput("'{}' has {} frames, but '{}' has {}", feed.name, lengthOf(k), feeds_[0].name, lengthOf(0));
        }
    }
}

std::int64_t Feeder::lengthOf(std::size_t feed) const {
    return feeds_[feed].isWhole ? feeds_[feed].shape[axes_[feed]] : -1;
}

std::int64_t Feeder::steps() const {
    const std::int64_t length = std::max<std::int64_t>(lengthOf(0), 0);
    return chunk_ == 0 ? length : (length + chunk_ - 1) / chunk_;
}

std::int64_t Feeder::shareOf(std::size_t feed, std::int64_t count) const {
    const std::int64_t first = lengthOf(0);
    const std::int64_t own = lengthOf(feed);
    if (first <= 0 || own < 0) return count;
    if (own * count % first != 0) {
        failInput("'{}' has {} positions and '{}' has {}, so {} of the first are no whole number of the second",
                  feeds_[0].name, first, feeds_[feed].name, own, count);
    }
    return own * count / first;
}

bool Feeder::next(std::vector<Tensor>& frames) {
    frames.resize(feeds_.size());
    frames[0] = feeds_[0].take(axes_[0], std::max<std::int64_t>(chunk_, 1));
    const bool hasEnded = isAbsent(frames[0]);
    for (std::size_t k = 1; k < feeds_.size(); ++k) {
        frames[k] = feeds_[k].take(axes_[k], hasEnded ? 1 : shareOf(k, frames[0].shape()[axes_[0]]));
        if (isAbsent(frames[k]) == hasEnded) continue;
        failInput("'{}' ends before '{}' does", feeds_[hasEnded ? 0 : k].name, feeds_[hasEnded ? k : 0].name);
    }
    if (hasEnded) return false;
    if (chunk_ == 0) {
        for (Tensor& frame : frames) frame = frame.reshaped(withoutLeadingAxis(frame.shape()));
    }
    return true;
}

std::vector<NamedTensor> Feeder::takeWhole() {
    std::vector<NamedTensor> sequences;
    for (std::size_t k = 0; k < feeds_.size(); ++k) {
        sequences.push_back({feeds_[k].name, feeds_[k].take(axes_[k], INT64_MAX)});
        if (isAbsent(sequences[k].tensor)) failInput("the sequence '{}' has no positions", feeds_[k].name);
    }
    return sequences;
}

Outputs streamFrames(const Net& net, Stream& stream, Feeder& feeder, std::int64_t mostKept, const Observer& observe) {
    std::map<std::size_t, Joiner> stacks;
    std::vector<Tensor> frames;
    std::vector<Tensor> parts;
    Progress progress(feeder.steps());
    for (std::int64_t index = 0; feeder.next(frames); ++index) {
        stream.step(frames, parts);
        if (index == 0) refuseDelay(stream.describe());
        for (std::size_t number = 0; number < parts.size(); ++number) {
            if (isAbsent(parts[number])) continue;
            const Tensor part = withLeadingAxis(parts[number]);
            Joiner& stack = stacks.try_emplace(number, 0, 1, mostKept).first->second;
            if (!stack.fits(part)) {
                failInput("the output '{}' can't be stacked: it is {} at frame {}, but was {}{} before; use --sequence",
                          net.outputs()[number].name, toString(parts[number]), index, toString(stack.type()),
                          toString(withoutLeadingAxis(stack.shape())));
            }
            stack.append(part);
            parts[number] = part;
        }
        observe(parts);
        progress.update(index + 1);
    }
    return takeAll(stacks);
}

Outputs streamSequences(Stream& stream, Feeder& feeder, std::int64_t mostKept, const Observer& observe) {
    const std::vector<StreamInfo::Output>& described = feeder.info().outputs;
    const auto hasTime = [](const StreamInfo::Output& output) { return output.timeAxis >= 0; };
    if (!feeder.info().equalsWhole && std::ranges::none_of(described, hasTime)) {
        failInput("no output is known to have an axis of time along which its parts could be joined: use --frames");
    }

    std::map<std::size_t, Joiner> joiners;
    std::vector<Tensor> latest(described.size());
    std::vector<Tensor> parts;
    const auto collect = [&] {
        for (std::size_t number = 0; number < parts.size(); ++number) {
            const StreamInfo::Output& output = described[number];
            if (isAbsent(parts[number])) continue;
            if (!hasTime(output)) {
                if (!parts[number].empty() || isAbsent(latest[number])) latest[number] = parts[number];
                parts[number] = {};
                continue;
            }
            Joiner& joiner = joiners.try_emplace(number, output.timeAxis, output.runs, mostKept).first->second;
            if (!joiner.fits(parts[number])) {
                failInput("the parts of the output '{}' don't join along axis {}", output.name, output.timeAxis);
            }
            joiner.append(parts[number]);
        }
        observe(parts);
    };
    std::vector<Tensor> frames;
    Progress progress(feeder.steps());
    for (std::int64_t done = 1; feeder.next(frames); ++done) {
        stream.step(frames, parts);
        collect();
        progress.update(done);
    }
    stream.flush(parts);
    collect();

    observe(latest);
    Outputs outputs = takeAll(joiners);
    for (std::size_t number = 0; number < latest.size(); ++number) {
        if (!isAbsent(latest[number]))
            outputs[number] = {latest[number].type(), latest[number].shape(), latest[number]};
    }
    return outputs;
}

}  // namespace gyre::command
