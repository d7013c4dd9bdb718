#include "inference/stream/network_stream.hpp"

#include "importer/byte_source.hpp"
#include "inference/conform_input.hpp"
#include "inference/files/whole_file.hpp"
#include "inference/stream/stream_report.hpp"
#include "runtime/stream/batch.hpp"
#include "runtime/stream/saved_state.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

constexpr std::string_view kInUse =
    "the stream is in use on another thread: a stream serves one thread at a time, so give each thread its own, from "
    "fork() or from openStream() of the Net or of a clone()";

constexpr auto kIgnore = [](const Tensor& /*first*/) {};

}  // namespace

NetworkStream::NetworkStream(Stepper stepper, std::shared_ptr<const std::vector<TensorInfo>> inputs, RunLimits limits)
    : stepper_(std::move(stepper)), inputs_(std::move(inputs)), limits_(std::move(limits)), guard_(kInUse) {}

void NetworkStream::begin(const StepCall& call) {
    const std::span<const Tensor> frames = call.frames;
    const size_t expected = stepper_.model().roles().frames.size();
    if (frames.size() != expected) failInput("a step was given {} frames, expected {}", frames.size(), expected);
    if (call.framesConform) return stepper_.begin(frames);
    for (size_t k = 0; k < frames.size(); ++k) frames_.push_back(conformInput(frames[k], frameInput(k)));
    stepper_.begin(frames_);
}

void NetworkStream::runAll(std::span<const StepCall> calls) {
    if (calls.size() == 1) return calls[0].stream->stepper_.run();
    std::vector<Stepper*> steppers;
    steppers.reserve(calls.size());
    for (const StepCall& call : calls) steppers.push_back(&call.stream->stepper_);
    runTogether(steppers);
}

void NetworkStream::forEachCall(std::span<const StepCall> calls, FunctionRef<void(const StepCall&)> act) {
    for (const StepCall& call : calls) {
        try {
            act(call);
        } catch (...) {
            if (calls.size() == 1) throw;
            const CaughtFault caught = caughtFault();
            fail(caught.fault, fmt::format("stream {}: {}", &call - calls.data(), caught.message));
        }
    }
}

void NetworkStream::stepAll(std::span<const StepCall> calls, FunctionRef<void(const Tensor&)> takeFirst) {
    try {
        CancelScope scope;
        for (const StepCall& call : calls) scope.watch(call.stream->limits_);
        forEachCall(calls, [](const StepCall& call) { call.stream->begin(call); });
        runAll(calls);
        forEachCall(calls, [&](const StepCall& call) {
            call.stream->stepper_.settle();
            if (call.outputs == nullptr) return takeFirst(call.stream->stepper_.firstResult());
            call.outputs->resize(call.stream->stepper_.model().model().graph.outputs.size());
        });
    } catch (...) {
        for (const StepCall& call : calls) call.stream->frames_.clear();
        const CaughtFault caught = caughtFault();
        fail(caught.fault, caught.message);
    }
    for (const StepCall& call : calls) {
        call.stream->stepper_.commit(call.outputs != nullptr ? *call.outputs : std::span<Tensor>());
        call.stream->frames_.clear();
    }
}

std::vector<NetworkStream::StepCall> NetworkStream::claimAll(std::span<NetworkStream* const> streams,
                                                             size_t frameCount) {
    if (frameCount != streams.size()) failInput("{} streams were given frames for {}", streams.size(), frameCount);
    std::vector<NetworkStream*> sorted(streams.begin(), streams.end());
    std::ranges::sort(sorted);
    if (std::ranges::adjacent_find(sorted) != sorted.end()) failInput("a stream can't take two steps at once");
    std::vector<StepCall> calls;
    calls.reserve(streams.size());
    for (NetworkStream* stream : streams) calls.push_back({stream, stream->guard_.exclusive()});
    return calls;
}

Tensor NetworkStream::step(const Tensor& frame) {
    const StepCall call{this, guard_.exclusive(), {&frame, 1}};
    Tensor result;
    stepAll({&call, 1}, [&](const Tensor& first) { result = first; });
    return result;
}

void NetworkStream::step(std::span<const Tensor> frames, std::vector<Tensor>& outputs) {
    const StepCall call{this, guard_.exclusive(), frames, &outputs};
    stepAll({&call, 1}, kIgnore);
}

void NetworkStream::stepAndDeliver(const Tensor& frame, FunctionRef<void(const Tensor&)> deliver) {
    const StepCall call{this, guard_.exclusive(), {&frame, 1}, nullptr, true};
    stepAll({&call, 1}, deliver);
}

void NetworkStream::runToEnd() {
    try {
        CancelScope scope;
        scope.watch(limits_);
        stepper_.runToEnd();
    } catch (...) {
        const CaughtFault caught = caughtFault();
        fail(caught.fault, caught.message);
    }
}

Tensor NetworkStream::flush() {
    const UsageGuard::Claim use = guard_.exclusive();
    runToEnd();
    Tensor first = stepper_.firstResult();
    stepper_.commit({});
    return first;
}

void NetworkStream::flush(std::vector<Tensor>& outputs) {
    const UsageGuard::Claim use = guard_.exclusive();
    runToEnd();
    outputs.resize(stepper_.results().size());
    stepper_.commit(outputs);
}

std::vector<Tensor> NetworkStream::stepTogether(std::span<NetworkStream* const> streams,
                                                std::span<const Tensor> frames) {
    std::vector<StepCall> calls = claimAll(streams, frames.size());
    for (size_t k = 0; k < calls.size(); ++k) calls[k].frames = frames.subspan(k, 1);
    std::vector<Tensor> outputs;
    outputs.reserve(calls.size());
    stepAll(calls, [&](const Tensor& first) { outputs.push_back(first); });
    return outputs;
}

void NetworkStream::stepTogether(std::span<NetworkStream* const> streams, std::span<const std::vector<Tensor>> frames,
                                 std::vector<std::vector<Tensor>>& outputs) {
    std::vector<StepCall> calls = claimAll(streams, frames.size());
    outputs.resize(calls.size());
    for (size_t k = 0; k < calls.size(); ++k) {
        calls[k].frames = frames[k];
        calls[k].outputs = &outputs[k];
    }
    stepAll(calls, kIgnore);
}

void NetworkStream::reset() {
    const UsageGuard::Claim use = guard_.exclusive();
    stepper_.reset();
}

std::unique_ptr<NetworkStream> NetworkStream::fork() const {
    const UsageGuard::Claim use = guard_.shared();
    return std::make_unique<NetworkStream>(stepper_.fork(), inputs_, limits_);
}

std::vector<unsigned char> NetworkStream::save() const {
    const UsageGuard::Claim use = guard_.shared();
    return saveState(stepper_.model(), stepper_.state());
}

void NetworkStream::saveFile(const std::string& path) const {
    const std::vector<unsigned char> bytes = save();
    writeWholeFile(path, {{reinterpret_cast<const char*>(bytes.data()), bytes.size()}});
}

void NetworkStream::restore(std::string_view bytes) {
    const UsageGuard::Claim use = guard_.exclusive();
    stepper_.restore(bytes);
}

void NetworkStream::restoreFile(const std::string& path) {
    const UsageGuard::Claim use = guard_.exclusive();
    try {
        ByteSource source(ByteSource::File{path});
        checkStateHeader(source.peek(0, kStateHeaderBytes), source.size());
        std::string bytes;
        source.append({0, source.size()}, bytes);
        restore(bytes);
    } catch (...) {
        rethrowAt(path, Fault::Input);
    }
}

void NetworkStream::setTimeLimit(std::chrono::duration<double> limit) {
    const UsageGuard::Claim use = guard_.exclusive();
    limits_.setTimeLimit(limit);
}

void NetworkStream::setCancelToken(const CancelToken& token) {
    const UsageGuard::Claim use = guard_.exclusive();
    limits_.token = token;
}

StreamInfo NetworkStream::describe(std::span<const Shape> frameShapes) const {
    const UsageGuard::Claim use = guard_.shared();
    const size_t expected = stepper_.model().roles().frames.size();
    if (!frameShapes.empty() && frameShapes.size() != expected)
        failInput("{} shapes were given for {} frames", frameShapes.size(), expected);
    std::vector<TensorSpec> frames;
    for (const Shape& shape : frameShapes) {
        const TensorInfo& input = frameInput(frames.size());
        checkInputShape(input.type, shape, input);
        frames.emplace_back(input.type == DataType::Undefined ? DataType::Float32 : input.type, shape);
    }
    return describePlan(stepper_.model(), *stepper_.planFor(frames));
}

uint64_t NetworkStream::steps() const {
    const UsageGuard::Claim use = guard_.shared();
    return stepper_.state().steps;
}

std::string NetworkStream::batchObstacle() const {
    const UsageGuard::Claim use = guard_.shared();
    return stepper_.batchObstacle();
}

}  // namespace gyre::engine
