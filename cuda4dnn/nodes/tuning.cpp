#include "cuda4dnn/nodes/tuning.hpp"

#include "cuda4dnn/runtime/timing.hpp"

#include <algorithm>
#include <bit>
#include <map>

namespace gyre::cuda4dnn {
namespace {

using Kind = ConvolutionMethod::Kind;

/// The methods that won, for all Nets. A model whose images change in size mustn't be timed afresh for each.
class Winners {
public:
    using Key = std::vector<int64_t>;

    static Key keyOf(const CudaDevice& device, const Convolver::Problem& problem, size_t candidates) {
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

    std::optional<ConvolutionMethod> find(const Key& key) const {
        const std::scoped_lock lock(mutex_);
        const auto found = methods_.find(key);
        return found == methods_.end() ? std::nullopt : std::optional(found->second);
    }

    void add(const Key& key, const ConvolutionMethod& method) {
        const std::scoped_lock lock(mutex_);
        methods_.insert_or_assign(key, method);
    }

private:
    mutable std::mutex mutex_;
    std::map<Key, ConvolutionMethod> methods_;
};

/// Runs convolvers on tensors of the right sizes, whose values don't matter.
class Trial {
public:
    Trial(const Convolver::Problem& problem, const Epilogue& epilogue, CudaQueue& queue)
        : queue_(queue), type_(problem.operandType), epilogue_(epilogue) {
        const work::Convolution& convolution = problem.convolution;
        int64_t lowest = 0, highest = 0;
        for (size_t axis = 0; axis < convolution.x.rank(); ++axis) {
            const int64_t reach = (convolution.x.shape[axis] - 1) * convolution.x.strides[axis];
            (reach < 0 ? lowest : highest) += reach;
        }
        inputStart_ = -lowest;
        // Whatever is only read can share memory: the input, the weights and the epilogue's inputs.
        const int64_t read = std::max({highest - lowest + 1, convolution.w.total(), convolution.y.total()});
        outputOffset_ = static_cast<size_t>(engine::roundUp(read * int64_t{sizeof(float)}, engine::Device::kAlignment));
        block_ = queue.device().allocate(outputOffset_ + static_cast<size_t>(convolution.y.total()) * sizeOf(type_));
    }

    ~Trial() { cudaStreamSynchronize(queue_.stream()); }

    /// Whether the method does the work itself.
    bool works(const Convolver& convolver) {
        if (convolver.workspaceBytes() > workspaceBytes_) {
            workspace_.reset();
            workspace_ = queue_.device().allocate(convolver.workspaceBytes());
            workspaceBytes_ = convolver.workspaceBytes();
        }
        const bool isTaken = enqueue(convolver);
        queue_.synchronize();
        return isTaken;
    }

    /// After works().
    std::optional<float> milliseconds(const Convolver& convolver) {
        return millisecondsInGraph(queue_, [&] { return enqueue(convolver); });
    }

private:
    bool enqueue(const Convolver& convolver) const {
        const Address read(block_.get(), type_);
        return convolver.enqueue({.input = read + inputStart_,
                                  .weights = {read.data, convolver.weightType()},
                                  .output = {Workspace::at(block_.get(), outputOffset_), type_},
                                  .epilogue = epilogue_.bind([&](size_t) { return read; }),
                                  .fusedBias = read.data,
                                  .workspace = workspace_.get()},
                                 queue_);
    }

    CudaQueue& queue_;
    DataType type_;
    const Epilogue& epilogue_;
    int64_t inputStart_ = 0;
    size_t outputOffset_ = 0;
    std::shared_ptr<void> block_;
    std::shared_ptr<void> workspace_;
    size_t workspaceBytes_ = 0;
};

std::optional<Convolver> choose(const Convolver::Problem& problem, const Epilogue& epilogue, CudaQueue& queue) {
    static Winners winners;
    std::vector<ConvolutionMethod> methods = Convolver::candidates(problem);
    const Winners::Key key = Winners::keyOf(queue.device(), problem, methods.size());
    bool times = timesMethods() && methods.size() > 1;
    if (const auto known = times ? winners.find(key) : std::nullopt) {
        const auto place = std::find(methods.begin(), methods.end(), *known);
        times = place == methods.end();
        if (!times) std::rotate(methods.begin(), place, place + 1);
    }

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
        const std::optional<float> time = trial->milliseconds(*convolver);
        if (!time || (best && *time >= shortest)) continue;
        best = std::move(convolver);
        shortest = *time;
    }
    if (!best) return Convolver::create(problem, {Kind::Direct}, queue);
    winners.add(key, best->method());
    return best;
}

}  // namespace

Convolver chooseConvolver(CudaDevice& device, const Convolver::Problem& problem, const Epilogue& epilogue) {
    std::optional<Convolver> chosen;
    device.withTrialQueue([&](CudaQueue& queue) { chosen = choose(problem, epilogue, queue); });
    return std::move(*chosen);
}

}  // namespace gyre::cuda4dnn
