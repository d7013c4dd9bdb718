#include <gyre/tensor_io.hpp>

#include "dnn/conform_input.hpp"
#include "dnn/stream_impl.hpp"
#include "dnn/whole_file.hpp"
#include "importer/byte_source.hpp"
#include "runtime/stream/batch.hpp"
#include "runtime/stream/saved_state.hpp"

#include <algorithm>

namespace gyre {

using namespace engine;

namespace {

using Impl = StreamAccess::Impl;

/// One stream's part in a step.
struct Turn {
    Impl* stream;
    std::span<const Tensor> frames;
    std::vector<Tensor>* outputs;
};

void runTurns(std::span<const Turn> turns) {
    if (turns.size() == 1) return turns[0].stream->stepper.run();
    std::vector<Stepper*> steppers;
    steppers.reserve(turns.size());
    for (const Turn& turn : turns) steppers.push_back(&turn.stream->stepper);
    runTogether(steppers);
}

/// Calls `act` for each turn. Among several, a fault says whose it was.
void forEachTurn(std::span<const Turn> turns, FunctionRef<void(const Turn&)> act) {
    for (const Turn& turn : turns) {
        try {
            act(turn);
        } catch (...) {
            if (turns.size() == 1) throw;
            const CaughtFault caught = caughtFault();
            fail(caught.fault, fmt::format("stream {}: {}", &turn - turns.data(), caught.message));
        }
    }
}

void takeTurns(std::span<const Turn> turns) {
    try {
        forEachTurn(turns, [](const Turn& turn) { turn.stream->begin(turn.frames); });
        runTurns(turns);
        forEachTurn(turns, [](const Turn& turn) {
            turn.stream->stepper.settle();
            turn.outputs->resize(turn.stream->stepper.model().model().graph.outputs.size());
        });
    } catch (...) {
        for (const Turn& turn : turns) turn.stream->end();
        const CaughtFault caught = caughtFault();
        fail(caught.fault, caught.message);
    }
    for (const Turn& turn : turns) {
        turn.stream->stepper.commit(*turn.outputs);
        turn.stream->end();
    }
}

std::vector<Turn> turnsOf(const std::vector<Stream*>& streams, size_t frameCount) {
    if (frameCount != streams.size()) failInput("{} streams were given frames for {}", streams.size(), frameCount);
    std::vector<Stream*> sorted = streams;
    std::ranges::sort(sorted);
    if (std::ranges::count(sorted, nullptr) > 0) failInput("one of the streams is null");
    if (std::ranges::adjacent_find(sorted) != sorted.end()) failInput("a stream can't take two steps at once");
    std::vector<Turn> turns;
    turns.reserve(streams.size());
    for (Stream* stream : streams) turns.push_back({&StreamAccess::impl(*stream), {}, nullptr});
    return turns;
}

/// After a step into spareOutputs.
Tensor takeFirstOutput(Impl& stream) {
    std::vector<Tensor>& outputs = stream.spareOutputs;
    const auto first =
        std::ranges::find_if(outputs, [](const Tensor& output) { return output.type() != DataType::Undefined; });
    Tensor result = first != outputs.end() ? *first : outputs.empty() ? Tensor() : stream.stepper.results()[0].clone();
    outputs.clear();
    return result;
}

}  // namespace

void Stream::Impl::begin(std::span<const Tensor> frames) {
    const size_t expected = stepper.model().roles().frames.size();
    if (frames.size() != expected) failInput("a step was given {} frames, expected {}", frames.size(), expected);
    for (size_t k = 0; k < frames.size(); ++k) frames_.push_back(conformInput(frames[k], framePort(k)));
    stepper.begin(frames_);
}

Stream::Impl& StreamAccess::impl(const Stream& stream) {
    if (!stream.impl_) failInput("the stream is closed: get one from Net::openStream");
    return *stream.impl_;
}

Stream StreamAccess::open(std::unique_ptr<Impl> impl) {
    Stream stream;
    stream.impl_ = std::move(impl);
    return stream;
}

Stream::Stream() = default;
Stream::Stream(Stream&& other) noexcept = default;
Stream& Stream::operator=(Stream&& other) noexcept = default;
Stream::~Stream() = default;

Tensor Stream::step(const Tensor& frame) {
    Impl& stream = StreamAccess::impl(*this);
    const Turn turn{&stream, {&frame, 1}, &stream.spareOutputs};
    takeTurns({&turn, 1});
    return takeFirstOutput(stream);
}

cv::Mat Stream::step(const cv::Mat& frame) {
    Impl& stream = StreamAccess::impl(*this);
    const Tensor tensor = conformInput(frame, stream.framePort(0), 1, {});
    // A result may be one that no Mat can hold.
    const StreamState before = stream.stepper.state();
    try {
        return toMat(step(tensor));
    } catch (...) {
        stream.stepper.setState(before);
        throw;
    }
}

void Stream::step(const std::vector<Tensor>& frames, std::vector<Tensor>& outputs) {
    const Turn turn{&StreamAccess::impl(*this), frames, &outputs};
    takeTurns({&turn, 1});
}

std::vector<Tensor> Stream::stepTogether(const std::vector<Stream*>& streams, const std::vector<Tensor>& frames) {
    std::vector<Turn> turns = turnsOf(streams, frames.size());
    for (size_t k = 0; k < turns.size(); ++k)
        turns[k] = {turns[k].stream, {&frames[k], 1}, &turns[k].stream->spareOutputs};
    std::vector<Tensor> outputs;
    outputs.reserve(turns.size());
    takeTurns(turns);
    for (const Turn& turn : turns) outputs.push_back(takeFirstOutput(*turn.stream));
    return outputs;
}

void Stream::stepTogether(const std::vector<Stream*>& streams, const std::vector<std::vector<Tensor>>& frames,
                          std::vector<std::vector<Tensor>>& outputs) {
    std::vector<Turn> turns = turnsOf(streams, frames.size());
    outputs.resize(turns.size());
    for (size_t k = 0; k < turns.size(); ++k) turns[k] = {turns[k].stream, frames[k], &outputs[k]};
    takeTurns(turns);
}

void Stream::reset() { StreamAccess::impl(*this).stepper.reset(); }
Stream Stream::fork() const { return StreamAccess::open(StreamAccess::impl(*this).fork()); }
std::uint64_t Stream::steps() const { return StreamAccess::impl(*this).stepper.state().steps; }
std::string Stream::batchObstacle() const { return StreamAccess::impl(*this).stepper.batchObstacle(); }

std::vector<unsigned char> Stream::save() const {
    const Stepper& stepper = StreamAccess::impl(*this).stepper;
    return saveState(stepper.model(), stepper.state());
}

void Stream::save(const std::string& path) const {
    const std::vector<unsigned char> bytes = save();
    writeWholeFile(path, {{reinterpret_cast<const char*>(bytes.data()), bytes.size()}});
}

void Stream::restore(const std::vector<unsigned char>& bytes) {
    Stepper& stepper = StreamAccess::impl(*this).stepper;
    stepper.setState(loadState(stepper.model(), {reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
}

void Stream::restore(const std::string& path) {
    Stepper& stepper = StreamAccess::impl(*this).stepper;
    try {
        ByteSource source(ByteSource::File{path});
        checkStateHeader(source.peek(0, kStateHeaderBytes), source.size());
        std::string bytes;
        source.append({0, source.size()}, bytes);
        stepper.setState(loadState(stepper.model(), bytes));
    } catch (...) {
        rethrowAt(path, Fault::Input);
    }
}

}  // namespace gyre
