#pragma once

#include <gyre/stream.hpp>

#include "runtime/stream/stepper.hpp"

namespace gyre {

class Stream::Impl {
public:
    Impl(engine::Stepper steps, std::shared_ptr<const std::vector<TensorInfo>> ports)
        : stepper(std::move(steps)), inputs_(std::move(ports)) {}

    std::unique_ptr<Impl> fork() const { return std::make_unique<Impl>(stepper.fork(), inputs_); }
    const TensorInfo& framePort(size_t index) const { return (*inputs_)[stepper.model().roles().frames[index]]; }

    /// Converts the frames and begins a step.
    void begin(std::span<const Tensor> frames);
    /// Lets go of the frames, whether or not the step succeeded.
    void end() noexcept { frames_.clear(); }

    engine::Stepper stepper;
    /// For the calls that return one output.
    std::vector<Tensor> spareOutputs;

private:
    std::shared_ptr<const std::vector<TensorInfo>> inputs_;
    std::vector<Tensor> frames_;
};

/// The way into a Stream for the rest of this module.
struct StreamAccess {
    using Impl = Stream::Impl;

    /// An InputError if the stream is closed.
    static Impl& impl(const Stream& stream);
    static Stream open(std::unique_ptr<Impl> impl);
};

}  // namespace gyre
