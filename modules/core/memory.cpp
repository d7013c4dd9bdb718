#include "core/memory.hpp"

#include "core/fail.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <limits>
#include <optional>

#if defined(__SANITIZE_ADDRESS__)
#define GYRE_GUARDS_SLACK
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define GYRE_GUARDS_SLACK
#endif
#endif
#ifdef GYRE_GUARDS_SLACK
#include <sanitizer/asan_interface.h>
#endif

namespace gyre::engine {
namespace {

[[maybe_unused]] constexpr size_t kSmallestPage = 4096;
constexpr size_t kHugePage = size_t{2} << 20;

/// Asking the system takes tens of microseconds, which only a large request is worth.
constexpr size_t kUncheckedBytes = size_t{64} << 20;

/// The number after the word `key` in a file of the kernel's, or its first number.
std::optional<size_t> readNumber(const char* path, std::string_view key = {}) {
    std::ifstream file(path);
    for (std::string word; !key.empty() && word != key;) {
        if (!(file >> word)) return std::nullopt;
    }
    size_t number = 0;
    return file >> number ? std::optional(number) : std::nullopt;
}

size_t availableBytes() {
    size_t available = std::numeric_limits<size_t>::max() / 2;
    const auto restrictTo = [&](size_t limit, size_t used) {
        available = std::min(available, limit - std::min(limit, used));
    };
    if (const auto kilobytes = readNumber("/proc/meminfo", "MemAvailable:")) {
        restrictTo((*kilobytes + readNumber("/proc/meminfo", "SwapFree:").value_or(0)) * 1024, 0);
    }
    if (const auto container = readNumber("/sys/fs/cgroup/memory.max")) {
        restrictTo(*container, readNumber("/sys/fs/cgroup/memory.stat", "anon").value_or(0));
    }
    if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
        restrictTo(limit.rlim_cur, readNumber("/proc/self/statm").value_or(0) * static_cast<size_t>(getpagesize()));
    }
    return available;
}

[[noreturn]] void failToAllocate(size_t bytes) {
    failResource("out of memory: cannot allocate {}", describeBytes(bytes));
}

/// A mapping of its own goes back to the system when freed. It starts on a huge page; its tail stays on small ones.
std::shared_ptr<void> mapBytes(size_t bytes) {
    const size_t mapped = bytes + kHugePage;
    void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) failToAllocate(bytes);
    void* start = mapping;
    size_t room = mapped;
    std::align(kHugePage, bytes, start, room);
    // A last huge page is worth taking where little of it is wasted.
    madvise(start, std::min(room, (bytes + kHugePage / 8) / kHugePage * kHugePage), MADV_HUGEPAGE);
    return {start, [mapping, mapped](void*) { munmap(mapping, mapped); }};
}

#ifdef GYRE_GUARDS_SLACK
/// AddressSanitizer can't allow reads of the slack and yet forbid writes. So the block is filled with NaNs, and a write
/// is reported when it is freed.
std::shared_ptr<void> guardSlack(void* block, size_t bytes, size_t padded) {
    constexpr uint8_t kFill = 0xff;
    uint8_t* const slack = static_cast<uint8_t*>(std::memset(block, kFill, padded)) + bytes;
    __asan_poison_memory_region(slack + kReadableSlack, padded - bytes - kReadableSlack);
    return {block, [slack](void* start) {
                for (uint8_t* byte = slack; byte != slack + kReadableSlack; ++byte) {
                    if (*byte == kFill) continue;
                    __asan_report_error(__builtin_return_address(0), __builtin_frame_address(0), &start, byte, 1, 1);
                }
                std::free(start);
            }};
}
#else
std::shared_ptr<void> guardSlack(void* block, size_t /*bytes*/, size_t /*padded*/) { return {block, std::free}; }
#endif

}  // namespace

std::shared_ptr<void> allocateBytes(size_t bytes) {
    checkMemory(bytes, 0);
    const size_t padded = (bytes + kReadableSlack + kAlignment - 1) / kAlignment * kAlignment;
    if (padded >= kHugePage) return mapBytes(padded);
    void* block = std::aligned_alloc(kAlignment, padded);
    if (block == nullptr) failToAllocate(bytes);
    return guardSlack(block, bytes, padded);
}

bool canReadSlackAfter([[maybe_unused]] const void* end) {
#if defined(GYRE_GUARDS_SLACK) || defined(__SANITIZE_THREAD__)
    return false;
#else
    const uintptr_t lastByte = reinterpret_cast<uintptr_t>(end) - 1;
    return lastByte / kSmallestPage == (lastByte + kReadableSlack) / kSmallestPage;
#endif
}

void checkMemory(size_t bytes, size_t limit) {
    if (limit != 0 && bytes > limit) {
        failResource("{} of memory is needed, but the limit is set to {}", describeBytes(bytes), describeBytes(limit));
    }
    if (bytes <= kUncheckedBytes) return;
    if (const size_t available = availableBytes(); bytes > available) {
        failResource("{} of memory is needed, but the process can have only {} more", describeBytes(bytes),
                     describeBytes(available));
    }
}

std::string describeBytes(size_t bytes) {
    if (bytes < 1000) return fmt::format("{} bytes", bytes);
    auto amount = static_cast<double>(bytes) / 1000;
    for (const char* unit : {"kB", "MB", "GB"}) {
        if (amount < 1000) return fmt::format("{:.1f} {}", amount, unit);
        amount /= 1000;
    }
    return fmt::format("{:.1f} TB", amount);
}

Tensor TensorStorage::uninitialized(DataType type, const Shape& shape) {
    return inBlock(type, shape, allocateBytes(static_cast<size_t>(checkedTotal(shape)) * sizeOf(type)));
}

Tensor TensorStorage::inBlock(DataType type, const Shape& shape, std::shared_ptr<void> block) {
    void* const data = block.get();
    Tensor tensor = Tensor::wrap(type, shape, data, std::move(block));
    tensor.ownsAllocation_ = true;
    return tensor;
}

bool TensorStorage::isUnshared(const Tensor& tensor) {
    if (!tensor.ownsAllocation_ || tensor.owner_.use_count() != 1) return false;
    // use_count() is a relaxed load. Dropping a reference orders us after the thread that held the last other one.
    std::shared_ptr<void>(tensor.owner_).reset();
    return true;
}

void TensorStorage::recycle(Tensor& tensor, DataType type, const Shape& shape) {
    if (tensor.type_ != type || tensor.shape_ != shape || !isUnshared(tensor)) tensor = uninitialized(type, shape);
}

}  // namespace gyre::engine
