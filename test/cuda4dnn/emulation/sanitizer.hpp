#pragma once

// AddressSanitizer's interface. The symbols are weak, so they are null in other builds.

#include <cstddef>

extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* address, size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* address, size_t bytes);
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fakeStack, const void* stack, size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fakeStack, const void** oldStack, size_t* oldBytes);
}

namespace gyre::emulation {

inline bool isSanitized() { return __asan_poison_memory_region != nullptr; }

inline void setPoisoned(const void* address, size_t bytes, bool isPoisoned) {
    if (isSanitized()) (isPoisoned ? __asan_poison_memory_region : __asan_unpoison_memory_region)(address, bytes);
}

}  // namespace gyre::emulation
