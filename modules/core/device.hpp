#pragma once

// The contracts of a back end other than the CPU.

#include "core/function_ref.hpp"
#include "core/inputs.hpp"

#include <functional>
#include <memory>
#include <span>
#include <string>

namespace gyre::engine {

/// Memory and an ordered queue of work that are not the host's.
class Device {
public:
    enum class Direction { ToDevice, ToHost, WithinDevice };

    virtual ~Device() = default;

    virtual std::string name() const = 0;
    virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
    /// Queued, like a node's forward.
    virtual void copy(void* target, const void* source, size_t bytes, Direction direction) = 0;
    /// Records what `enqueue` queues, and returns a function that queues all of it again.
    virtual std::function<void()> capture(FunctionRef<void()> enqueue) = 0;
    /// Waits for everything queued.
    virtual void synchronize() = 0;
};

/// A layer's work on a Device, prepared for one set of shapes.
class BackendNode {
public:
    virtual ~BackendNode() = default;

    /// Scratch memory on the device.
    virtual size_t workspaceBytes() const { return 0; }
    /// Queues the work. The tensors' addresses are the device's.
    virtual void forward(const Inputs& in, const Outputs& out, void* workspace) = 0;
};

}  // namespace gyre::engine
