#pragma once

// What all the recurrent kernels share: where a unit's data lie, and the cells' equations.

#include "cuda4dnn/kernels/activation.cuh"
#include "cuda4dnn/kernels/addressing.cuh"
#include "cuda4dnn/recurrent/kernels.hpp"

namespace gyre::cuda4dnn::recurrent {

/// A number for each gate. Loops over it have a fixed length, so that it stays in registers.
using PerGate = Lanes<4>;

__device__ inline int lengthOf(const Scan& scan, int sample) {
    if (scan.lengths.data == nullptr) return scan.steps;
    const std::int64_t length = loadInteger(scan.lengths, sample);
    if (length >= 0 && length <= scan.steps) return static_cast<int>(length);
    *scan.culprit = length;
    *scan.isRaised = 1;
    return 0;
}

__device__ inline float loadState(const Scan& scan, const float* states, int direction, int sample, int unit) {
    if (states == nullptr) return 0;
    return states[direction * scan.stateLayout.direction + sample * scan.stateLayout.sample + unit];
}

/// One unit of one sample in one direction. Its steps count from the sample's own beginning in that direction.
class Unit {
public:
    __device__ Unit(const Scan& scan, int direction, int sample, int unit)
        : scan_(scan), direction_(direction), sample_(sample), unit_(unit), length_(lengthOf(scan, sample)) {
        const bool backwards = direction == 1 || scan.reverses;
        firstTime_ = (scan.alignsRight ? scan.steps - length_ : 0) + (backwards ? length_ - 1 : 0);
        timeStride_ = backwards ? -1 : 1;
    }

    __device__ int direction() const { return direction_; }
    __device__ int sample() const { return sample_; }
    __device__ int index() const { return unit_; }
    __device__ int length() const { return length_; }
    __device__ int timeOf(int step) const { return firstTime_ + step * timeStride_; }

    __device__ float state(const float* states) const { return loadState(scan_, states, direction_, sample_, unit_); }

    /// From [gate][unit]. Gates that it lacks are 0.
    __device__ PerGate gatesIn(const float* row, int gates) const {
        PerGate values;
#pragma unroll
        for (int gate = 0; gate < 4; ++gate) values[gate] = gate < gates ? row[gate * scan_.units + unit_] : 0;
        return values;
    }
    /// From a bias or peepholes, which may be absent.
    __device__ PerGate vector(const float* vectors, int gates) const {
        return vectors != nullptr ? gatesIn(vectors + direction_ * gates * scan_.units, gates) : PerGate{};
    }
    __device__ PerGate fromInput(int step, int gates) const {
        return gatesIn(scan_.fromInput + placeIn(scan_.fromInputLayout, step), gates);
    }

    __device__ void storeStep(int step, float h, float c) const {
        store(scan_.everyH, step, h);
        store(scan_.everyC, step, c);
    }

    /// A sample without steps ends with zeros, whatever it began with.
    __device__ void storeFinal(float h, float c) const {
        const int at = placeIn(scan_.stateLayout, 0) + unit_;
        if (scan_.finalH != nullptr) scan_.finalH[at] = length_ != 0 ? h : 0;
        if (scan_.finalC != nullptr) scan_.finalC[at] = length_ != 0 ? c : 0;
    }

private:
    __device__ int placeIn(const Scan::Layout& layout, int step) const {
        return timeOf(step) * layout.step + sample_ * layout.sample + direction_ * layout.direction;
    }

    __device__ void store(const Scan::Sequence& sequence, int step, float value) const {
        if (sequence.elements.data == nullptr) return;
        const int at = placeIn(sequence.layout, step) + unit_;
        if (scan_.sumsDirections) {
            // Two terms and a zero have the same sum in any order.
            atomicAdd(&elementAt<float>(sequence.elements, at), value);
        } else {
            storeFloat(sequence.elements, at, value);
        }
    }

    const Scan& scan_;
    int direction_;
    int sample_;
    int unit_;
    int length_;
    int firstTime_;
    int timeStride_;
};

/// A unit's constants, and the products of one step.
struct Terms {
    __device__ Terms(const Scan& scan, const Unit& unit, int gates)
        : bias(unit.vector(scan.inputBias, gates)), peepholes(unit.vector(scan.peepholeVectors, 3)) {
        const PerGate second = unit.vector(scan.recurrentBias, gates);
        const bool isGru = gates == 3;
#pragma unroll
        for (int gate = 0; gate < 4; ++gate) bias[gate] += isGru && gate == 2 ? 0 : second[gate];
        candidateBias = second[2];
    }

    /// The input comes last, so that its load has the most time to arrive.
    __device__ float sum(int gate) const { return fromH[gate] + bias[gate] + fromInput[gate]; }

    PerGate bias;
    /// The GRU's recurrent one, which its reset gate may scale.
    float candidateBias;
    PerGate peepholes;
    PerGate fromInput{};
    PerGate fromH{};
};

template <bool kUsual>
struct Equations {
    __device__ float gate(float sum) const {
        // Good to a few units in the last place, and free of the branches of an exact division.
        if constexpr (kUsual) return __fdividef(1, 1 + __expf(-sum));
        return activate(activations.gate, limited(sum, -cell.clip, cell.clip));
    }
    __device__ float candidate(float sum) const {
        if constexpr (kUsual) return tanhf(sum);
        return activate(activations.candidate, limited(sum, -cell.clip, cell.clip));
    }
    __device__ float output(float c) const {
        if constexpr (kUsual) return tanhf(c);
        return activate(activations.output, c);
    }

    /// Without peepholes an infinite c must not reach the gates as 0 * c.
    __device__ float peeping(float sum, float peephole, float c) const { return peeps ? sum + peephole * c : sum; }

    __device__ float lstmC(const Terms& terms, float c) const {
        const float input = gate(peeping(terms.sum(0), terms.peepholes[0], c));
        const float forget = gate(peeping(terms.sum(1), terms.peepholes[1], c) + cell.forgetBias);
        const float newC = (cell.inputForget ? 1 - input : forget) * c + input * candidate(terms.sum(2));
        return kUsual ? newC : limited(newC, -cell.cellClip, cell.cellClip);
    }
    __device__ float lstmH(const Terms& terms, float newC) const {
        return gate(peeping(terms.sum(3), terms.peepholes[2], newC)) * output(newC);
    }

    __device__ float gruReset(const Terms& terms) const { return gate(terms.sum(1)); }
    /// `reset` is 1 where it has scaled h instead, ahead of the candidate's product.
    __device__ float gruH(const Terms& terms, float reset, float h) const {
        const float carried = reset * (terms.fromH[2] + terms.candidateBias);
        const float update = gate(terms.sum(0));
        return update * h + (1 - update) * candidate(carried + terms.bias[2] + terms.fromInput[2]);
    }

    /// Ends a step whose products are all there.
    __device__ void finish(Cell::Kind kind, bool isSecondPass, const Terms& terms, float& h, float& c) const {
        if (kind == Cell::Kind::Lstm) {
            if (!isSecondPass) c = lstmC(terms, c);
            h = lstmH(terms, c);
        } else if (kind == Cell::Kind::Gru) {
            h = gruH(terms, isSecondPass ? 1 : gruReset(terms), h);
        } else {
            h = candidate(terms.sum(0));
        }
    }

    const Cell& cell;
    const Cell::Activations& activations;
    bool peeps;
};

/// Calls `use` with the scan's Equations.
template <typename Use>
__device__ __forceinline__ void withEquations(const Scan& scan, int direction, const Use& use) {
    const bool peeps = scan.peepholeVectors != nullptr;
    if (scan.isUsual) {
        use(Equations<true>{scan.cell, scan.cell.activations[direction], peeps});
    } else {
        use(Equations<false>{scan.cell, scan.cell.activations[direction], peeps});
    }
}

}  // namespace gyre::cuda4dnn::recurrent
