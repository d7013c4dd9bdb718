#include "cuda4dnn/runtime/timing.hpp"

#include <cstdlib>

namespace gyre::cuda4dnn {

Tuning tuning() {
    const char* const variable = std::getenv("GYRE_CUDA_TUNING");
    const std::string_view setting = variable != nullptr ? variable : "";
    return setting == "0" ? Tuning::Off : setting == "cudnn" ? Tuning::Library : Tuning::Timed;
}

std::optional<float> Stopwatch::milliseconds(CudaQueue& queue, engine::FunctionRef<bool()> enqueue) {
    // Enough to outweigh the launch of the graph.
    constexpr int kRuns = 4;
    constexpr int kAttempts = 3;
    bool isTaken = false;
    engine::Queue::Replay replay;
    for (int attempt = 0; attempt < kAttempts && !replay; ++attempt) {
        isTaken = true;
        replay = queue.capture([&] {
            for (int run = 0; run < kRuns && isTaken; ++run) isTaken = enqueue();
        });
    }
    missedAny_ = missedAny_ || !replay;
    if (!replay || !isTaken) return std::nullopt;
    const Event start = createEvent(cudaEventDefault), end = createEvent(cudaEventDefault);
    replay();
    check(cudaEventRecord(start.get(), queue.stream()), "timing");
    replay();
    check(cudaEventRecord(end.get(), queue.stream()), "timing");
    queue.synchronize();
    float elapsed = 0;
    check(cudaEventElapsedTime(&elapsed, start.get(), end.get()), "timing");
    return elapsed / kRuns;
}

}  // namespace gyre::cuda4dnn
