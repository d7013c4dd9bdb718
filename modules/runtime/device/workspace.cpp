#include "runtime/device/workspace.hpp"

#include "core/memory.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <list>
#include <map>
#include <mutex>

namespace gyre::engine {
namespace {

/// Rounds up to one of four sizes between powers of two, so that results of changing sizes reuse a few blocks.
size_t sizeClassOf(size_t bytes) {
    const size_t step = std::max(std::bit_floor(bytes) / 4, Device::kAlignment);
    return (std::max<size_t>(bytes, 1) + step - 1) / step * step;
}

}  // namespace

/// Allocating on a device stalls it, so the memory of dropped tensors is kept, by size.
struct DeviceWorkspace::IdleBlocks {
    using Blocks = std::list<std::shared_ptr<void>>;

    /// Moving a node between lists neither allocates nor throws.
    struct Loan {
        Loan() = default;
        Loan(const Loan&) = delete;
        Loan& operator=(const Loan&) = delete;
        ~Loan() {
            const std::shared_ptr<IdleBlocks> owner = lender.lock();
            if (!owner) return;
            const std::scoped_lock lock(owner->mutex);
            shelf->splice(shelf->begin(), held);
        }

        std::weak_ptr<IdleBlocks> lender;
        Blocks* shelf = nullptr;
        Blocks held;
    };

    std::mutex mutex;
    std::map<size_t, Blocks> shelves;
};

DeviceWorkspace::DeviceWorkspace(Device& device) : device_(device), idle_(std::make_shared<IdleBlocks>()) {}

DeviceWorkspace::~DeviceWorkspace() { waitQuietly(); }

Queue& DeviceWorkspace::queue() {
    if (!queue_) queue_ = device_.createQueue();
    isBusy_ = true;
    return *queue_;
}

void DeviceWorkspace::wait() {
    if (std::exchange(isBusy_, false)) queue_->synchronize();
}

void DeviceWorkspace::waitQuietly() noexcept {
    try {
        wait();
    } catch (...) {
        // A device that has failed runs nothing further, and says so again when it is next used.
    }
}

void* DeviceWorkspace::reserve(Block& block, size_t bytes) { return grow(block, bytes, &Device::allocate); }

void* DeviceWorkspace::reservePinned(Block& block, size_t bytes) { return grow(block, bytes, &Device::allocatePinned); }

void DeviceWorkspace::release() {
    waitQuietly();
    arena_ = scratch_ = staging_ = {};
}

void* DeviceWorkspace::grow(Block& block, size_t bytes, std::shared_ptr<void> (Device::*allocate)(size_t)) {
    if (bytes > block.capacity) {
        wait();
        block = {};
        block = {(device_.*allocate)(bytes), bytes};
    }
    return block.memory.get();
}

Tensor DeviceWorkspace::createTensor(DataType type, const Shape& shape) {
    const size_t bytes = sizeClassOf(TensorSpec(type, shape).byteSize());
    const auto loan = std::make_shared<IdleBlocks::Loan>();
    {
        const std::scoped_lock lock(idle_->mutex);
        IdleBlocks::Blocks& shelf = idle_->shelves[bytes];
        if (!shelf.empty()) loan->held.splice(loan->held.begin(), shelf, shelf.begin());
        loan->shelf = &shelf;
        loan->lender = idle_;
    }
    if (loan->held.empty()) loan->held.push_back(device_.allocate(bytes));
    return Tensor::wrap(type, shape, loan->held.front().get(), loan);
}

Tensor DeviceWorkspace::download(const Tensor& onDevice) {
    Tensor result = TensorStorage::uninitialized(onDevice.type(), onDevice.shape());
    if (result.empty()) return result;
    char* const pinned = staging(result.byteSize());
    queue().copy(pinned, onDevice.data(), result.byteSize(), Queue::Direction::ToHost);
    wait();
    std::memcpy(result.data(), pinned, result.byteSize());
    return result;
}

}  // namespace gyre::engine
