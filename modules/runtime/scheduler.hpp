#pragma once

#include "runtime/block_pool.hpp"
#include "runtime/plan_cache.hpp"
#include "runtime/plan_options.hpp"
#include "runtime/storage.hpp"

#include <chrono>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

namespace gyre::engine {

class DeviceExecutor;
class DeviceWorkspace;
struct DeviceExchange;

/// Runs one program, planning for each new set of shapes. It serves one thread at a time, and a fault leaves it usable.
class Scheduler {
public:
    /// Schedulers that never run at the same time may share an arena, and a workspace on Settings::device.
    Scheduler(std::shared_ptr<const Program> program, const PlanOptions& options,
              std::shared_ptr<Arena> arena = std::make_shared<Arena>(),
              std::shared_ptr<DeviceWorkspace> workspace = nullptr);
    Scheduler(const Scheduler&) = delete;
    Scheduler& operator=(const Scheduler&) = delete;
    ~Scheduler();

    const Program& program() const { return *program_; }

    /// The inputs are dense and followed by slack; one that the program doesn't read may be absent. An output keeps its
    /// memory if it is unshared and has the right type and shape (see ResultPool), and then a run with a cached plan
    /// allocates nothing. After a fault the outputs hold anything.
    void run(std::span<const TensorView> inputs, std::span<Tensor> outputs, ThreadPool& pool);
    /// The same with a device. `exchange` says which inputs are on the device already, and which outputs stay there.
    void run(std::span<const TensorView> inputs, std::span<Tensor> outputs, ThreadPool& pool, DeviceExchange& exchange);

    /// What run would give, without running. It is empty if that depends on the inputs' values.
    std::vector<TensorSpec> outputSpecs(std::span<const TensorView> inputs, ThreadPool& pool);

    /// The steps of the last run with their times, or those that outputSpecs planned, in order.
    void forEachStep(FunctionRef<void(const Step& step, double milliseconds)> visit) const;

    /// After a run with PlanOptions::roundOutputs off: whether that float32 output is float16 in the model.
    bool isUnrounded(size_t output) const { return lastRun_.back()->unroundedOutputs[output]; }

    /// The scheduler's memory besides the arena: the values that cross stages, and the arenas of subgraphs.
    size_t ownBytes() const;

private:
    class Subgraph;

    struct Register {
        Arena storage;
        /// A result of forwardDynamic, until the run ends.
        Tensor result;
    };

    struct Subgraphs {
        std::vector<std::unique_ptr<Subgraph>> owned;
        std::vector<SubgraphRunner*> runners;
    };

    void runStages(std::span<const TensorView> inputs, std::span<Tensor> outputs, ThreadPool& pool);
    /// Plans the stage that follows those in lastRun_, and caches it under the cache's current key.
    const PlanCache::Entry* plan(const StageStart& start, ThreadPool& pool);
    std::shared_ptr<Stage> planWith(const PlanOptions& options, const StageStart& start, ThreadPool& pool);
    const PlanCache::Entry* firstStage(std::span<const TensorView> inputs, ThreadPool& pool);
    const PlanCache::Entry* stageAfterValue(const PlanCache::Entry& previous, ThreadPool& pool);
    const PlanCache::Entry* stageAfterDynamicStep(const PlanCache::Entry& previous, ThreadPool& pool);
    std::vector<Tensor> runDynamicStep(Step& step, ThreadPool& pool);
    void prepareMemory(const Stage& stage, std::span<Tensor> outputs);
    Register& registerAt(BaseId base) { return registers_[base - firstRegister(*program_)]; }

    std::shared_ptr<const Program> program_;
    PlanOptions options_;
    /// For a stage that passes the memory limit: the same, but with no weight packed into a larger form.
    PlanOptions frugalOptions_;
    std::shared_ptr<Arena> arena_;
    /// Null on the CPU. Its queue outlives the captures in the plans.
    std::unique_ptr<DeviceExecutor> executor_;
    PlanCache cache_;
    BlockPool resultMemory_;
    std::vector<void*> addresses_;
    std::vector<Register> registers_;
    std::unordered_map<const Node*, Subgraphs> subgraphs_;
    /// The stages of the last run, or those that the current run has reached.
    std::vector<std::shared_ptr<Stage>> lastRun_;
    bool hasRun_ = false;
    /// Steps are timed in ticks, whose length is measured from here on.
    std::chrono::steady_clock::time_point birthTime_ = std::chrono::steady_clock::now();
    uint64_t birthTicks_ = readTicks();
};

}  // namespace gyre::engine
