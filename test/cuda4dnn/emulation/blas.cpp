#include "cuda4dnn/emulation/emulation.hpp"
#include "cuda4dnn/emulation/stand_ins.hpp"

#include <cublas_v2.h>

#include <algorithm>
#include <utility>

struct cublasContext {  // NOLINT(readability-identifier-naming): the name is cuBLAS's.
    cudaStream_t stream = nullptr;
};

namespace gyre::emulation {
namespace {

/// A batch of column-major matrices, as the product sees them.
struct Matrices {
    size_t elementBytes() const { return type == CUDA_R_16F ? 2 : 4; }
    int64_t offset(int64_t item, int64_t row, int64_t column) const {
        return item * batchStride + (isTransposed ? row * leading + column : column * leading + row);
    }
    bool isValid(int batch) const {
        const auto bytes = static_cast<size_t>(offset(batch - 1, rows - 1, columns - 1) + 1) * elementBytes();
        return (type == CUDA_R_16F || type == CUDA_R_32F) && leading >= (isTransposed ? columns : rows) &&
               reinterpret_cast<uintptr_t>(data) % elementBytes() == 0 && isDeviceMemory(data, bytes);
    }
    float load(int64_t at) const {
        return type == CUDA_R_16F ? __half2float(static_cast<const __half*>(data)[at])
                                  : static_cast<const float*>(data)[at];
    }
    std::vector<float> rowMajor(int64_t item) const {
        std::vector<float> values;
        values.reserve(static_cast<size_t>(rows * columns));
        for (int64_t row = 0; row < rows; ++row) {
            for (int64_t column = 0; column < columns; ++column) values.push_back(load(offset(item, row, column)));
        }
        return values;
    }

    const void* data;
    cudaDataType type;
    int64_t rows;
    int64_t columns;
    int64_t leading;
    int64_t batchStride;
    bool isTransposed;
};

/// `b` is the transpose of the second factor.
void multiply(const Matrices& a, const Matrices& b, const Matrices& c, int64_t item, float alpha, float beta) {
    const std::vector<float> left = a.rowMajor(item);
    const std::vector<float> right = b.rowMajor(item);
    const int64_t depth = a.columns;
    for (int64_t row = 0; row < c.rows; ++row) {
        for (int64_t column = 0; column < c.columns; ++column) {
            const float* first = left.data() + row * depth;
            const float* second = right.data() + column * depth;
            double sum = 0;
            for (int64_t k = 0; k < depth; ++k) sum += double{first[k]} * second[k];
            const int64_t at = c.offset(item, row, column);
            const float value = alpha * static_cast<float>(sum) + (beta != 0 ? beta * c.load(at) : 0);
            if (c.type == CUDA_R_16F) {
                static_cast<__half*>(const_cast<void*>(c.data))[at] = __float2half(value);
            } else {
                static_cast<float*>(const_cast<void*>(c.data))[at] = value;
            }
        }
    }
}

cublasStatus_t gemmBatch(cublasHandle_t handle, cublasOperation_t onA, cublasOperation_t onB, int m, int n, int k,
                         const void* alpha, const void* a, cudaDataType aType, int aLeading, long long aStride,
                         const void* b, cudaDataType bType, int bLeading, long long bStride, const void* beta, void* c,
                         cudaDataType cType, int cLeading, long long cStride, int batch, cublasComputeType_t compute,
                         cublasGemmAlgo_t /*algorithm*/) {
    if (compute != CUBLAS_COMPUTE_32F || aType != bType || (aType == CUDA_R_32F && cType != CUDA_R_32F)) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    const Matrices left{a, aType, m, k, aLeading, aStride, onA != CUBLAS_OP_N};
    const Matrices right{b, bType, n, k, bLeading, bStride, onB == CUBLAS_OP_N};
    const Matrices result{c, cType, m, n, cLeading, cStride, false};
    if (std::min({m, n, k, batch}) < 1 || !left.isValid(batch) || !right.isValid(batch) || !result.isValid(batch)) {
        return CUBLAS_STATUS_INVALID_VALUE;
    }
    const float ofProduct = *static_cast<const float*>(alpha);
    const float ofResult = *static_cast<const float*>(beta);
    const cudaError_t error = enqueue(handle->stream, [=] {
        ++counts().kernels;
        for (int item = 0; item < batch; ++item) multiply(left, right, result, item, ofProduct, ofResult);
    });
    return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t onA, cublasOperation_t onB, int m, int n, int k,
                    const void* alpha, const void* a, cudaDataType aType, int aLeading, const void* b,
                    cudaDataType bType, int bLeading, const void* beta, void* c, cudaDataType cType, int cLeading,
                    cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    return gemmBatch(handle, onA, onB, m, n, k, alpha, a, aType, aLeading, 0, b, bType, bLeading, 0, beta, c, cType,
                     cLeading, 0, 1, compute, algorithm);
}

/// Both this and destroy() may wait for the whole GPU.
cublasStatus_t create(cublasHandle_t* handle) {
    cudaDeviceSynchronize();
    *handle = new cublasContext;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(cublasHandle_t handle) {
    expectLibrariesRunning();
    cudaDeviceSynchronize();
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t setStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t setWorkspace(cublasHandle_t /*handle*/, void* workspace, size_t bytes) {
    return isDeviceMemory(workspace, bytes) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t setMathMode(cublasHandle_t /*handle*/, cublasMath_t mode) {
    const bool roundsOperands = (mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) != CUBLAS_DEFAULT_MATH;
    return roundsOperands ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

const char* statusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_INVALID_VALUE ? "a size, stride or address is wrong" : "it is not emulated";
}

}  // namespace

void* findBlasStandIn(std::string_view name) {
    const std::pair<std::string_view, void*> functions[] = {
        {"cublasCreate_v2", reinterpret_cast<void*>(&create)},
        {"cublasDestroy_v2", reinterpret_cast<void*>(&destroy)},
        {"cublasSetStream_v2", reinterpret_cast<void*>(&setStream)},
        {"cublasSetWorkspace_v2", reinterpret_cast<void*>(&setWorkspace)},
        {"cublasSetMathMode", reinterpret_cast<void*>(&setMathMode)},
        {"cublasGetStatusString", reinterpret_cast<void*>(&statusString)},
        {"cublasGemmEx", reinterpret_cast<void*>(&gemm)},
        {"cublasGemmStridedBatchedEx", reinterpret_cast<void*>(&gemmBatch)},
    };
    for (const auto& [known, function] : functions) {
        if (known == name) return function;
    }
    return nullptr;
}

}  // namespace gyre::emulation
