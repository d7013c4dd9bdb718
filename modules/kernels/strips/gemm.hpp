#pragma once

// Matrix products whose B is held in strips that are narrower than float32. Nothing here allocates.

#include "kernels/gemm.hpp"
#include "kernels/strips/strips.hpp"

namespace gyre::kernels {

/// A B of float16 or of integers, whose depth is A's columns.
struct NarrowMatrix {
    Strips strips;
    int64_t columns = 0;
    /// With integer weights, the bits to which A may be rounded, span by span (see digits.hpp): 8, 16 or 24. The last
    /// is as precise as float32's own sums.
    int inputBits = 24;
};

/// result = epilogue(a @ b), for a depth of at least 1. `scratch` has narrowGemmScratchBytes(a) aligned bytes.
void gemm(const Matrix<float>& a, const NarrowMatrix& b, Result result, const Epilogue& epilogue, void* scratch,
          engine::ThreadPool& pool);

/// It doesn't read A's data.
size_t narrowGemmScratchBytes(const Matrix<float>& a);

}  // namespace gyre::kernels
