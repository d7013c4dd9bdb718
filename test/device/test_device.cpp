#include "device/test_device.hpp"

#include "core/memory.hpp"
#include "dnn/net/net_impl.hpp"
#include "runtime/device/footprints.hpp"
#include "support/catch.hpp"

#include <sys/mman.h>

#include <cstring>

namespace gyre::test {

using namespace engine;

namespace {

/// No device uses an address twice.
constexpr size_t kAddressSpaceBytes = size_t{16} << 30;

/// Addresses that can't be dereferenced. All devices share them, because QEMU keeps a record of every page ever mapped.
char* forbiddenAddresses() {
    static void* const start =
        mmap(nullptr, kAddressSpaceBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return static_cast<char*>(start);
}

std::shared_ptr<void> allocateNaNs(size_t bytes) {
    std::shared_ptr<void> storage = allocateBytes(bytes);
    std::memset(storage.get(), 0xff, bytes);
    return storage;
}

/// The layer itself, on the storage behind the device's addresses.
class LayerNode final : public BackendNode, public std::enable_shared_from_this<LayerNode> {
public:
    LayerNode(TestDevice& device, TestDevice::Traits traits, engine::Layer& layer, const Inputs& in, const Outputs& out)
        : device_(device),
          traits_(traits),
          layer_(layer),
          inputs_(in.begin(), in.end()),
          outputs_(out.begin(), out.end()) {}

    std::string kernelName() const override { return "test node"; }
    size_t workspaceBytes() const override { return kWorkspaceBytes; }
    bool canBeCaptured() const override { return traits_.canBeCaptured; }
    bool canFault() const override { return traits_.canFault; }
    std::string describeFault(int64_t value) const override { return faults_.at(value); }
    bool takesHalf(size_t /*input*/) const override { return traits_.takesHalves; }
    bool givesHalf(size_t /*output*/) const override { return traits_.takesHalves; }

    void forward(const NodeArgs& args) override {
        auto& queue = dynamic_cast<TestQueue&>(args.queue);
        if (queue.isCapturing() && (!context_ || !canBeCaptured())) device_.refuse("a forward was wrongly captured");
        if ((args.fault != nullptr) != canFault()) device_.refuse("a node got the wrong DataFault");
        if (!context_) {
            // This waits for the first run, since a step that is kept on the CPU after all is finalized there.
            context_ = args.in;
            layer_.finalize(withViews(inputs_), Outputs(outputs_));
        }
        const Call call{{args.in.begin(), args.in.end()},
                        {args.out.begin(), args.out.end()},
                        {args.internals.begin(), args.internals.end()},
                        args.workspace,
                        args.fault};
        queue.push([node = weak_from_this(), call, &device = device_] {
            if (node.expired()) device.refuse("a node was destroyed while its work was queued");
            node.lock()->run(call);
        });
        device_.count(&TestDevice::Counts::forwards);
    }

private:
    static constexpr size_t kWorkspaceBytes = 1000;

    struct Call {
        std::vector<TensorView> inputs;
        std::vector<TensorView> outputs;
        std::vector<void*> internals;
        void* workspace;
        DataFault* fault;
    };

    /// A tensor that is stored as float16, and its elements as the layer sees them.
    struct Widened {
        char* halves;
        Tensor floats;
    };

    Inputs withViews(std::span<const TensorView> views) const {
        Inputs in = *context_;
        static_cast<TensorList&>(in) = TensorList(views);
        return in;
    }

    static Extent extentIn(const TensorView& view) { return extentOf(view, {0, reinterpret_cast<int64_t>(view.data)}); }

    void checkAliases(const Call& call) const {
        for (const TensorView& input : call.inputs) {
            for (const TensorView& output : call.outputs) {
                if (input.type == output.type || !extentIn(input).overlaps(extentIn(output))) continue;
                device_.refuse("tensors of two types share memory");
            }
        }
    }

    std::vector<Widened> resolve(std::vector<TensorView>& views, const std::vector<TensorView>& planned) const {
        std::vector<Widened> widened;
        for (size_t k = 0; k < views.size(); ++k) {
            TensorView& view = views[k];
            if (view.data == nullptr || view.total() == 0) continue;
            if (view.device != &device_) device_.refuse("a node's tensor doesn't name the device");
            const Extent extent = extentOf(view, {});
            char* const first = device_.resolve(view.as<char>() + extent.begin, extent.bytes());
            view.data = first - extent.begin;
            if (view.type == planned[k].type) continue;
            const auto count = static_cast<int64_t>(extent.bytes() / 2);
            widened.push_back({first, Tensor::wrap(view.type, {count}, first).convertedTo(planned[k].type)});
            view.type = planned[k].type;
            view.data = widened.back().floats.data<float>() - extent.begin / 2;
        }
        return widened;
    }

    void run(Call call) {
        checkAliases(call);
        std::memset(device_.resolve(call.workspace, kWorkspaceBytes), 0xff, kWorkspaceBytes);
        const std::vector<Widened> inputs = resolve(call.inputs, inputs_);
        const std::vector<Widened> outputs = resolve(call.outputs, outputs_);
        for (void*& internal : call.internals) internal = internal == nullptr ? nullptr : device_.resolve(internal, 0);
        try {
            layer_.forward({withViews(call.inputs), Outputs(call.outputs), call.internals, ThreadPool::serial()});
        } catch (const InputError& error) {
            device_.expectPinned(call.fault, sizeof(DataFault));
            *call.fault = {1, static_cast<int64_t>(faults_.size())};
            faults_.push_back(caughtFault().message);
        }
        for (const auto& [halves, floats] : outputs) {
            convertElements(floats.data(), floats.type(), halves, DataType::Float16, floats.total());
        }
        device_.count(&TestDevice::Counts::halfTensors, outputs.size());
    }

    TestDevice& device_;
    TestDevice::Traits traits_;
    engine::Layer& layer_;
    std::vector<TensorView> inputs_;
    std::vector<TensorView> outputs_;
    std::optional<Inputs> context_;
    std::vector<std::string> faults_;
};

}  // namespace

TestQueue::~TestQueue() {
    if (!backlog_->waiting.empty()) device_.note("a queue was destroyed with work in it");
}

void TestQueue::Backlog::runUntil(size_t count) {
    while (begun < count) {
        const std::function<void()> work = std::move(waiting.front());
        waiting.pop_front();
        ++begun;
        work();
    }
}

void TestQueue::push(std::function<void()> work) {
    if (isCapturing()) return captured_->push_back(std::move(work));
    backlog_->waiting.push_back(std::move(work));
}

void TestQueue::copy(void* target, const void* source, size_t bytes, Direction direction) {
    push([=, &device = device_] {
        using Counts = TestDevice::Counts;
        if (direction == Direction::ToDevice) {
            device.expectPinned(source, bytes);
            std::memcpy(device.resolve(target, bytes), source, bytes);
            device.count(&Counts::toDevice);
            device.count(&Counts::bytesToDevice, bytes);
        } else if (direction == Direction::ToHost) {
            device.expectPinned(target, bytes);
            std::memcpy(target, device.resolve(source, bytes), bytes);
            device.count(&Counts::toHost);
            device.count(&Counts::bytesToHost, bytes);
        } else {
            std::memcpy(device.resolve(target, bytes), device.resolve(source, bytes), bytes);
            device.count(&Counts::withinDevice);
        }
    });
}

Queue::Replay TestQueue::capture(FunctionRef<void()> enqueue) {
    const auto works = std::make_shared<std::vector<std::function<void()>>>();
    captured_ = works.get();
    try {
        enqueue();
    } catch (...) {
        captured_ = nullptr;
        throw;
    }
    captured_ = nullptr;
    device_.count(&TestDevice::Counts::captures);
    if (device_.capturesFail) return {};
    return [this, works] {
        device_.count(&TestDevice::Counts::replays);
        push([held = std::weak_ptr(works), &device = device_] {
            if (held.expired()) device.refuse("a capture was destroyed while it was queued");
            for (const std::function<void()>& work : *held.lock()) work();
        });
    };
}

void TestQueue::synchronize() {
    if (isCapturing()) device_.refuse("a capture was waited for");
    device_.count(&TestDevice::Counts::waits);
    backlog_->runUntil(backlog_->begun + backlog_->waiting.size());
}

void TestQueue::waitFor(const TestQueue& other) {
    push([backlog = other.backlog_, count = other.backlog_->begun + other.backlog_->waiting.size()] {
        backlog->runUntil(count);
    });
}

void TestQueue::follow(void* stream) {
    if (stream != nullptr) waitFor(*static_cast<TestQueue*>(stream));
}

void TestQueue::lead(void* stream) {
    if (stream == nullptr) device_.refuse("this device has no default stream");
    static_cast<TestQueue*>(stream)->waitFor(*this);
}

TestDevice::TestDevice() : addressSpace_(forbiddenAddresses()) { REQUIRE((addressSpace_ != MAP_FAILED)); }

TestDevice::~TestDevice() {
    CHECK(brokenRules_ == "");
    CHECK(blocks_.size() + pinned_.size() == 0);
}

Net TestDevice::adopt(Net net, bool isHalf) {
    net.setNumThreads(1);
    net.enablePass("round-trips", false);
    NetAccess::impl(net).changeSettings([&](engine::NetworkSettings& settings) {
        settings.plan.device = this;
        settings.plan.weightPrecision = isHalf ? WeightPrecision::Float16 : WeightPrecision::Float32;
    });
    return net;
}

TestDevice::Counts TestDevice::countDuring(const std::function<void()>& work) {
    counts_ = {};
    work();
    return counts_;
}

DeviceTensor TestDevice::put(const Tensor& tensor) {
    const std::shared_ptr<void> block = upload(tensor.data(), tensor.byteSize());
    return {tensor.type(), tensor.shape(), block.get(), block};
}

Tensor TestDevice::get(const DeviceTensor& tensor) {
    Tensor copy(tensor.type, tensor.shape);
    std::memcpy(copy.data(), resolve(tensor.data, copy.byteSize()), copy.byteSize());
    return copy;
}

std::shared_ptr<void> TestDevice::allocate(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (heldBytes_ + bytes > capacity || usedAddresses_ + bytes > kAddressSpaceBytes) {
        failResource("the test device is out of memory");
    }
    char* const address = addressSpace_ + usedAddresses_;
    blocks_[address] = {allocateNaNs(bytes), bytes};
    usedAddresses_ += (bytes / kAlignment + 2) * kAlignment;
    heldBytes_ += bytes;
    ++counts_.allocations;
    return {address, [this, bytes](char* freed) {
                const std::scoped_lock freeing(mutex_);
                blocks_.erase(freed);
                heldBytes_ -= bytes;
            }};
}

std::shared_ptr<void> TestDevice::allocatePinned(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const std::shared_ptr<void> storage = allocateNaNs(bytes);
    auto* const address = static_cast<char*>(storage.get());
    pinned_[address] = {storage, bytes};
    ++counts_.allocations;
    return {address, [this](char* freed) {
                const std::scoped_lock freeing(mutex_);
                pinned_.erase(freed);
            }};
}

std::shared_ptr<void> TestDevice::upload(const void* source, size_t bytes) {
    std::shared_ptr<void> block = allocate(bytes);
    std::memcpy(resolve(block.get(), bytes), source, bytes);
    count(&Counts::weights);
    return block;
}

bool TestDevice::canReach(const void* address) const {
    const std::scoped_lock lock(mutex_);
    return find(blocks_, address, 1) != nullptr;
}

BackendChoice TestDevice::makeNode(const std::any& /*work*/, const Inputs& /*in*/, const Outputs& /*out*/) {
    refuse("the scheduler went round nodeFor");
}

BackendChoice TestDevice::nodeFor(engine::Layer& layer, const Inputs& in, const Outputs& out) {
    const Traits traits = traitsOf(in);
    if (traits.isDeclined) return {.declinedBecause = "the test declines it"};
    return {std::make_shared<LayerNode>(*this, traits, layer, in, out)};
}

void TestDevice::decline(const std::set<std::string>& firstInputs) {
    traitsOf = [=](const Inputs& in) { return Traits{.isDeclined = firstInputs.contains(in.name(0))}; };
}

const TestDevice::Blocks::value_type* TestDevice::find(const Blocks& blocks, const void* address, size_t bytes) {
    const auto next = blocks.upper_bound(static_cast<const char*>(address));
    if (next == blocks.begin()) return nullptr;
    const Blocks::value_type& entry = *std::prev(next);
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(entry.first);
    return offset + bytes <= entry.second.bytes ? &entry : nullptr;
}

char* TestDevice::resolve(const void* address, size_t bytes) {
    {
        const std::scoped_lock lock(mutex_);
        if (const auto* entry = find(blocks_, address, bytes)) {
            return static_cast<char*>(entry->second.storage.get()) + (static_cast<const char*>(address) - entry->first);
        }
    }
    refuse("an address isn't in the device's memory");
}

void TestDevice::expectPinned(const void* address, size_t bytes) {
    {
        const std::scoped_lock lock(mutex_);
        if (find(pinned_, address, bytes) != nullptr) return;
    }
    refuse("an address isn't in pinned memory");
}

void TestDevice::note(const std::string& brokenRule) {
    const std::scoped_lock lock(mutex_);
    brokenRules_ += brokenRule + "\n";
}

void TestDevice::refuse(const std::string& brokenRule) {
    note(brokenRule);
    throw std::logic_error(brokenRule);
}

void TestDevice::count(size_t Counts::*what, size_t amount) {
    const std::scoped_lock lock(mutex_);
    counts_.*what += amount;
}

}  // namespace gyre::test
