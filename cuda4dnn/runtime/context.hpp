#pragma once

// gyre works in each GPU's primary context, which it makes current through the driver's API. cudaSetDevice can't be
// undone: setting the caller's GPU again would start a context there, or replace one that the caller made itself.

struct CUctx_st;  // NOLINT(readability-identifier-naming): CUDA names it

namespace gyre::cuda4dnn {

using Context = CUctx_st*;

/// The thread's. Null if it has none.
Context currentContext();

/// Starts a GPU's primary context, which the CUDA runtime uses too, and keeps it alive.
class PrimaryContext {
public:
    explicit PrimaryContext(int number);
    ~PrimaryContext();
    PrimaryContext(const PrimaryContext&) = delete;
    PrimaryContext& operator=(const PrimaryContext&) = delete;

    Context get() const { return context_; }

private:
    int device_ = 0;
    Context context_ = nullptr;
};

/// Makes a GPU's context the thread's current one, and at the end leaves the thread as it was.
class CurrentGpu {
public:
    explicit CurrentGpu(Context context);
    ~CurrentGpu();
    CurrentGpu(const CurrentGpu&) = delete;
    CurrentGpu& operator=(const CurrentGpu&) = delete;

private:
    bool isPushed_;
};

}  // namespace gyre::cuda4dnn
