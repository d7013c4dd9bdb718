// The recurrent kernels whose threads never meet: each has one unit, or one element to copy.

#include "cuda4dnn/recurrent/cells.cuh"

namespace gyre::cuda4dnn::recurrent {
namespace {

/// An SRU's step is far shorter than a load takes, so it loads for this many at once.
constexpr int kSruStepsAtOnce = 4;

__global__ void pack(const __grid_constant__ PackKernel work, int count) {
    const int item = itemOfThread();
    if (item >= count) return;
    const Work::Gates& layout = work.layout;
    const int gates = static_cast<int>(layout.gates);
    const int k = item % work.rowStride, row = item / work.rowStride;
    const int unit = row % work.units, gate = row / work.units % gates, direction = row / work.units / gates;
    const std::int64_t from =
        layout.firsts[gate] + direction * layout.directionStride + unit * layout.unitStride + k * layout.depthStride;
    storeFloat(work.target, work.firsts[direction][gate] + unit * work.rowStride + k,
               k < layout.depth ? work.source[from] : 0);
}

__device__ float loadInput(const MaskedInput& x, int time, int sample, int feature) {
    const auto at = static_cast<int>(time * x.layout.step + sample * x.layout.sample + feature * x.layout.feature);
    const DataType type = x.elements.type;
    const float value = type == DataType::Float32 || type == DataType::Float16 ? loadFloat(x.elements, at)
                        : type == DataType::UInt64 ? static_cast<float>(elementAt<std::uint64_t>(x.elements, at))
                                                   : static_cast<float>(loadInteger(x.elements, at));
    return x.mask != nullptr ? value * x.mask[sample * x.features + feature] : value;
}

__global__ void gather(const __grid_constant__ GatherKernel work, int count) {
    const int item = itemOfThread();
    if (item >= count) return;
    const int feature = item % work.x.features, row = item / work.x.features;
    storeFloat(work.target, row * work.rowStride + feature,
               loadInput(work.x, row / work.batch, row % work.batch, feature));
}

int unitCount(const Scan& scan) { return scan.directions * scan.batch * scan.units; }

/// Items are [direction][sample][unit].
__device__ Unit unitOfItem(const Scan& scan, int item) {
    const int row = item / scan.units;
    return {scan, row / scan.batch, row % scan.batch, item % scan.units};
}

__global__ void takeStep(const __grid_constant__ StepKernel work, int count) {
    const int item = itemOfThread();
    if (item >= count) return;
    const Scan& scan = work.scan;
    const Unit unit = unitOfItem(scan, item);
    const int row = unit.direction() * scan.batch + unit.sample();
    const auto setFactor = [&](float value) { storeFloat(work.factor, row * work.factorStride + unit.index(), value); };
    if (work.pass == Pass::Start) {
        setFactor(work.h[item] = unit.state(scan.initialH));
        work.c[item] = unit.state(scan.initialC);
        if (unit.length() == 0) unit.storeFinal(0, 0);
        return;
    }
    if (work.step >= unit.length()) return;

    Terms terms(scan, unit, scan.gates);
    terms.fromInput = unit.fromInput(work.step, scan.gates);
    terms.fromH = unit.gatesIn(work.fromH + row * scan.gates * scan.units, scan.gates);
    float h = work.h[item];
    float c = work.c[item];
    withEquations(scan, unit.direction(), [&](const auto& equations) {
        if (work.pass != Pass::First) {
            equations.finish(scan.cell.kind, work.pass == Pass::Second, terms, h, c);
        } else if (scan.cell.kind == Cell::Kind::Lstm) {
            c = equations.lstmC(terms, c);
        } else {
            setFactor(equations.gruReset(terms) * h);
        }
    });
    work.c[item] = c;
    if (work.pass == Pass::First) return;
    setFactor(work.h[item] = h);
    unit.storeStep(work.step, h, c);
    if (work.step + 1 == unit.length()) unit.storeFinal(h, c);
}

__global__ void scanSru(const __grid_constant__ SruKernel work, int count) {
    const int item = itemOfThread();
    if (item >= count) return;
    const Scan& scan = work.scan;
    const Unit unit = unitOfItem(scan, item);
    const PerGate bias = unit.vector(scan.inputBias, 2);
    const PerGate peepholes = unit.vector(scan.peepholeVectors, 2);
    const float mask = scan.cellMask != nullptr ? unit.state(scan.cellMask) : 1;
    const bool highwayIsInput = scan.gates == 3 && scan.cell.highwayScale != 0;
    const int feature = unit.direction() * scan.units + unit.index();

    float c = unit.state(scan.initialC);
    for (int first = 0; first < unit.length(); first += kSruStepsAtOnce) {
        PerGate parts[kSruStepsAtOnce];
#pragma unroll
        for (int k = 0; k < kSruStepsAtOnce; ++k) {
            const int step = min(first + k, unit.length() - 1);
            parts[k] = unit.fromInput(step, scan.gates);
            if (highwayIsInput) {
                parts[k][3] = scan.cell.highwayScale * loadInput(work.x, unit.timeOf(step), unit.sample(), feature);
            }
        }
        // The gates are always sigmoids, without a clip.
        const Equations<true> usual{scan.cell, scan.cell.activations[0], scan.peepholeVectors != nullptr};
#pragma unroll
        for (int k = 0; k < kSruStepsAtOnce; ++k) {
            if (first + k >= unit.length()) break;
            const float forget = usual.gate(usual.peeping(parts[k][1] + bias[0], peepholes[0], c));
            const float reset = usual.gate(usual.peeping(parts[k][2] + bias[1], peepholes[1], c));
            c = forget * c + (1 - forget) * parts[k][0];
            const float shown =
                scan.isUsual ? usual.output(c) : activate(scan.cell.activations[unit.direction()].output, c);
            unit.storeStep(first + k, reset * (shown * mask) + (1 - reset) * parts[k][3], c);
        }
    }
    unit.storeFinal(0, c);
}

template <typename Description>
void launchForEach(void (*kernel)(Description, int), const Description& work, int count, cudaStream_t stream) {
    if (count > 0) launch(kernel, threadForEach(count, stream), work, count);
}

}  // namespace

void PackKernel::enqueue(cudaStream_t stream) const {
    launchForEach(pack, *this, directions * static_cast<int>(layout.gates) * units * rowStride, stream);
}

void GatherKernel::enqueue(cudaStream_t stream) const {
    launchForEach(gather, *this, steps * batch * x.features, stream);
}

void StepKernel::enqueue(cudaStream_t stream) const { launchForEach(takeStep, *this, unitCount(scan), stream); }

void SruKernel::enqueue(cudaStream_t stream) const { launchForEach(scanSru, *this, unitCount(scan), stream); }

}  // namespace gyre::cuda4dnn::recurrent
