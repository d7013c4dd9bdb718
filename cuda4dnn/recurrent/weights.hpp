#pragma once

#include "cuda4dnn/nodes/makers.hpp"
#include "cuda4dnn/recurrent/kernels.hpp"

namespace gyre::cuda4dnn::recurrent {

/// Rows of float16 or float32 that begin at multiples of 16 bytes, as cuBLAS's quickest kernels need.
inline int64_t alignedRowStride(int64_t length) { return engine::roundUp(length, 8); }

/// Runs the kernel, which lacks only its source, on a constant, and waits for it.
void packConstant(PackKernel kernel, const Tensor& plain, CudaQueue& queue);

/// A weight as [direction][gate][unit] rows, whatever its convention. A constant is packed once for all plans, and any
/// other into the workspace on each run.
class GateRows {
public:
    GateRows(const Work& work, const Work::Gates& gates, DataType type, const Site& site, Workspace& workspace);

    /// Null for an absent weight.
    Address prepare(const NodeArgs& args, cudaStream_t stream) const;

    int rowStride() const { return pack_.rowStride; }
    bool hasPacked(size_t input) const { return constant_ && input == pack_.layout.position; }
    /// Null unless it is a constant.
    const std::shared_ptr<const engine::UploadedWeight>& constant() const { return constant_; }

private:
    PackKernel pack_;
    std::shared_ptr<const engine::UploadedWeight> constant_;
    size_t offset_ = 0;
};

}  // namespace gyre::cuda4dnn::recurrent
