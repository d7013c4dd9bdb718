#include "cuda4dnn/emulation/memory.hpp"

#include "cuda4dnn/emulation/emulation.hpp"
#include "cuda4dnn/emulation/sanitizer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

namespace gyre::emulation {
namespace {

constexpr size_t kCapacity = size_t{2} << 30;
/// cudaMalloc's alignment, which is also the least gap between allocations.
constexpr size_t kAlignment = 256;
/// As float and as half this is NaN, and as an integer -1.
constexpr char kUnwritten = '\xff';
/// Only so much of an allocation is filled, since the libraries' large workspaces are never used here.
constexpr size_t kMostFilled = size_t{1} << 20;

size_t withGap(size_t bytes) { return (bytes + 2 * kAlignment - 1) / kAlignment * kAlignment; }

}  // namespace

DeviceMemory::DeviceMemory()
    : base_(
          static_cast<char*>(mmap(nullptr, kCapacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    if (base_ == MAP_FAILED) throw std::bad_alloc();
    // Opening and closing take time for each page in use.
    madvise(base_, kCapacity, MADV_HUGEPAGE);
    setPoisoned(base_, kAlignment, true);
}

void* DeviceMemory::allocate(size_t bytes) {
    if (bytes > kCapacity || counts().deviceBytes + bytes > machine().memoryBytes) return nullptr;
    size_t offset = kAlignment;
    for (const auto& [address, size] : allocations_) {
        const auto taken = static_cast<size_t>(address - base_);
        if (offset + withGap(bytes) <= taken) break;
        offset = taken + withGap(size);
    }
    if (offset + withGap(bytes) > kCapacity) return nullptr;

    char* address = base_ + offset;
    const Open open(*this);
    setPoisoned(address, withGap(bytes), false);
    std::memset(address, kUnwritten, std::min(bytes, kMostFilled));
    std::memset(address + bytes, kUnwritten, withGap(bytes) - bytes);
    setPoisoned(address + bytes, withGap(bytes) - bytes, true);
    allocations_[address] = bytes;
    ++counts().allocations;
    counts().deviceBytes += bytes;
    return address;
}

bool DeviceMemory::release(void* address) {
    char* first = static_cast<char*>(address);
    const auto found = allocations_.find(first);
    if (found == allocations_.end()) return false;
    const size_t bytes = found->second;
    allocations_.erase(found);
    counts().deviceBytes -= bytes;

    const Open open(*this);
    setPoisoned(first, withGap(bytes), false);
    const bool isIntact = std::all_of(first + bytes, first + withGap(bytes), [](char c) { return c == kUnwritten; });
    std::memset(first, kUnwritten, std::min(bytes, kMostFilled));
    setPoisoned(first, withGap(bytes), true);
    return isIntact;
}

bool DeviceMemory::contains(const void* address) const { return address >= base_ && address < base_ + kCapacity; }

bool DeviceMemory::isAllocated(const void* address, size_t bytes) const {
    const char* first = static_cast<const char*>(address);
    auto found = allocations_.upper_bound(first);
    if (found == allocations_.begin()) return false;
    --found;
    return static_cast<size_t>(first - found->first) + bytes <= found->second;
}

DeviceMemory::Open::Open(DeviceMemory& memory) : memory_(memory) {
    if (memory_.openings_++ == 0) mprotect(memory_.base_, kCapacity, PROT_READ | PROT_WRITE);
}

DeviceMemory::Open::~Open() {
    if (--memory_.openings_ == 0) mprotect(memory_.base_, kCapacity, PROT_NONE);
}

}  // namespace gyre::emulation
