#include "kernels/recurrent/cells.hpp"

#include "kernels/activation.hpp"
#include "kernels/simd_targets.hpp"

#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/recurrent/cells.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::recurrent::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
namespace math = kernels::HWY_NAMESPACE::math;

/// A vector of one sample's units, and the cells' equations for it. With kUsual, the activations are the default ones
/// and are inlined.
template <typename T, bool kUsual>
class Units {
public:
    using D = hn::CappedTag<T, kBlockUnits>;
    using V = hn::Vec<D>;

    HWY_INLINE Units(const CellStep<T>& step, const CellOptions& options, int64_t row, int64_t unit)
        : step_(step), options_(options), row_(row), unit_(unit) {}

    HWY_INLINE void lstm() const {
        const auto sum = [&](int index) HWY_ATTR {
            return hn::Add(sumOf(step_.fromInput, 4, index), sumOf(step_.fromH, 4, index));
        };
        V newC;
        if (step_.pass == Pass::Second) {
            newC = load(step_.newC);
        } else {
            const V c = load(step_.c);
            const auto peeping = [&](int index) HWY_ATTR {
                if (step_.pass == Pass::First) return hn::Add(sum(index), sumOf(step_.fromC, 2, index));
                return withPeephole(sum(index), c, 3, index);
            };
            const V input = gate(peeping(0));
            const V forget = options_.inputForget ? hn::Sub(constant(1), input)
                                                  : gate(hn::Add(peeping(1), constant(options_.forgetBias)));
            newC = limited(hn::MulAdd(input, candidate(sum(2)), hn::Mul(forget, c)), options_.cellClip);
            store(newC, step_.newC);
            if (step_.pass == Pass::First) return;
        }
        const V peeping = step_.pass == Pass::Second ? hn::Add(sum(3), sumOf(step_.fromNewC, 1, 0))
                                                     : withPeephole(sum(3), newC, 3, 2);
        store(hn::Mul(gate(peeping), output(newC)), step_.newH);
    }

    HWY_INLINE void gru() const {
        const int gatesFromH = step_.pass == Pass::Only ? 3 : 2;
        const auto sum = [&](int index) HWY_ATTR {
            return hn::Add(sumOf(step_.fromInput, 3, index), sumOf(step_.fromH, gatesFromH, index));
        };
        const V h = load(step_.h);
        V proposal = sumOf(step_.fromInput, 3, 2);
        if (step_.pass == Pass::Second) {
            proposal = hn::Add(proposal, sumOf(step_.fromNewC, 1, 0));
        } else {
            const V reset = gate(sum(1));
            if (step_.pass == Pass::First) return store(hn::Mul(reset, h), step_.newC);
            proposal = hn::MulAdd(reset, sumOf(step_.fromH, 3, 2), proposal);
        }
        store(blend(gate(sum(0)), h, candidate(proposal)), step_.newH);
    }

    HWY_INLINE void rnn() const {
        store(candidate(hn::Add(sumOf(step_.fromInput, 1, 0), sumOf(step_.fromH, 1, 0))), step_.newH);
    }

    HWY_INLINE void sru() const {
        const auto part = [&](int index) HWY_ATTR { return sumOf(step_.fromInput, step_.inputGates, index); };
        const V c = load(step_.c);
        const V forget = gate(withPeephole(hn::Add(part(1), gateOf(step_.bias, 2, 0)), c, 2, 0));
        const V reset = gate(withPeephole(hn::Add(part(2), gateOf(step_.bias, 2, 1)), c, 2, 1));
        const V newC = blend(forget, c, part(0));
        store(newC, step_.newC);

        V highway = hn::Zero(D());
        if (step_.inputGates == 4) {
            highway = part(3);
        } else if (options_.highwayScale != 0) {
            const T* x = step_.inputs[row_].input + step_.highwayOffset;
            highway = hn::Mul(hn::LoadU(D(), x + unit_), constant(options_.highwayScale));
        }
        V shown = output(newC);
        if (step_.masks != nullptr) shown = hn::Mul(shown, hn::LoadU(D(), step_.masks[row_] + unit_));
        store(blend(reset, shown, highway), step_.newH);
    }

private:
    static HWY_INLINE V constant(T value) { return hn::Set(D(), value); }

    /// share * first + (1 - share) * second
    static HWY_INLINE V blend(V share, V first, V second) {
        return hn::MulAdd(hn::Sub(constant(1), share), second, hn::Mul(share, first));
    }

    static HWY_INLINE V limited(V x, float limit) { return limit == kNoClip ? x : math::clamp(D(), x, -limit, limit); }

    static HWY_INLINE V apply(const engine::Activation& activation, V x) {
        if constexpr (std::is_same_v<T, float>) {
            return math::activateByCall(D(), activation, x);
        } else {
            HWY_ALIGN T lanes[hn::MaxLanes(D())];
            hn::Store(x, D(), lanes);
            activate(activation, lanes, lanes, std::ssize(lanes));
            return hn::Load(D(), lanes);
        }
    }

    HWY_INLINE V gate(V sum) const {
        const V x = limited(sum, options_.clip);
        if constexpr (kUsual) return math::sigmoid(D(), x);
        return apply(step_.activations.gate, x);
    }
    HWY_INLINE V candidate(V sum) const {
        const V x = limited(sum, options_.clip);
        if constexpr (kUsual) return math::tanh(D(), x);
        return apply(step_.activations.candidate, x);
    }
    HWY_INLINE V output(V c) const {
        if constexpr (kUsual) return math::tanh(D(), c);
        return apply(step_.activations.output, c);
    }

    /// Gate `index` of a packed row that has `gates` of them.
    HWY_INLINE V gateOf(const T* packed, int64_t gates, int index) const {
        const int64_t lane = unit_ & (kBlockUnits - 1);
        return hn::Load(D(), packed + (unit_ - lane) * gates + index * kBlockUnits + lane);
    }
    HWY_INLINE V sumOf(const T* sums, int64_t gates, int index) const {
        return gateOf(sums + row_ * step_.sumStride, gates, index);
    }
    HWY_INLINE V withPeephole(V sum, V c, int gates, int index) const {
        return step_.peepholes != nullptr ? hn::MulAdd(c, gateOf(step_.peepholes, gates, index), sum) : sum;
    }

    HWY_INLINE V load(const T* states) const { return hn::Load(D(), states + row_ * step_.stateStride + unit_); }
    HWY_INLINE void store(V state, T* states) const {
        hn::Store(state, D(), states + row_ * step_.stateStride + unit_);
    }

    const CellStep<T>& step_;
    const CellOptions& options_;
    int64_t row_;
    int64_t unit_;
};

template <typename T, bool kUsual, CellKind kind>
void stepCell(const CellStep<T>& given) {
    // The compiler must assume that a vector store changes whatever it can't see the whole life of.
    const CellStep<T> step = given;
    const CellOptions options = given.options;
    constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(typename Units<T, kUsual>::D()));
    for (int64_t row = 0; row < step.rows; ++row) {
        for (int64_t unit = step.units.first; unit < step.units.last; unit += kLanes) {
            const Units<T, kUsual> units(step, options, row, unit);
            if constexpr (kind == CellKind::Lstm) units.lstm();
            if constexpr (kind == CellKind::Gru) units.gru();
            if constexpr (kind == CellKind::Rnn) units.rnn();
            if constexpr (kind == CellKind::Sru) units.sru();
        }
    }
}

template <typename T, bool kUsual>
CellFunction<T> cellOfKind(CellKind kind) {
    using enum CellKind;
    constexpr std::array kCells{&stepCell<T, kUsual, Lstm>, &stepCell<T, kUsual, Gru>, &stepCell<T, kUsual, Rnn>,
                                &stepCell<T, kUsual, Sru>};
    return kCells[static_cast<size_t>(kind)];
}

}  // namespace

CellFunction<float> findFloatCell(CellKind kind, bool isUsual) {
    return isUsual ? cellOfKind<float, true>(kind) : cellOfKind<float, false>(kind);
}

CellFunction<double> findDoubleCell(CellKind kind) { return cellOfKind<double, false>(kind); }

}  // namespace gyre::kernels::recurrent::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels::recurrent {

HWY_EXPORT(findFloatCell);
HWY_EXPORT(findDoubleCell);

template <>
CellFunction<float> findCell(CellKind kind, const CellActivations& activations) {
    return HWY_DYNAMIC_DISPATCH(findFloatCell)(kind, activations == CellActivations{});
}

template <>
CellFunction<double> findCell(CellKind kind, const CellActivations& /*activations*/) {
    return HWY_DYNAMIC_DISPATCH(findDoubleCell)(kind);
}

}  // namespace gyre::kernels::recurrent
#endif
