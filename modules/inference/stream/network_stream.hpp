#pragma once

#include <gyre/descriptions.hpp>
#include <gyre/stream_info.hpp>

#include "core/cancellation.hpp"
#include "inference/usage_guard.hpp"
#include "runtime/stream/stepper.hpp"

namespace gyre::engine {

/// gyre::Stream on Tensor alone: <gyre/stream.hpp> documents the methods, and Network::openStream makes one. Each
/// method claims the stream, so a call that meets another thread's is an error, unless both calls are const.
class NetworkStream {
public:
    NetworkStream(Stepper stepper, std::shared_ptr<const std::vector<TensorInfo>> inputs, RunLimits limits);

    Tensor step(const Tensor& frame);
    void step(std::span<const Tensor> frames, std::vector<Tensor>& outputs);
    /// A step for a frame that fits its input already. The first output goes to `deliver` before the state changes, so
    /// the step doesn't count if `deliver` throws.
    void stepAndDeliver(const Tensor& frame, FunctionRef<void(const Tensor& output)> deliver);

    Tensor flush();
    void flush(std::vector<Tensor>& outputs);

    static std::vector<Tensor> stepTogether(std::span<NetworkStream* const> streams, std::span<const Tensor> frames);
    static void stepTogether(std::span<NetworkStream* const> streams, std::span<const std::vector<Tensor>> frames,
                             std::vector<std::vector<Tensor>>& outputs);

    void reset();
    std::unique_ptr<NetworkStream> fork() const;

    std::vector<unsigned char> save() const;
    void saveFile(const std::string& path) const;
    void restore(std::string_view bytes);
    void restoreFile(const std::string& path);

    void setTimeLimit(std::chrono::duration<double> limit);
    void setCancelToken(const CancelToken& token);

    StreamInfo describe(std::span<const Shape> frameShapes) const;
    uint64_t steps() const;
    std::string batchObstacle() const;
    /// The model's input that takes the frame at this position of StreamOptions::frames.
    const TensorInfo& frameInput(size_t index) const { return (*inputs_)[stepper_.model().roles().frames[index]]; }

private:
    /// One stream's part in a step.
    struct StepCall {
        NetworkStream* stream;
        UsageGuard::Claim claim;
        std::span<const Tensor> frames{};
        /// Null where the caller takes only the first output.
        std::vector<Tensor>* outputs = nullptr;
        bool framesConform = false;
    };

    static std::vector<StepCall> claimAll(std::span<NetworkStream* const> streams, size_t frameCount);
    /// Steps all the streams, or none. `takeFirst` gets the first output of each call that has no `outputs`.
    static void stepAll(std::span<const StepCall> calls, FunctionRef<void(const Tensor&)> takeFirst);
    static void runAll(std::span<const StepCall> calls);
    /// Among several calls, a fault's message says which stream it came from.
    static void forEachCall(std::span<const StepCall> calls, FunctionRef<void(const StepCall&)> act);

    /// Converts the frames and begins a step.
    void begin(const StepCall& call);
    void runToEnd();

    Stepper stepper_;
    std::shared_ptr<const std::vector<TensorInfo>> inputs_;
    RunLimits limits_;
    mutable UsageGuard guard_;
    /// The converted frames of the step under way.
    std::vector<Tensor> frames_;
};

}  // namespace gyre::engine
