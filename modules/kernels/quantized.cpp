#include "kernels/quantized.hpp"

#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantized.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

using Reals = hn::CappedTag<float, kIntegerPanelColumns>;
using Sums = hn::RebindToSigned<Reals>;

HWY_INLINE int64_t laneCount() { return static_cast<int64_t>(hn::Lanes(Reals())); }

/// Stores no more than `room` lanes.
template <class D>
HWY_INLINE void storeWithin(hn::Vec<D> values, D d, void* target, int64_t offset, int64_t room) {
    auto* place = static_cast<hn::TFromD<D>*>(target) + offset;
    if (room >= laneCount()) return hn::StoreU(values, d, place);
    storeFirst(values, d, place, static_cast<size_t>(room));
}

template <typename T>
HWY_INLINE hn::Vec<Sums> loadWidened(const void* source, int64_t offset) {
    return hn::PromoteTo(Sums(), hn::LoadU(hn::Rebind<T, Sums>(), static_cast<const T*>(source) + offset));
}

HWY_INLINE hn::Vec<Sums> loadIntegers(const void* source, DataType type, int64_t offset) {
    if (type == DataType::UInt8) return loadWidened<uint8_t>(source, offset);
    if (type == DataType::Int8) return loadWidened<int8_t>(source, offset);
    return type == DataType::UInt16 ? loadWidened<uint16_t>(source, offset) : loadWidened<int16_t>(source, offset);
}

HWY_INLINE hn::Vec<Sums> loadCentered(const void* source, const Quantization& form, int64_t offset) {
    return hn::Sub(loadIntegers(source, form.type, offset), hn::Set(Sums(), form.zeroPoint));
}

/// Rounds, adds a zero point, saturates and stores.
class RoundingStore {
public:
    RoundingStore(DataType type, int32_t zeroPoint) : isWide_(sizeOf(type) == 2), zeroPoint_(zeroPoint) {
        const int32_t levels = isWide_ ? 1 << 16 : 1 << 8;
        low_ = static_cast<float>((engine::contains(engine::kSigned, type) ? -levels / 2 : 0) - zeroPoint);
        high_ = low_ + static_cast<float>(levels - 1);
    }

    HWY_INLINE void operator()(hn::Vec<Reals> values, void* target, int64_t offset, int64_t room) const {
        const auto low = hn::Set(Reals(), low_);
        const auto limited = hn::Min(hn::IfThenElse(hn::Gt(values, low), values, low), hn::Set(Reals(), high_));
        const auto whole = hn::Add(hn::NearestInt(limited), hn::Set(Sums(), zeroPoint_));
        const auto bits = hn::BitCast(hn::RebindToUnsigned<Sums>(), whole);
        const hn::Rebind<uint16_t, Sums> words;
        const hn::Rebind<uint8_t, Sums> bytes;
        if (isWide_) return storeWithin(hn::TruncateTo(words, bits), words, target, offset, room);
        storeWithin(hn::TruncateTo(bytes, bits), bytes, target, offset, room);
    }

private:
    bool isWide_;
    int32_t zeroPoint_;
    float low_;
    float high_;
};

void quantizeRun(const float* values, Quantization form, void* quantized, int64_t count) {
    const RoundingStore store(form.type, form.zeroPoint);
    for (int64_t k = 0; k < count; k += laneCount()) {
        store(hn::Div(hn::LoadU(Reals(), values + k), hn::Set(Reals(), form.scale)), quantized, k, count - k);
    }
}

void dequantizeRun(const void* quantized, Quantization form, float* values, int64_t count) {
    const Reals d;
    for (int64_t k = 0; k < count; k += laneCount()) {
        const auto steps = hn::ConvertTo(d, loadCentered(quantized, form, k));
        storeWithin(hn::Mul(steps, hn::Set(d, form.scale)), d, values, k, count - k);
    }
}

void centerRun(const void* quantized, Quantization form, int16_t* centered, int64_t count) {
    const hn::Rebind<int16_t, Sums> d;
    for (int64_t k = 0; k < count; k += laneCount()) {
        storeWithin(hn::DemoteTo(d, loadCentered(quantized, form, k)), d, centered, k, count - k);
    }
}

void findRange(const float* values, int64_t count, float& lowest, float& highest) {
    const Reals d;
    auto low = hn::Zero(d), high = hn::Zero(d);
    for (int64_t k = 0; k < count; k += laneCount()) {
        const auto room = static_cast<size_t>(std::min(count - k, laneCount()));
        const auto next = hn::IfThenElseZero(hn::FirstN(d, room), hn::LoadU(d, values + k));
        low = math::atMost(low, hn::IfThenZeroElse(hn::IsNaN(next), next));
        high = math::atLeast(high, hn::IfThenZeroElse(hn::IsNaN(next), next));
    }
    lowest = hn::GetLane(hn::MinOfLanes(d, low));
    highest = hn::GetLane(hn::MaxOfLanes(d, high));
}

// Which way a result near a tie goes depends on the order of these operations. It is the one that the tool which
// writes these operators runs them in, zero point included.
void combineRun(bool multiply, QuantizedOperand a, QuantizedOperand b, Quantization form, void* result, int64_t count) {
    const Reals d;
    const RoundingStore store(form.type, 0);
    const auto zeroPoint = static_cast<float>(form.zeroPoint);
    const float aRatio = a.form.scale / form.scale, bRatio = b.form.scale / form.scale;
    const float shift =
        zeroPoint - (aRatio * static_cast<float>(a.form.zeroPoint) + bRatio * static_cast<float>(b.form.zeroPoint));
    const float productRatio = a.form.scale * b.form.scale / form.scale;
    for (int64_t k = 0; k < count; k += laneCount()) {
        if (multiply) {
            const auto product = hn::Mul(hn::ConvertTo(d, loadCentered(a.data, a.form, k)),
                                         hn::ConvertTo(d, loadCentered(b.data, b.form, k)));
            store(hn::MulAdd(product, hn::Set(d, productRatio), hn::Set(d, zeroPoint)), result, k, count - k);
        } else {
            const auto left = hn::ConvertTo(d, loadIntegers(a.data, a.form.type, k));
            const auto right = hn::ConvertTo(d, loadIntegers(b.data, b.form.type, k));
            const auto partial = hn::MulAdd(right, hn::Set(d, bRatio), hn::Set(d, shift));
            store(hn::MulAdd(left, hn::Set(d, aRatio), partial), result, k, count - k);
        }
    }
}

/// Each lane holds two int16. Adds their products to the sums.
HWY_INLINE hn::Vec<Sums> addPairProducts(hn::Vec<Sums> sums, hn::Vec<Sums> a, hn::Vec<Sums> b) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    const hn::Repartition<int16_t, Sums> halves;
    auto unused = hn::Zero(Sums());
    return hn::ReorderWidenMulAccumulate(Sums(), hn::BitCast(halves, a), hn::BitCast(halves, b), sums, unused);
#else
    const auto low = [](hn::Vec<Sums> pairs) HWY_ATTR { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pairs)); };
    const auto high = hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b));
    return hn::Add(sums, hn::Add(hn::Mul(low(a), low(b)), high));
#endif
}

HWY_INLINE void finishSums(const IntegerProduct& product, const RoundingStore& store, hn::Vec<Sums> sums, int64_t row,
                           int64_t column) {
    const int64_t offset = row * product.resultStride + column, room = product.columns - column;
    if (product.resultType == DataType::Int32) return storeWithin(sums, Sums(), product.result, offset, room);
    const Reals d;
    auto values = hn::Mul(hn::ConvertTo(d, sums), hn::LoadU(d, product.scales + column));
    if (product.resultType != DataType::Float32) return store(values, product.result, offset, room);
    if (product.realBias != nullptr) values = hn::Add(values, hn::LoadU(d, product.realBias + column));
    storeWithin(values, d, product.result, offset, room);
}

/// Rows x one vector of columns. Integer additions take a cycle, so one vector is enough to keep the multipliers busy.
template <int Rows, bool Depthwise>
HWY_INLINE void multiplyTile(const IntegerProduct& product, const RoundingStore& store, int64_t row, int64_t column) {
    const Sums d;
    const int64_t panel = column / kIntegerPanelColumns;
    const auto* b = reinterpret_cast<const int32_t*>(product.panels) + panel * product.pairs * kIntegerPanelColumns +
                    column % kIntegerPanelColumns;
    const int16_t* rows[Rows];
    hn::Vec<Sums> sums[Rows];
    for (int r = 0; r < Rows; ++r) {
        rows[r] = product.a + product.rowOffsets[row + r] + (Depthwise ? column : 0);
        sums[r] = product.bias != nullptr ? hn::LoadU(d, product.bias + column) : hn::Zero(d);
    }
    for (int64_t pair = 0; pair < product.pairs; ++pair, b += kIntegerPanelColumns) {
        const int64_t offset = product.pairOffsets[pair];
        const auto weights = hn::LoadU(d, b);
        for (int r = 0; r < Rows; ++r) {
            int32_t both = 0;
            if constexpr (!Depthwise) std::memcpy(&both, rows[r] + offset, sizeof(both));
            sums[r] =
                addPairProducts(sums[r], Depthwise ? loadWidened<int16_t>(rows[r], offset) : hn::Set(d, both), weights);
        }
    }
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) finishSums(product, store, sums[r], row + r, column);
}

template <bool Depthwise>
void multiplyPanel(const IntegerProduct product, int64_t firstRow, int64_t lastRow, int64_t panel) {
    constexpr int kTileRows = 6;
    const RoundingStore store(product.resultType, product.zeroPoint);
    const int64_t lastColumn = std::min((panel + 1) * kIntegerPanelColumns, product.columns);
    for (int64_t column = panel * kIntegerPanelColumns; column < lastColumn; column += laneCount()) {
        int64_t row = firstRow;
        for (; row + kTileRows <= lastRow; row += kTileRows)
            multiplyTile<kTileRows, Depthwise>(product, store, row, column);
        for (; row < lastRow; ++row) multiplyTile<1, Depthwise>(product, store, row, column);
    }
}

void multiplyBlock(const IntegerProduct& product, int64_t firstRow, int64_t lastRow, int64_t panel) {
    (product.depthwise ? multiplyPanel<true> : multiplyPanel<false>)(product, firstRow, lastRow, panel);
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(quantizeRun);
HWY_EXPORT(dequantizeRun);
HWY_EXPORT(centerRun);
HWY_EXPORT(findRange);
HWY_EXPORT(combineRun);
HWY_EXPORT(multiplyBlock);

void quantize(const float* values, const Quantization& form, void* quantized, int64_t count) {
    HWY_DYNAMIC_DISPATCH(quantizeRun)(values, form, quantized, count);
}

void dequantize(const void* quantized, const Quantization& form, float* values, int64_t count) {
    HWY_DYNAMIC_DISPATCH(dequantizeRun)(quantized, form, values, count);
}

Quantization fitUInt8(const float* values, int64_t count) {
    constexpr float kSteps = 255;
    float lowest = 0, highest = 0;
    HWY_DYNAMIC_DISPATCH(findRange)(values, count, lowest, highest);
    const float scale = highest == lowest ? 1 : (highest - lowest) / kSteps;
    const float zero = -lowest / scale;
    return {DataType::UInt8, scale, static_cast<int32_t>(std::nearbyint(zero > 0 ? std::min(zero, kSteps) : 0))};
}

void center(const void* quantized, const Quantization& form, int16_t* centered, int64_t count) {
    HWY_DYNAMIC_DISPATCH(centerRun)(quantized, form, centered, count);
}

void combineQuantized(bool multiply, const QuantizedOperand& a, const QuantizedOperand& b, const Quantization& form,
                      void* result, int64_t count) {
    HWY_DYNAMIC_DISPATCH(combineRun)(multiply, a, b, form, result, count);
}

void multiplyIntegers(const IntegerProduct& product, engine::ThreadPool& pool) {
    // A block's rows stay in cache while the panels pass by.
    constexpr int64_t kBlockRows = 48;
    const int64_t panels = engine::ceilDiv(product.columns, kIntegerPanelColumns);
    const int64_t blocks = engine::ceilDiv(product.rows, kBlockRows);
    const auto nanosecondsEach = static_cast<double>(std::min(product.rows, kBlockRows) * (product.pairs + 8)) / 2;
    const auto multiply = HWY_DYNAMIC_DISPATCH(multiplyBlock);
    pool.parallelFor(blocks * panels, nanosecondsEach, [&](int64_t first, int64_t last, int /*worker*/) {
        for (int64_t task = first; task < last; ++task) {
            const int64_t row = task / panels * kBlockRows;
            multiply(product, row, std::min(row + kBlockRows, product.rows), task % panels);
        }
    });
}

}  // namespace gyre::kernels
#endif
