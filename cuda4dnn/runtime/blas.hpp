#pragma once

#include "core/sizes.hpp"

#include <cuda_runtime_api.h>

#include <memory>

struct cublasContext;

namespace gyre::cuda4dnn {

/// A batch of row-major matrices of float32 or float16. Distances count elements.
struct BlasMatrix {
    const void* data = nullptr;
    /// Between rows as they are stored, and at least their length.
    int64_t rowStride = 0;
    /// What is stored is the transpose of the matrix that is meant.
    bool transposed = false;
    int64_t batchStride = 0;
};

/// C = alpha * A @ B + beta * C, with A [rows, depth] and B [depth, columns]. No size is 0. Sums are float32, and
/// float32 operands are never rounded to TF32. With a beta of 0, C isn't read.
struct Gemm {
    int64_t rows = 1;
    int64_t columns = 1;
    int64_t depth = 1;
    int64_t batch = 1;
    BlasMatrix a{};
    BlasMatrix b{};
    bool halfOperands = false;
    void* c = nullptr;
    int64_t cRowStride = 0;
    int64_t cBatchStride = 0;
    /// Only with halfOperands.
    bool halfResult = false;
    float alpha = 1;
    float beta = 0;
};

/// cuBLAS on one stream of the current GPU.
class Blas {
public:
    /// Loads the library, or fails.
    static void load();

    /// With a workspace of its own, cuBLAS allocates nothing while its calls are captured.
    Blas(cudaStream_t stream, std::shared_ptr<void> workspace, size_t workspaceBytes);

    void multiply(const Gemm& gemm);

private:
    std::shared_ptr<void> workspace_;
    std::shared_ptr<cublasContext> handle_;
};

}  // namespace gyre::cuda4dnn
