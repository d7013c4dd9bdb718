#include "cuda4dnn/runtime/blas.hpp"

#include "core/capture_gate.hpp"
#include "core/fail.hpp"
#include "cuda4dnn/runtime/handles.hpp"
#include "cuda4dnn/runtime/libraries.hpp"

#include <cublas_v2.h>

#include <limits>

namespace gyre::cuda4dnn {
namespace {

// The header overloads these two, so their types have to be spelled out. The casts below check them against it.
using GemmFunction = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                        const void*, const void*, cudaDataType, int, const void*, cudaDataType, int,
                                        const void*, void*, cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
using BatchFunction = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                         const void*, const void*, cudaDataType, int, long long, const void*,
                                         cudaDataType, int, long long, const void*, void*, cudaDataType, int, long long,
                                         int, cublasComputeType_t, cublasGemmAlgo_t);

struct Functions {
    GYRE_LIBRARY_FUNCTION(Blas, cublasCreate_v2);
    GYRE_LIBRARY_FUNCTION(Blas, cublasDestroy_v2);
    GYRE_LIBRARY_FUNCTION(Blas, cublasSetStream_v2);
    GYRE_LIBRARY_FUNCTION(Blas, cublasSetWorkspace_v2);
    GYRE_LIBRARY_FUNCTION(Blas, cublasSetMathMode);
    GYRE_LIBRARY_FUNCTION(Blas, cublasGetStatusString);
    decltype(static_cast<GemmFunction>(&cublasGemmEx)) gemm =
        reinterpret_cast<GemmFunction>(findSymbol(Library::Blas, "cublasGemmEx"));
    decltype(static_cast<BatchFunction>(&cublasGemmStridedBatchedEx)) gemmBatch =
        reinterpret_cast<BatchFunction>(findSymbol(Library::Blas, "cublasGemmStridedBatchedEx"));
};

const Functions& library() {
    static const Functions functions;
    return functions;
}

void check(cublasStatus_t status, std::string_view doing) {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    if (status == CUBLAS_STATUS_ALLOC_FAILED) engine::failResource("the GPU has too little memory for cuBLAS");
    engine::failResource("cuBLAS failed while {}: {}", doing, library().cublasGetStatusString(status));
}

int narrowed(int64_t size) {
    if (size > std::numeric_limits<int>::max()) engine::failUnsupported("a size of {} is too large for cuBLAS", size);
    return static_cast<int>(size);
}

}  // namespace

void Blas::load() { library(); }

Blas::Blas(cudaStream_t stream, std::shared_ptr<void> workspace, size_t workspaceBytes)
    : workspace_(std::move(workspace)) {
    cublasHandle_t handle = nullptr;
    engine::betweenCaptures([&] { check(library().cublasCreate_v2(&handle), "starting"); });
    handle_ = own(handle, library().cublasDestroy_v2);
    // In this order, as setting the stream drops the workspace.
    check(library().cublasSetStream_v2(handle, stream), "starting");
    check(library().cublasSetWorkspace_v2(handle, workspace_.get(), workspaceBytes), "starting");
    // The default mode has no TF32. The flag keeps partial sums of a float16 result in float32.
    check(library().cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "starting");
}

void Blas::multiply(const Gemm& gemm) {
    // cuBLAS is column-major, so it sees each matrix transposed, and is asked for C' = B' @ A'.
    const auto operation = [](const BlasMatrix& matrix) { return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    const cudaDataType operands = gemm.halfOperands ? CUDA_R_16F : CUDA_R_32F;
    const cudaDataType result = gemm.halfResult ? CUDA_R_16F : CUDA_R_32F;
    const int m = narrowed(gemm.columns), n = narrowed(gemm.rows), k = narrowed(gemm.depth);
    const int aStride = narrowed(gemm.a.rowStride), bStride = narrowed(gemm.b.rowStride);
    const int cStride = narrowed(gemm.cRowStride);
    const cublasStatus_t status =
        gemm.batch == 1
            ? library().gemm(handle_.get(), operation(gemm.b), operation(gemm.a), m, n, k, &gemm.alpha, gemm.b.data,
                             operands, bStride, gemm.a.data, operands, aStride, &gemm.beta, gemm.c, result, cStride,
                             CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT)
            : library().gemmBatch(handle_.get(), operation(gemm.b), operation(gemm.a), m, n, k, &gemm.alpha,
                                  gemm.b.data, operands, bStride, gemm.b.batchStride, gemm.a.data, operands, aStride,
                                  gemm.a.batchStride, &gemm.beta, gemm.c, result, cStride, gemm.cBatchStride,
                                  narrowed(gemm.batch), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    check(status, "multiplying matrices");
}

}  // namespace gyre::cuda4dnn
