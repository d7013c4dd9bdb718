#include "cuda4dnn/emulation/fiber.hpp"

#include "cuda4dnn/emulation/sanitizer.hpp"

#include <sys/mman.h>

#include <new>

/// Pushes the registers that a callee must keep, leaves the stack pointer in `*from`, and pops them from `to`.
extern "C" void gyreSwitchStacks(void** from, void* to);

asm(R"(
    .pushsection .text
    .globl gyreSwitchStacks
    .hidden gyreSwitchStacks
    .type gyreSwitchStacks, @function
gyreSwitchStacks:
    .irp register, rbp, rbx, r12, r13, r14, r15
    pushq %\register
    .endr
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    .irp register, r15, r14, r13, r12, rbx, rbp
    popq %\register
    .endr
    ret
    .popsection
)");

namespace gyre::emulation {
namespace {

/// Only the pages that are touched cost memory.
constexpr size_t kStackBytes = size_t{128} << 10;
constexpr size_t kSavedRegisters = 6;

Fiber* resumed = nullptr;

/// Stacks that all began at one offset in their pages would share a few sets of the cache.
size_t nextStagger() {
    static size_t made = 0;
    return made++ % 32 * 64;
}

}  // namespace

Fiber::Fiber(void (*entry)())
    : entry_(entry),
      stack_(static_cast<char*>(
          mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0))) {
    if (stack_ == MAP_FAILED) throw std::bad_alloc();
    // The first switch returns into start(), which finds the stack aligned as after a call.
    void** returnAddress = reinterpret_cast<void**>(stack_ + kStackBytes - nextStagger()) - 2;
    *returnAddress = reinterpret_cast<void*>(&start);
    own_ = returnAddress - kSavedRegisters;
}

Fiber::~Fiber() {
    setPoisoned(stack_, kStackBytes, false);
    munmap(stack_, kStackBytes);
}

void Fiber::resume() {
    resumed = this;
    void* fakeStack = nullptr;
    if (isSanitized()) __sanitizer_start_switch_fiber(&fakeStack, stack_, kStackBytes);
    gyreSwitchStacks(&caller_, own_);
    if (isSanitized()) __sanitizer_finish_switch_fiber(fakeStack, nullptr, nullptr);
}

void Fiber::suspend() {
    void* fakeStack = nullptr;
    if (isSanitized()) __sanitizer_start_switch_fiber(&fakeStack, callerStack_, callerStackBytes_);
    gyreSwitchStacks(&own_, caller_);
    if (isSanitized()) __sanitizer_finish_switch_fiber(fakeStack, &callerStack_, &callerStackBytes_);
}

void Fiber::start() {
    Fiber& fiber = *resumed;
    if (isSanitized()) __sanitizer_finish_switch_fiber(nullptr, &fiber.callerStack_, &fiber.callerStackBytes_);
    fiber.entry_();
}

}  // namespace gyre::emulation
