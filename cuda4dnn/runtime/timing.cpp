#include "cuda4dnn/runtime/timing.hpp"

#include <cstdlib>

namespace gyre::cuda4dnn {

bool timesMethods() {
    const char* setting = std::getenv("GYRE_CUDA_TUNING");
    return setting == nullptr || std::string_view(setting) != "0";
}

std::optional<float> millisecondsInGraph(CudaQueue& queue, engine::FunctionRef<bool()> enqueue) {
    // Enough to outweigh the launch of the graph.
    constexpr int kRuns = 4;
    bool isTaken = true;
    const engine::Queue::Replay replay = queue.capture([&] {
        for (int run = 0; run < kRuns && isTaken; ++run) isTaken = enqueue();
    });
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
