#include "support/allocations.hpp"

#include <atomic>
#include <cstdlib>
#include <new>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define GYRE_SANITIZER_OWNS_NEW
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define GYRE_SANITIZER_OWNS_NEW
#endif
#endif

namespace {

#ifdef GYRE_SANITIZER_OWNS_NEW
// Only the caller's are counted, since the sanitizer itself allocates on a pool's thread whenever that gets to start.
thread_local std::atomic<std::size_t> allocations = 0;
#else
std::atomic<std::size_t> allocations = 0;
#endif

void count() { allocations.fetch_add(1, std::memory_order_relaxed); }

}  // namespace

#ifdef GYRE_SANITIZER_OWNS_NEW

// Replacing operator new would blind the sanitizer, which calls this hook instead. It sees malloc as well.
extern "C" void __sanitizer_malloc_hook(const volatile void* /*block*/, std::size_t /*size*/) { count(); }

#else

// The array and nothrow forms call these.
void* operator new(std::size_t size) {
    count();
    if (void* block = std::malloc(size > 0 ? size : 1)) return block;
    throw std::bad_alloc();
}

void* operator new(std::size_t size, std::align_val_t alignment) {
    count();
    const auto unit = static_cast<std::size_t>(alignment);
    if (void* block = std::aligned_alloc(unit, (size / unit + 1) * unit)) return block;
    throw std::bad_alloc();
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept { std::free(block); }

#endif

namespace gyre::test {

std::size_t countAllocations(const std::function<void()>& work) {
    const std::size_t before = allocations.load();
    work();
    return allocations.load() - before;
}

}  // namespace gyre::test
