#include "kernels/integer/epilogue.hpp"

#include "kernels/simd_targets.hpp"

#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/epilogue.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/integer/dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

HWY_INLINE Vector scaled(const int32_t* sums, const float* scales) {
    return hn::Mul(hn::ConvertTo(Floats(), hn::Load(Integers(), sums)), hn::LoadU(Floats(), scales));
}

/// `reals` has the layout of the sums, and is filled to whole vectors.
void scaleBlock(const SumBlock block, const float* scales, const float* rowScales, float* reals) {
    for (int64_t k = 0; k < block.columns; k += kLanes) {
        // Whatever lies past the scales might be subnormal, and so slow.
        const auto inside = hn::FirstN(Floats(), static_cast<size_t>(std::min(kLanes, block.columns - k)));
        const Vector factors = hn::IfThenElseZero(inside, hn::LoadU(Floats(), scales + k));
        for (int64_t row = 0, at = k; row < block.rows; ++row, at += SumBlock::kStride) {
            const Vector sums = hn::ConvertTo(Floats(), hn::Load(Integers(), block.sums + at));
            const Vector own = rowScales ? hn::Mul(hn::Set(Floats(), rowScales[block.row + row]), factors) : factors;
            hn::Store(hn::Mul(sums, own), Floats(), reals + at);
        }
    }
}

void requantizeBlock(const SumBlock block, const float* scales, const ByteRounding& rounding, uint8_t* target,
                     int64_t stride) {
    const ByteRounder rounder(rounding);
    const int32_t* sums = block.sums;
    const auto valuesAt = [&](int64_t k) HWY_ATTR { return scaled(sums + k, scales + k); };
    if (block.columns == SumBlock::kStride) {
        for (int64_t row = 0; row < block.rows; ++row, sums += SumBlock::kStride, target += stride) {
            rounder.storeRun(target, SumBlock::kStride, valuesAt);
        }
        return;
    }
    for (int64_t row = 0; row < block.rows; ++row, sums += SumBlock::kStride, target += stride) {
        rounder.storeRun(target, block.columns, valuesAt);
    }
}

void quantizeBlock(const SumBlock block, const float* reals, float scale, const ByteRounding& rounding, uint8_t* target,
                   int64_t stride) {
    const ByteRounder rounder(rounding);
    const Vector divisor = hn::Set(Floats(), scale);
    for (int64_t row = 0; row < block.rows; ++row, reals += SumBlock::kStride, target += stride) {
        rounder.storeRun(target, block.columns,
                         [&](int64_t k) HWY_ATTR { return hn::Div(hn::Load(Floats(), reals + k), divisor); });
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(scaleBlock);
HWY_EXPORT(requantizeBlock);
HWY_EXPORT(quantizeBlock);

namespace {

constexpr int64_t kBlockElements = SumBlock::kMaxRows * SumBlock::kStride;

void computeReals(const IntegerEpilogue& epilogue, const SumBlock& block, float* scratch, Result result) {
    HWY_DYNAMIC_DISPATCH(scaleBlock)(block, epilogue.scales + block.column, epilogue.rowScales, scratch);
    applyEpilogue(epilogue.real.from(block.row, block.column), {scratch, SumBlock::kStride}, result, block.rows,
                  block.columns);
}

void roundToBytes(const IntegerEpilogue& epilogue, const SumBlock& block, ByteResult result) {
    if (!epilogue.quantizeBy) {
        const float* scales = epilogue.scales + block.column;
        return HWY_DYNAMIC_DISPATCH(requantizeBlock)(block, scales, epilogue.rounding, result.data, result.stride);
    }
    alignas(64) std::array<float, kBlockElements> reals;
    computeReals(epilogue, block, reals.data(), {reals.data(), SumBlock::kStride});
    HWY_DYNAMIC_DISPATCH(quantizeBlock)
    (block, reals.data(), *epilogue.quantizeBy, epilogue.rounding, result.data, result.stride);
}

void finishBytes(const IntegerEpilogue& epilogue, const SumBlock& block, int64_t offset) {
    const ByteResult result{static_cast<uint8_t*>(epilogue.result) + offset, epilogue.stride};
    const IntegerEpilogue::Residual& residual = epilogue.residual;
    if (!epilogue.table && !residual.data && !epilogue.lateTable) return roundToBytes(epilogue, block, result);

    // Each step but the last leaves its bytes here, without gaps.
    alignas(64) std::array<uint8_t, kBlockElements + SumBlock::kStride> bytes;
    const ByteResult between{bytes.data(), block.columns};
    const ByteRows soFar{bytes.data(), block.columns};
    roundToBytes(epilogue, block, between);
    if (epilogue.table) {
        lookUp(*epilogue.table, soFar, residual.data || epilogue.lateTable ? between : result, block.rows,
               block.columns);
    }
    if (residual.data) {
        const ByteRows other{static_cast<const uint8_t*>(residual.data) + offset, epilogue.stride};
        addBytes(residual.sum, residual.isLeft ? other : soFar, residual.isLeft ? soFar : other,
                 epilogue.lateTable ? between : result, block.rows, block.columns);
    }
    if (epilogue.lateTable) lookUp(*epilogue.lateTable, soFar, result, block.rows, block.columns);
}

}  // namespace

void finishSums(const IntegerEpilogue& epilogue, const SumBlock& block) {
    const int64_t offset = block.row * epilogue.stride + block.column;
    if (epilogue.type == DataType::Int32) {
        for (int64_t row = 0; row < block.rows; ++row) {
            std::memcpy(static_cast<int32_t*>(epilogue.result) + offset + row * epilogue.stride,
                        block.sums + row * SumBlock::kStride, static_cast<size_t>(block.columns) * sizeof(int32_t));
        }
    } else if (epilogue.type == DataType::Float32) {
        alignas(64) std::array<float, kBlockElements> reals;
        computeReals(epilogue, block, reals.data(), {static_cast<float*>(epilogue.result) + offset, epilogue.stride});
    } else {
        finishBytes(epilogue, block, offset);
    }
}

}  // namespace gyre::kernels
#endif
