#include "cuda4dnn/nodes/tuning.hpp"

#include "core/capture_gate.hpp"
#include "cuda4dnn/runtime/timing.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace gyre::cuda4dnn {
namespace {

using Kind = ConvolutionMethod::Kind;

using Key = std::vector<int64_t>;

/// Problems with the same key share a winner.
Key keyOf(const CudaDevice& device, const Convolver::Problem& problem, size_t candidates) {
    const work::Convolution& convolution = problem.convolution;
    const auto magnitude = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(convolution.y.total())));
    Key key{device.number(),
            static_cast<int64_t>(problem.operandType),
            problem.weightsArrive,
            static_cast<int64_t>(candidates),
            convolution.transposed,
            convolution.epilogue.residual.has_value(),
            convolution.groups,
            convolution.x.isChannelsLast(),
            magnitude};
    key.insert(key.end(), convolution.w.shape.begin(), convolution.w.shape.end());
    for (const work::Slide& slide : convolution.window) key.insert(key.end(), {slide.stride, slide.dilation});
    return key;
}

/// Runs convolvers on tensors of the right sizes, whose values hardly matter.
class Trial {
public:
    Trial(const Convolver::Problem& problem, const Epilogue& epilogue, CudaQueue& queue)
        : queue_(queue),
          type_(problem.operandType),
          epilogue_(epilogue),
          hasResidual_(problem.convolution.epilogue.residual) {
        const work::Convolution& convolution = problem.convolution;
        int64_t lowest = 0, highest = 0;
        for (size_t axis = 0; axis < convolution.x.rank(); ++axis) {
            const int64_t reach = (convolution.x.shape[axis] - 1) * convolution.x.strides[axis];
            (reach < 0 ? lowest : highest) += reach;
        }
        inputStart_ = -lowest;
        // The input, the weights and the bias share memory, and the epilogue's inputs lie on the output.
        const int64_t read = std::max({highest - lowest + 1, convolution.w.total(), convolution.y.shape[1]});
        outputOffset_ = static_cast<size_t>(engine::roundUp(read * int64_t{sizeof(float)}, engine::Device::kAlignment));
        outputBytes_ = static_cast<size_t>(convolution.y.total()) * sizeOf(type_);
        block_ = queue.device().allocate(outputOffset_ + outputBytes_);
    }

    ~Trial() { cudaStreamSynchronize(queue_.stream()); }

    /// Whether the method does the work itself.
    bool works(const Convolver& convolver) {
        if (convolver.workspaceBytes() > workspaceBytes_) {
            workspace_.reset();
            workspace_ = queue_.device().allocate(convolver.workspaceBytes());
            workspaceBytes_ = convolver.workspaceBytes();
        }
        if (convolver.method().kind != Kind::FusedLibrary) return runs(convolver, kPositive, kNaN);
        // Some of cuDNN's engines turn NaN into 0 in their Relu.
        if (!runs(convolver, kNaN, kPositive) || !std::isnan(firstOutput())) return false;
        // For want of a residual, the fused call is given the output with a factor of 0. It mustn't read it.
        return runs(convolver, kPositive, kNaN) && (hasResidual_ || firstOutput() > 0);
    }

    /// After works().
    std::optional<float> milliseconds(const Convolver& convolver, Stopwatch& stopwatch) {
        return stopwatch.milliseconds(queue_, [&] { return enqueue(convolver); });
    }

private:
    /// In either type these bytes make a small positive number, and NaN.
    static constexpr int kPositive = 0x2c;
    static constexpr int kNaN = 0xff;

    bool runs(const Convolver& convolver, int operandByte, int outputByte) {
        check(cudaMemsetAsync(block_.get(), operandByte, outputOffset_, queue_.stream()), "trying a convolution");
        check(cudaMemsetAsync(output().data, outputByte, outputBytes_, queue_.stream()), "trying a convolution");
        const bool isTaken = enqueue(convolver);
        queue_.synchronize();
        return isTaken;
    }

    Address output() const { return {Workspace::at(block_.get(), outputOffset_), type_}; }

    float firstOutput() const {
        Tensor first(type_, Shape());
        check(cudaMemcpyAsync(first.data(), output().data, first.byteSize(), cudaMemcpyDeviceToHost, queue_.stream()),
              "trying a convolution");
        queue_.synchronize();
        return first.convertedTo(DataType::Float32).toVector<float>()[0];
    }

    bool enqueue(const Convolver& convolver) const {
        const Address read(block_.get(), type_);
        const Convolver::Tensors tensors{.input = read + inputStart_,
                                         .weights = {read.data, convolver.weightType()},
                                         .output = output(),
                                         .epilogue = epilogue_.bind([&](size_t) { return output(); }),
                                         .fusedBias = read.data,
                                         .workspace = workspace_.get()};
        return convolver.enqueue(tensors, queue_) == convolver.method().kind;
    }

    CudaQueue& queue_;
    DataType type_;
    const Epilogue& epilogue_;
    bool hasResidual_;
    int64_t inputStart_ = 0;
    size_t outputOffset_ = 0;
    size_t outputBytes_ = 0;
    std::shared_ptr<void> block_;
    std::shared_ptr<void> workspace_;
    size_t workspaceBytes_ = 0;
};

std::optional<Convolver> choose(const Convolver::Problem& problem, const Epilogue& epilogue, CudaQueue& queue) {
    // Never destroyed, since a Net may plan at exit.
    static auto& winners = *new Winners<Key, ConvolutionMethod>;
    std::vector<ConvolutionMethod> methods = Convolver::candidates(problem);
    const Key key = keyOf(queue.device(), problem, methods.size());
    bool times = tuning() == Tuning::Timed && methods.size() > 1;
    if (const auto known = times ? winners.find(key) : std::nullopt) {
        const auto place = std::find(methods.begin(), methods.end(), *known);
        times = place == methods.end();
        if (!times) std::rotate(methods.begin(), place, place + 1);
    }
    times = times && engine::capturesAreAllowed();

    Stopwatch stopwatch;
    std::optional<Trial> trial;
    std::optional<Convolver> best;
    float shortest = 0;
    for (const ConvolutionMethod& method : methods) {
        std::optional<Convolver> convolver = Convolver::create(problem, method, queue);
        if (!convolver) continue;
        if (!times && (method.kind == Kind::Direct || method.kind == Kind::Product)) return convolver;
        if (!trial) trial.emplace(problem, epilogue, queue);
        if (!trial->works(*convolver)) continue;
        if (!times) return convolver;
        const std::optional<float> time = trial->milliseconds(*convolver, stopwatch);
        // A method that works but couldn't be timed is still better than the last resort.
        if (best && time.value_or(INFINITY) >= shortest) continue;
        best = std::move(convolver);
        shortest = time.value_or(INFINITY);
    }
    if (!best) return Convolver::create(problem, {Kind::Direct}, queue);
    winners.add(key, best->method(), stopwatch);
    return best;
}

}  // namespace

Convolver chooseConvolver(CudaDevice& device, const Convolver::Problem& problem, const Epilogue& epilogue) {
    std::optional<Convolver> chosen;
    device.withTrialQueue([&](CudaQueue& queue) { chosen = choose(problem, epilogue, queue); });
    return std::move(*chosen);
}

}  // namespace gyre::cuda4dnn
