// The integer kernels' only processor-specific code: dot products of four bytes, and rounding floats to bytes. Include
// it after <hwy/foreach_target.h>.
//
// A quad is four bytes in one int32 lane. With `path` from chooseDotPath, a kernel multiplies quads like this:
//
//     withDot(path, [&]<class Dot>(Dot) HWY_ATTR { sums = Dot::add(sums, Dot::inputs(a), Dot::weights(b)); });
//
// Each lane of `sums` gains the sum over k < 4 of (a[k] - Dot::kInputShift) * b[k], for unsigned a and signed b. The
// shift is 0, or 128 where the instruction takes only signed bytes: subtract it from the zero point of a. `inputs` and
// `weights` may cost instructions, so reuse their results across a register tile.

#if defined(GYRE_KERNELS_INTEGER_DOT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GYRE_KERNELS_INTEGER_DOT_INL
#undef GYRE_KERNELS_INTEGER_DOT_INL
#else
#define GYRE_KERNELS_INTEGER_DOT_INL
#endif

#include "kernels/integer/dot_path.hpp"
#include "kernels/quantized.hpp"
#include "kernels/tile-inl.hpp"

#include <cstring>

#undef GYRE_DOT_X86
#undef GYRE_DOT_NEON
#undef GYRE_DOT_FUSED
#undef GYRE_X86
#define GYRE_DOT_X86 (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4)
#define GYRE_DOT_NEON (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)
#define GYRE_DOT_FUSED (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || GYRE_DOT_NEON)
#if HWY_TARGET == HWY_AVX3
#define GYRE_X86(intrinsic) _mm512_##intrinsic
#elif HWY_TARGET == HWY_AVX2
#define GYRE_X86(intrinsic) _mm256_##intrinsic
#else
#define GYRE_X86(intrinsic) _mm_##intrinsic
#endif

#if defined(__ARM_FEATURE_DOTPROD)
#define GYRE_SDOT "sdot"
#else
// The directive holds for the rest of the file, so it also names what a compiler's options may have enabled.
#define GYRE_SDOT ".arch armv8.2-a+dotprod+crypto+fp16\n\tsdot"
#endif

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

/// As many lanes as Floats has.
using Integers = hn::RebindToSigned<Floats>;
using IntegerVector = hn::Vec<Integers>;

/// A quad for each lane, from any address.
HWY_INLINE IntegerVector loadQuads(const void* bytes) {
#if HWY_TARGET == HWY_SCALAR
    int32_t quad;
    std::memcpy(&quad, bytes, sizeof(quad));
    return hn::Set(Integers(), quad);
#else
    return hn::BitCast(Integers(), hn::LoadU(hn::ScalableTag<uint8_t>(), static_cast<const uint8_t*>(bytes)));
#endif
}

/// One quad, in every lane.
HWY_INLINE IntegerVector broadcastQuad(const void* bytes) {
    int32_t quad;
    std::memcpy(&quad, bytes, sizeof(quad));
    return hn::Set(Integers(), quad);
}

/// Each lane of `a` and `b` holds two int16. Adds their two products to the sums.
HWY_INLINE IntegerVector addWordProducts(IntegerVector sums, IntegerVector a, IntegerVector b) {
#if GYRE_DOT_X86
    sums = hn::Add(sums, IntegerVector{GYRE_X86(madd_epi16)(a.raw, b.raw)});
    // Keeps the compiler from gathering a tile's products before it adds them, which would spill registers.
    asm("" : "+v"(sums.raw));
    return sums;
#else
    const auto low = hn::Mul(hn::ShiftRight<16>(hn::ShiftLeft<16>(a)), hn::ShiftRight<16>(hn::ShiftLeft<16>(b)));
    return hn::Add(sums, hn::Add(low, hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b))));
#endif
}

template <DotPath kPath>
struct Dot;

/// What the paths that multiply quads as they are have in common.
struct DotOfQuads {
    using Inputs = IntegerVector;
    using Weights = IntegerVector;
    static constexpr int32_t kInputShift = 0;

    static HWY_INLINE Inputs inputs(IntegerVector quads) { return quads; }
    static HWY_INLINE Weights weights(IntegerVector quads) { return quads; }
};

#if GYRE_DOT_X86 || GYRE_DOT_NEON
template <>
struct Dot<DotPath::Wide> {
    using Words = hn::Repartition<int16_t, Integers>;
    /// Bytes 0 and 2, and bytes 1 and 3, of each quad.
    struct Halves {
        hn::Vec<Words> even;
        hn::Vec<Words> odd;
    };
    using Inputs = Halves;
    using Weights = Halves;
    static constexpr int32_t kInputShift = 0;

    /// The vector registers that a tile of this width needs besides its sums.
    static constexpr int spareRegisters(int vectors) { return 2 * vectors + 4; }

    static HWY_INLINE Inputs inputs(IntegerVector quads) {
        const auto odd = hn::ShiftRight<8>(hn::BitCast(hn::RebindToUnsigned<Words>(), quads));
        return {hn::And(hn::BitCast(Words(), quads), hn::Set(Words(), 0xFF)), hn::BitCast(Words(), odd)};
    }

    static HWY_INLINE Weights weights(IntegerVector quads) {
        const auto words = hn::BitCast(Words(), quads);
        return {hn::ShiftRight<8>(hn::ShiftLeft<8>(words)), hn::ShiftRight<8>(words)};
    }

    static HWY_INLINE IntegerVector add(IntegerVector sums, Inputs a, Weights b) {
#if GYRE_DOT_X86
        return addWordProducts(addWordProducts(sums, {a.even.raw}, {b.even.raw}), {a.odd.raw}, {b.odd.raw});
#else
        // One product fits 16 bits, and sadalp widens before it adds.
        const int32x4_t partial = vpadalq_s16(sums.raw, vmulq_s16(a.even.raw, b.even.raw));
        return IntegerVector(vpadalq_s16(partial, vmulq_s16(a.odd.raw, b.odd.raw)));
#endif
    }
};
#else
template <>
struct Dot<DotPath::Wide> : DotOfQuads {
    static constexpr int spareRegisters(int vectors) { return vectors + 8; }

    static HWY_INLINE IntegerVector add(IntegerVector sums, Inputs a, Weights b) {
        return hn::Add(hn::Add(hn::Add(sums, product<0>(a, b)), product<8>(a, b)),
                       hn::Add(product<16>(a, b), product<24>(a, b)));
    }

    template <int kBit>
    static HWY_INLINE IntegerVector product(IntegerVector a, IntegerVector b) {
        const auto input = hn::And(hn::ShiftRight<kBit>(a), hn::Set(Integers(), 0xFF));
        return hn::Mul(input, hn::ShiftRight<24>(hn::ShiftLeft<24 - kBit>(b)));
    }
};
#endif

#if GYRE_DOT_X86
template <>
struct Dot<DotPath::Pairs> : DotOfQuads {
    static constexpr int spareRegisters(int vectors) { return vectors + 3; }

    static HWY_INLINE IntegerVector add(IntegerVector sums, Inputs a, Weights b) {
        return addWordProducts(sums, {GYRE_X86(maddubs_epi16)(a.raw, b.raw)}, hn::Set(Integers(), 0x10001));
    }
};
#endif

#if GYRE_DOT_FUSED
/// In assembly, because the intrinsics would each need a Highway target of their own, and so one more compilation of
/// every kernel.
template <>
struct Dot<DotPath::Fused> : DotOfQuads {
    static constexpr int spareRegisters(int vectors) { return vectors + (GYRE_DOT_NEON ? 8 : 2); }

#if GYRE_DOT_NEON
    static constexpr int32_t kInputShift = 128;

    static HWY_INLINE Inputs inputs(IntegerVector quads) {
        return hn::Xor(quads, hn::Set(Integers(), static_cast<int32_t>(0x80808080)));
    }

    /// As `add`, with one quad of `a` for all the lanes of `b`.
    template <int kLane>
    static HWY_INLINE IntegerVector addByLane(IntegerVector sums, Inputs a, Weights b) {
        auto raw = sums.raw;
        asm(GYRE_SDOT " %0.4s, %1.16b, %2.4b[%c3]" : "+w"(raw) : "w"(b.raw), "w"(a.raw), "i"(kLane));
        return IntegerVector{raw};
    }
#endif

    static HWY_INLINE IntegerVector add(IntegerVector sums, Inputs a, Weights b) {
        auto raw = sums.raw;
#if HWY_TARGET == HWY_AVX3
        asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
#elif HWY_TARGET == HWY_AVX2
        asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
#else
        asm(GYRE_SDOT " %0.4s, %1.16b, %2.16b" : "+w"(raw) : "w"(a.raw), "w"(b.raw));
#endif
        return IntegerVector{raw};
    }
};
#endif

/// Calls `visit` with the Dot of a path that chooseDotPath gave.
template <typename Visit>
HWY_INLINE void withDot([[maybe_unused]] DotPath path, const Visit& visit) {
#if GYRE_DOT_FUSED
    if (path == DotPath::Fused) return visit(Dot<DotPath::Fused>());
#endif
#if GYRE_DOT_X86
    if (path == DotPath::Pairs) return visit(Dot<DotPath::Pairs>());
#endif
    visit(Dot<DotPath::Wide>());
}

/// Rounds floats to the nearest, ties to even, adds a zero point, limits the results and stores them as bytes. NaN
/// gives the lowest.
class ByteRounder {
public:
    HWY_INLINE explicit ByteRounder(const ByteRounding& rounding)
        : flip_(rounding.type == DataType::Int8 ? 128 : 0),
          zeroPoint_(rounding.zeroPoint + flip_),
          lowest_(std::max(rounding.lowest + flip_, 0)),
          highest_(hn::Set(Floats(), static_cast<float>(std::min(rounding.highest + flip_, 255) - zeroPoint_))) {}

    /// Stores `count` bytes. `valuesAt(k)` gives the vector of floats from position k on.
    template <typename ValuesAt>
    HWY_INLINE void storeRun(uint8_t* target, int64_t count, const ValuesAt& valuesAt) const {
        int64_t k = 0;
#if GYRE_DOT_X86
        for (; k + 4 * kLanes <= count; k += 4 * kLanes) {
            const auto front = toWords(valuesAt(k), valuesAt(k + kLanes));
            const auto back = toWords(valuesAt(k + 2 * kLanes), valuesAt(k + 3 * kLanes));
            hn::StoreU(toBytes(front, back), Bytes(), target + k);
        }
        for (; k < count; k += 2 * kLanes) {
            const Vector first = valuesAt(k);
            const auto words = toWords(first, k + kLanes < count ? valuesAt(k + kLanes) : first);
            const hn::Half<Bytes> half;
            const auto bytes = hn::LowerHalf(half, toBytes(words, words));
            if (k + 2 * kLanes <= count) {
                hn::StoreU(bytes, half, target + k);
            } else if (k + kLanes == count) {
                hn::StoreU(hn::LowerHalf(bytes), hn::Half<hn::Half<Bytes>>(), target + k);
            } else {
                storeFirst(bytes, half, target + k, static_cast<size_t>(count - k));
            }
        }
#else
        const hn::Rebind<uint8_t, Integers> d;
        const Vector lowest = hn::Set(Floats(), static_cast<float>(lowest_ - zeroPoint_));
        for (; k < count; k += kLanes) {
            const Vector values = valuesAt(k);
            const Vector limited = hn::Min(hn::IfThenElse(hn::Gt(values, lowest), values, lowest), highest_);
            const auto whole = hn::Add(hn::NearestInt(limited), hn::Set(Integers(), zeroPoint_));
            const auto bytes = hn::Xor(hn::DemoteTo(d, whole), hn::Set(d, static_cast<uint8_t>(flip_)));
            if (k + kLanes <= count) {
                hn::StoreU(bytes, d, target + k);
            } else {
                storeFirst(bytes, d, target + k, static_cast<size_t>(count - k));
            }
        }
#endif
    }

private:
#if GYRE_DOT_X86
    using Bytes = hn::ScalableTag<uint8_t>;

    /// A NaN passes the minimum, and like a very negative number converts to the lowest int32.
    HWY_INLINE auto rounded(Vector values) const {
#if HWY_TARGET == HWY_AVX3
        // GCC 12 warns of an uninitialised value in the intrinsics without a mask.
        return _mm512_maskz_cvtps_epi32(0xFFFF, hn::Min(highest_, values).raw);
#else
        return GYRE_X86(cvtps_epi32)(hn::Min(highest_, values).raw);
#endif
    }

    HWY_INLINE IntegerVector toWords(Vector first, Vector second) const {
        const auto words = GYRE_X86(packs_epi32)(rounded(first), rounded(second));
        return {GYRE_X86(adds_epi16)(words, GYRE_X86(set1_epi16)(static_cast<int16_t>(zeroPoint_)))};
    }

    HWY_INLINE hn::Vec<Bytes> toBytes(IntegerVector front, IntegerVector back) const {
        auto packed = GYRE_X86(packus_epi16)(front.raw, back.raw);
        // The packing instructions work within blocks of 16 bytes.
#if HWY_TARGET == HWY_AVX3
        packed = _mm512_maskz_permutexvar_epi32(
            0xFFFF, _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), packed);
#elif HWY_TARGET == HWY_AVX2
        packed = _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#endif
        const auto limited = hn::Max(hn::Vec<Bytes>{packed}, hn::Set(Bytes(), static_cast<uint8_t>(lowest_)));
        return hn::Xor(limited, hn::Set(Bytes(), static_cast<uint8_t>(flip_)));
    }
#endif

    /// An int8 is worked out as the uint8 that is 128 more, and its top bit is then flipped.
    int32_t flip_;
    int32_t zeroPoint_;
    int32_t lowest_;
    /// Without the zero point.
    Vector highest_;
};

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
