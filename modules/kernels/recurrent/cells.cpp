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
using kernels::HWY_NAMESPACE::loadFirst;

/// The options that the loops over units test.
struct Switches {
    explicit Switches(const CellOptions& options)
        : clips(options.clip != kNoClip), clipsCell(options.cellClip != kNoClip), inputForget(options.inputForget) {}

    bool clips;
    bool clipsCell;
    bool inputForget;
};

/// A vector of one sample's units, and the cells' equations for it. With kUsual, the activations are the default ones
/// and are inlined.
///
/// Where one activation feeds another, they are separate functions and get a loop each. A processor overlaps the
/// iterations of a short loop, but would sit out the latency of the whole chain in a long one.
template <typename T, bool kUsual>
class Units {
public:
    using D = hn::CappedTag<T, kBlockUnits>;
    using V = hn::Vec<D>;

    HWY_INLINE Units(const CellStep<T>& step, Switches switches, int64_t row, int64_t unit)
        : step_(step), switches_(switches), row_(row), unit_(unit) {}

    HWY_INLINE void lstmCell() const {
        const V c = load(step_.c);
        const auto peeping = [&](int index) HWY_ATTR {
            if (step_.pass == Pass::First) return hn::Add(lstmSum(index), sumOf(step_.fromC, 2, index));
            return withPeephole(lstmSum(index), c, 3, index);
        };
        const V input = gate(peeping(0));
        const V forget = switches_.inputForget ? hn::Sub(constant(1), input)
                                               : gate(hn::Add(peeping(1), constant(step_.options.forgetBias)));
        const V newC = hn::MulAdd(input, candidate(lstmSum(2)), hn::Mul(forget, c));
        store(switches_.clipsCell ? limited(newC, step_.options.cellClip) : newC, step_.newC);
    }

    HWY_INLINE void lstmOutput() const {
        const V newC = load(step_.newC);
        const V peeping = step_.pass == Pass::Second ? hn::Add(lstmSum(3), sumOf(step_.fromNewC, 1, 0))
                                                     : withPeephole(lstmSum(3), newC, 3, 2);
        store(hn::Mul(gate(peeping), output(newC)), step_.newH);
    }

    /// Leaves the reset gate's product in newC.
    HWY_INLINE void gruReset() const {
        store(hn::Mul(gate(gruSum(1)), step_.pass == Pass::Only ? sumOf(step_.fromH, 3, 2) : load(step_.h)),
              step_.newC);
    }

    HWY_INLINE void gruUpdate() const {
        const V carried = step_.pass == Pass::Only ? load(step_.newC) : sumOf(step_.fromNewC, 1, 0);
        const V proposal = candidate(hn::Add(sumOf(step_.fromInput, 3, 2), carried));
        store(blend(gate(gruSum(0)), load(step_.h), proposal), step_.newH);
    }

    HWY_INLINE void rnn() const {
        store(candidate(hn::Add(sumOf(step_.fromInput, 1, 0), sumOf(step_.fromH, 1, 0))), step_.newH);
    }

    HWY_INLINE void sruCell() const {
        store(blend(sruGate(0), load(step_.c), sumOf(step_.fromInput, step_.inputGates, 0)), step_.newC);
    }

    HWY_INLINE void sruOutput() const {
        V highway = hn::Zero(D());
        if (step_.inputGates == 4) {
            highway = sumOf(step_.fromInput, 4, 3);
        } else if (step_.options.highwayScale != 0) {
            const T* x = step_.inputs[row_].input + step_.highwayOffset;
            highway = hn::Mul(loadUnpadded(x), constant(step_.options.highwayScale));
        }
        V shown = output(load(step_.newC));
        if (step_.masks != nullptr) shown = hn::Mul(shown, loadUnpadded(step_.masks[row_]));
        store(blend(sruGate(1), shown, highway), step_.newH);
    }

private:
    HWY_INLINE V lstmSum(int index) const {
        return hn::Add(sumOf(step_.fromInput, 4, index), sumOf(step_.fromH, 4, index));
    }
    HWY_INLINE V gruSum(int index) const {
        return hn::Add(sumOf(step_.fromInput, 3, index), sumOf(step_.fromH, step_.pass == Pass::Only ? 3 : 2, index));
    }
    HWY_INLINE V sruGate(int index) const {
        const V sum = hn::Add(sumOf(step_.fromInput, step_.inputGates, 1 + index), gateOf(step_.bias, 2, index));
        return gate(withPeephole(sum, load(step_.c), 2, index));
    }

    static HWY_INLINE V constant(T value) { return hn::Set(D(), value); }

    /// share * first + (1 - share) * second
    static HWY_INLINE V blend(V share, V first, V second) {
        return hn::MulAdd(hn::Sub(constant(1), share), second, hn::Mul(share, first));
    }

    static HWY_INLINE V limited(V x, float limit) { return math::clamp(D(), x, -limit, limit); }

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
        const V x = HWY_UNLIKELY(switches_.clips) ? limited(sum, step_.options.clip) : sum;
        if constexpr (kUsual) return math::sigmoid(D(), x);
        return apply(step_.activations.gate, x);
    }
    HWY_INLINE V candidate(V sum) const {
        const V x = HWY_UNLIKELY(switches_.clips) ? limited(sum, step_.options.clip) : sum;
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

    /// From a row of one of the caller's tensors.
    HWY_INLINE V loadUnpadded(const T* row) const {
        const auto left = static_cast<size_t>(step_.units.last - unit_);
        return left >= hn::Lanes(D()) ? hn::LoadU(D(), row + unit_) : loadFirst(D(), row + unit_, left);
    }
    HWY_INLINE V load(const T* states) const { return hn::Load(D(), states + row_ * step_.stateStride + unit_); }
    HWY_INLINE void store(V state, T* states) const {
        hn::Store(state, D(), states + row_ * step_.stateStride + unit_);
    }

    const CellStep<T>& step_;
    Switches switches_;
    int64_t row_;
    int64_t unit_;
};

template <typename T, bool kUsual, auto part>
HWY_INLINE void forAllUnits(const CellStep<T>& step) {
    constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(typename Units<T, kUsual>::D()));
    const Switches switches(step.options);
    for (int64_t row = 0; row < step.rows; ++row) {
        for (int64_t unit = step.units.first; unit < step.units.last; unit += kLanes) {
            (Units<T, kUsual>(step, switches, row, unit).*part)();
        }
    }
}

template <typename T, bool kUsual, auto firstPart, auto secondPart>
HWY_FLATTEN void stepCell(const CellStep<T>& step) {
    if (step.pass != Pass::Second) forAllUnits<T, kUsual, firstPart>(step);
    if constexpr (!std::is_null_pointer_v<decltype(secondPart)>) {
        if (step.pass != Pass::First) forAllUnits<T, kUsual, secondPart>(step);
    }
}

template <typename T, bool kUsual>
CellFunction<T> cellOfKind(CellKind kind) {
    using Cell = Units<T, kUsual>;
    switch (kind) {
        case CellKind::Lstm: return &stepCell<T, kUsual, &Cell::lstmCell, &Cell::lstmOutput>;
        case CellKind::Gru: return &stepCell<T, kUsual, &Cell::gruReset, &Cell::gruUpdate>;
        case CellKind::Rnn: return &stepCell<T, kUsual, &Cell::rnn, nullptr>;
        case CellKind::Sru: break;
    }
    return &stepCell<T, kUsual, &Cell::sruCell, &Cell::sruOutput>;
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
