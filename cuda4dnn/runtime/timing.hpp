#pragma once

// For nodes that try several methods while they are made.

#include "cuda4dnn/runtime/queue.hpp"

#include <map>
#include <mutex>

namespace gyre::cuda4dnn {

/// By GYRE_CUDA_TUNING in the environment.
enum class Tuning {
    Timed,
    /// "0": a convolution takes the first method that works, and a recurrent layer gyre's own kernels.
    Off,
    /// "cudnn": as Off, but a recurrent layer takes cuDNN wherever that would have been timed, and is right.
    Library,
};

Tuning tuning();

/// Times the methods of one layer.
class Stopwatch {
public:
    /// Times work as a graph, as that is how it will run: otherwise the host's time would decide. The work has run once
    /// already. Nothing if `enqueue` returns false, or can't be captured.
    std::optional<float> milliseconds(CudaQueue& queue, engine::FunctionRef<bool()> enqueue);

    /// Whether some work couldn't be captured, which may have been another thread's doing.
    bool missedAny() const { return missedAny_; }

private:
    bool missedAny_ = false;
};

/// The methods that won, for all Nets. A model whose inputs change in size mustn't be timed afresh for each.
template <typename Key, typename Method>
class Winners {
public:
    std::optional<Method> find(const Key& key) const {
        const std::scoped_lock lock(mutex_);
        const auto found = entries_.find(key);
        return found == entries_.end() ? std::nullopt : found->second.winner;
    }

    /// A method that won because a rival wasn't timed is kept only once that has happened several times: the rival is
    /// then taken to be unfit for a graph.
    void add(const Key& key, const Method& method, const Stopwatch& stopwatch) {
        constexpr int kMostMisses = 3;
        const std::scoped_lock lock(mutex_);
        Entry& entry = entries_[key];
        if (!stopwatch.missedAny() || ++entry.misses >= kMostMisses) entry.winner.emplace(method);
    }

private:
    struct Entry {
        std::optional<Method> winner;
        int misses = 0;
    };

    mutable std::mutex mutex_;
    std::map<Key, Entry> entries_;
};

}  // namespace gyre::cuda4dnn
