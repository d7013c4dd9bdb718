#include "cuda4dnn/kernels/addressing.cuh"
#include "cuda4dnn/kernels/lines.hpp"

#include <cmath>

namespace gyre::cuda4dnn {
namespace {

__device__ float combine(Fold fold, float x, float y) {
    if (fold == Fold::Sum) return x + y;
    if (fold == Fold::Product) return x * y;
    return fold == Fold::Max ? larger(x, y) : smaller(x, y);
}

__device__ float neutralOf(Fold fold) {
    return fold == Fold::Sum ? 0 : fold == Fold::Product ? 1 : fold == Fold::Max ? -INFINITY : INFINITY;
}

/// A thread's share of its line. Teams past the last line have no elements, but must keep to the block's barriers.
class Member {
public:
    __device__ explicit Member(const Teams& teams)
        : teams_(teams),
          thread_(static_cast<int>(threadIdx.x)),
          rank_(teams.interleaved ? thread_ / teams.linesOfBlock : thread_ % teams.members),
          line_(static_cast<int>(blockIdx.x) * teams.linesOfBlock +
                (teams.interleaved ? thread_ % teams.linesOfBlock : thread_ / teams.members)),
          start_(teams.across, hasLine() ? line_ : 0) {}

    __device__ bool leads() const { return hasLine() && rank_ == 0; }
    __device__ int startIn(const LineElements& tensor) const { return start_.offset(tensor.across); }

    __device__ float read(const LineElements& tensor, const Position& position) const {
        return loadFloat(tensor.elements, startIn(tensor) + position.offset(tensor.along));
    }
    __device__ void write(const LineElements& tensor, const Position& position, float value) const {
        storeFloat(tensor.elements, startIn(tensor) + position.offset(tensor.along), value);
    }

    template <typename Visitor>
    __device__ void forEach(const Visitor& visit) const {
        for (int k = rank_; hasLine() && k < teams_.along.count; k += teams_.members) visit(Position(teams_.along, k));
    }

    /// Folds `term(position)` over the line, in a fixed order. The whole block must call it; every member gets the
    /// result.
    template <typename Term>
    __device__ float foldLine(Fold fold, const Term& term) const {
        __shared__ float partial[Teams::kMostThreads];
        float value = neutralOf(fold);
        forEach([&](const Position& position) { value = combine(fold, value, term(position)); });
        if (teams_.members == 1) return value;

        const int spacing = teams_.interleaved ? teams_.linesOfBlock : 1;
        partial[thread_] = value;
        __syncthreads();
        for (int half = teams_.members / 2; half > 0; half /= 2) {
            if (rank_ < half) partial[thread_] = combine(fold, partial[thread_], partial[thread_ + half * spacing]);
            __syncthreads();
        }
        value = partial[thread_ - rank_ * spacing];
        __syncthreads();
        return value;
    }

private:
    __device__ bool hasLine() const { return line_ < teams_.across.count; }

    const Teams& teams_;
    int thread_;
    int rank_;
    int line_;
    Position start_;
};

__device__ float apply(ReduceKernel::Function function, float x) {
    switch (function) {
        case ReduceKernel::Function::Abs: return fabsf(x);
        case ReduceKernel::Function::Square: return x * x;
        case ReduceKernel::Function::Root: return sqrtf(x);
        case ReduceKernel::Function::Log: return logf(x);
        default: return x;
    }
}

__global__ void __launch_bounds__(Teams::kMostThreads) reduce(const __grid_constant__ ReduceKernel work) {
    const Member member(work.teams);
    const float folded = member.foldLine(
        work.fold, [&](const Position& at) { return apply(work.prepare, member.read(work.input, at)); });
    if (work.givesPosition) {
        const float position = member.foldLine(work.amongPositions, [&](const Position& at) {
            const float x = member.read(work.input, at);
            return x == folded || x != x ? static_cast<float>(at.along[0]) : neutralOf(work.amongPositions);
        });
        if (!member.leads()) return;
        elementAt<std::int64_t>(work.output.elements, member.startIn(work.output)) = static_cast<int>(position);
        return;
    }
    if (!member.leads()) return;
    storeFloat(work.output.elements, member.startIn(work.output), apply(work.finish, folded / work.divisor));
}

__global__ void __launch_bounds__(Teams::kMostThreads) softmax(const __grid_constant__ SoftmaxKernel work) {
    const Member member(work.teams);
    const auto x = [&](const Position& at) { return member.read(work.input, at); };
    const float largest = member.foldLine(Fold::Max, x);
    const float sum = member.foldLine(Fold::Sum, [&](const Position& at) { return expf(x(at) - largest); });
    const float logOfSum = logf(sum);
    member.forEach([&](const Position& at) {
        const float lowered = x(at) - largest;
        member.write(work.output, at, work.logarithm ? lowered - logOfSum : expf(lowered) / sum);
    });
}

__global__ void __launch_bounds__(Teams::kMostThreads) normalize(const __grid_constant__ NormalizeKernel work) {
    const Member member(work.teams);
    const auto count = static_cast<float>(work.teams.along.count);
    const auto x = [&](const Position& at) { return member.read(work.input, at); };
    const float mean = work.centered ? member.foldLine(Fold::Sum, x) / count : 0;
    // Squares are taken after the mean is gone, so a large mean costs no precision.
    const float squares = member.foldLine(Fold::Sum, [&](const Position& at) {
        const float centered = x(at) - mean;
        return centered * centered;
    });
    const float factor = work.gain / sqrtf(squares / count + work.epsilon);
    member.forEach([&](const Position& at) {
        float value = (x(at) - mean) * factor;
        if (work.scale.elements.data != nullptr) value *= member.read(work.scale, at);
        if (work.bias.elements.data != nullptr) value += member.read(work.bias, at);
        member.write(work.output, at, value);
    });
}

Launch teamForEach(const Teams& teams, cudaStream_t stream) {
    return {.stream = stream,
            .grid = dim3(static_cast<unsigned>((teams.across.count - 1) / teams.linesOfBlock + 1)),
            .block = dim3(static_cast<unsigned>(teams.members * teams.linesOfBlock))};
}

}  // namespace

void ReduceKernel::enqueue(cudaStream_t stream) const { launch(reduce, teamForEach(teams, stream), *this); }

void SoftmaxKernel::enqueue(cudaStream_t stream) const { launch(softmax, teamForEach(teams, stream), *this); }

void NormalizeKernel::enqueue(cudaStream_t stream) const { launch(normalize, teamForEach(teams, stream), *this); }

}  // namespace gyre::cuda4dnn
