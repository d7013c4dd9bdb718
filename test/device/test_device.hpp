#pragma once

// A device on the host, as strict as it can be. Its addresses can't be dereferenced, new memory holds NaN, queued work
// runs only when it is waited for, and a replay repeats the addresses of its capture. Its nodes run the CPU's layers.

#include <gyre/net.hpp>

#include "core/device.hpp"

#include <deque>
#include <map>
#include <mutex>
#include <set>

namespace gyre::test {

class TestDevice;

class TestQueue final : public engine::Queue {
public:
    explicit TestQueue(TestDevice& device) : device_(device) {}
    TestQueue(const TestQueue&) = delete;
    TestQueue& operator=(const TestQueue&) = delete;
    ~TestQueue() override;

    void push(std::function<void()> work);
    bool isCapturing() const { return captured_ != nullptr; }
    /// As a stream of the caller's.
    CUstream_st* asStream() { return reinterpret_cast<CUstream_st*>(this); }

    void copy(void* target, const void* source, size_t bytes, Direction direction) override;
    Replay capture(engine::FunctionRef<void()> enqueue) override;
    void synchronize() override;
    void follow(void* stream) override;
    void lead(void* stream) override;

private:
    struct Backlog {
        void runUntil(size_t count);

        std::deque<std::function<void()>> waiting;
        size_t begun = 0;
    };

    void waitFor(const TestQueue& other);

    TestDevice& device_;
    std::shared_ptr<Backlog> backlog_ = std::make_shared<Backlog>();
    std::vector<std::function<void()>>* captured_ = nullptr;
};

class TestDevice final : public engine::Device {
public:
    /// Copies and nodes count when they run, replayed or not.
    struct Counts {
        size_t toDevice = 0;
        size_t toHost = 0;
        size_t withinDevice = 0;
        size_t bytesToDevice = 0;
        size_t bytesToHost = 0;
        size_t weights = 0;
        size_t allocations = 0;
        size_t waits = 0;
        size_t captures = 0;
        size_t replays = 0;
        size_t forwards = 0;
        size_t halfTensors = 0;
    };

    TestDevice();
    TestDevice(const TestDevice&) = delete;
    TestDevice& operator=(const TestDevice&) = delete;
    /// Fails the test if a rule was broken, or memory is still held.
    ~TestDevice() override;

    /// Moves a Net here. Small steps aren't kept on the CPU, unless the test enables "round-trips" again.
    Net adopt(Net net, bool isHalf = false);
    Counts countDuring(const std::function<void()>& work);

    /// At once, as another part of the caller's program might.
    DeviceTensor put(const Tensor& tensor);
    Tensor get(const DeviceTensor& tensor);

    std::string name() const override { return "test"; }
    std::shared_ptr<void> allocate(size_t bytes) override;
    std::shared_ptr<void> allocatePinned(size_t bytes) override;
    std::shared_ptr<void> upload(const void* source, size_t bytes) override;
    bool canReach(const void* address) const override;
    std::unique_ptr<engine::Queue> createQueue() override { return std::make_unique<TestQueue>(*this); }
    engine::BackendChoice makeNode(const std::any& work, const engine::Inputs& in, const engine::Outputs& out) override;
    engine::BackendChoice nodeFor(engine::Layer& layer, const engine::Inputs& in, const engine::Outputs& out) override;

    // For the queues and nodes. What breaks a rule throws, and is also noted, since the scheduler may be in no position
    // to pass it on.
    char* resolve(const void* address, size_t bytes);
    void expectPinned(const void* address, size_t bytes);
    void note(const std::string& brokenRule);
    [[noreturn]] void refuse(const std::string& brokenRule);
    void count(size_t Counts::*what, size_t amount = 1);

    /// What the next node is like. It is asked once for each step of each plan.
    struct Traits {
        bool isDeclined = false;
        bool canBeCaptured = true;
        bool takesHalves = true;
        bool canFault = false;
    };
    std::function<Traits(const engine::Inputs&)> traitsOf = [](const engine::Inputs&) { return Traits(); };
    /// Declines the layers whose first input has one of these names in its operator's signature, as "A" is for MatMul.
    void decline(const std::set<std::string>& firstInputs);

    size_t capacity = SIZE_MAX;
    bool capturesFail = false;

private:
    struct Block {
        std::shared_ptr<void> storage;
        size_t bytes;
    };
    using Blocks = std::map<const char*, Block>;

    static const Blocks::value_type* find(const Blocks& blocks, const void* address, size_t bytes);

    mutable std::mutex mutex_;
    char* addressSpace_;
    size_t usedAddresses_ = 0;
    size_t heldBytes_ = 0;
    Blocks blocks_;
    Blocks pinned_;
    Counts counts_;
    std::string brokenRules_;
};

}  // namespace gyre::test
