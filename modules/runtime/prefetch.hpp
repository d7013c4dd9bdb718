#pragma once

#include <cstddef>
#include <cstdint>
#include <memory_resource>

namespace gyre::engine {

/// Starts to fetch `bytes` into the cache, from `distance` past `address`. The range needn't be valid memory. A run of
/// the model evicts all that the planner reads, so planning is bound by cache misses unless they overlap.
inline void prefetch(const void* address, std::size_t bytes, std::size_t distance = 0) {
    constexpr std::size_t kCacheLine = 64;
    const auto first = reinterpret_cast<std::uintptr_t>(address) + distance;
    for (std::size_t offset = 0; offset < bytes; offset += kCacheLine) {
        __builtin_prefetch(reinterpret_cast<const void*>(first + offset));
        // Without a side effect, GCC deletes the calls of a function that only prefetches.
        asm volatile("");
    }
}

/// Covers the largest of the common layers, whose size the planner doesn't know.
inline constexpr std::size_t kPrefetchedLayerBytes = 768;

/// A monotonic resource that prefetches the memory which it will hand out soon.
class PrefetchingResource final : public std::pmr::memory_resource {
public:
    explicit PrefetchingResource(std::size_t firstBlockBytes) : blocks_(firstBlockBytes) {}

private:
    /// About what one node takes while it is planned.
    static constexpr std::size_t kDistance = 2048;

    void* do_allocate(std::size_t bytes, std::size_t alignment) override {
        void* const memory = blocks_.allocate(bytes, alignment);
        prefetch(memory, bytes, kDistance);
        return memory;
    }
    void do_deallocate(void* /*memory*/, std::size_t /*bytes*/, std::size_t /*alignment*/) override {}
    bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

    std::pmr::monotonic_buffer_resource blocks_;
};

}  // namespace gyre::engine
