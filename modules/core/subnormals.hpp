#pragma once

// A product with a subnormal factor or result takes Intel's processors over a hundred cycles, and weight decay leaves
// many such weights in trained models. In a sum of products they are far below the rounding error.

#include <cstdint>

namespace gyre::engine {

/// Whether this thread reads and writes subnormal numbers as zeros. A pool's tasks follow their caller.
class SubnormalMode {
public:
    static SubnormalMode current() { return SubnormalMode(readControl() & kFlushBits); }
    static SubnormalMode flushed() { return SubnormalMode(kFlushBits); }

    SubnormalMode() = default;

    void apply() const {
        if (const Control control = readControl(); (control & kFlushBits) != bits_) {
            writeControl((control & ~kFlushBits) | bits_);
        }
    }

private:
    using Control = std::uint32_t;

#if defined(__x86_64__)
    static constexpr Control kFlushBits = 0x8040;  // MXCSR's FTZ and DAZ
    static Control readControl() { return __builtin_ia32_stmxcsr(); }
    static void writeControl(Control control) { __builtin_ia32_ldmxcsr(control); }
#else
    // Other processors take subnormal numbers at about full speed.
    static constexpr Control kFlushBits = 0;
    static Control readControl() { return 0; }
    static void writeControl(Control /*control*/) {}
#endif

    explicit SubnormalMode(Control bits) : bits_(bits) {}

    Control bits_ = 0;
};

/// While it lives, this thread and its pool's tasks take subnormal numbers as zeros. It is for float32 sums of
/// products: other operators stay exact.
class FlushSubnormals {
public:
    FlushSubnormals() { SubnormalMode::flushed().apply(); }
    FlushSubnormals(const FlushSubnormals&) = delete;
    FlushSubnormals& operator=(const FlushSubnormals&) = delete;
    ~FlushSubnormals() { before_.apply(); }

private:
    SubnormalMode before_ = SubnormalMode::current();
};

}  // namespace gyre::engine
