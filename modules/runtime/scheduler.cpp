#include "runtime/scheduler.hpp"

#include "core/cancellation.hpp"
#include "core/subgraph_runner.hpp"
#include "runtime/device/executor.hpp"
#include "runtime/planner.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

namespace gyre::engine {

/// A subgraph that a layer runs, with plans and an arena of its own.
class Scheduler::Subgraph final : public SubgraphRunner {
public:
    Subgraph(const Program& outer, const Node& node, const Graph& graph, const PlanOptions& options)
        : scheduler_(std::make_shared<Program>(outer.model, graph, outer.registry, node.captures), forBody(options)),
          inputs_(scheduler_.program().inputs.size()),
          results_(graph.outputs.size()) {}

    void enter(std::span<const TensorView> captures, ThreadPool& pool) {
        std::ranges::copy(captures, inputs_.end() - static_cast<std::ptrdiff_t>(captures.size()));
        pool_ = &pool;
        captureCount_ = captures.size();
        exchange_.unchangedInputs = 0;
    }

    std::span<const Tensor> run(std::span<const TensorView> inputs) override {
        std::ranges::copy(inputs, inputs_.begin());
        const std::span<Tensor> outputs = results_.next();
        scheduler_.run(inputs_, outputs, *pool_, exchange_);
        exchange_.unchangedInputs = captureCount_;
        return outputs;
    }

    std::vector<TensorSpec> outputSpecs(std::span<const TensorSpec> inputs) override {
        for (size_t k = 0; k < inputs.size(); ++k) inputs_[k] = TensorView(inputs[k], nullptr);
        std::vector<TensorSpec> specs = scheduler_.outputSpecs(inputs_, *pool_);
        if (!specs.empty()) return specs;
        for (const Port& port : scheduler_.program().graph.outputs) {
            Shape shape = port.shape.value_or(Shape());
            for (int64_t& size : shape) size = std::max<int64_t>(size, 0);
            specs.push_back(port.type == DataType::Undefined ? TensorSpec() : TensorSpec(port.type, shape));
        }
        return specs;
    }

    size_t declaredRank(size_t input) const override {
        return scheduler_.program().graph.inputs[input].shape.value_or(Shape()).size();
    }

    size_t bytes() const {
        const size_t onDevice = scheduler_.executor_ ? scheduler_.executor_->workspace().bytes() : 0;
        return scheduler_.arena_->capacity() + onDevice + scheduler_.ownBytes();
    }

private:
    static PlanOptions forBody(PlanOptions options) {
        options.isBody = true;
        return options;
    }

    Scheduler scheduler_;
    std::vector<TensorView> inputs_;
    ResultPool results_;
    ThreadPool* pool_ = nullptr;
    size_t captureCount_ = 0;
    DeviceExchange exchange_;
};

Scheduler::Scheduler(std::shared_ptr<const Program> program, const PlanOptions& options, std::shared_ptr<Arena> arena,
                     std::shared_ptr<DeviceWorkspace> workspace)
    : program_(std::move(program)),
      options_(options),
      frugalOptions_(options),
      arena_(std::move(arena)),
      addresses_(static_cast<size_t>(firstRegister(*program_))) {
    frugalOptions_.settings.saveMemory = true;
    Device* const device = options.settings.device;
    if (device == nullptr) return;
    if (!workspace) workspace = makeWorkspace(device);
    executor_ = std::make_unique<DeviceExecutor>(*program_, options_, std::move(workspace));
}

Scheduler::~Scheduler() {
    if (executor_) executor_->workspace().waitQuietly();
}

void Scheduler::run(std::span<const TensorView> inputs, std::span<Tensor> outputs, ThreadPool& pool) {
    DeviceExchange throughHost;
    run(inputs, outputs, pool, throughHost);
}

void Scheduler::run(std::span<const TensorView> inputs, std::span<Tensor> outputs, ThreadPool& pool,
                    DeviceExchange& exchange) {
    for (size_t k = 0; k < inputs.size(); ++k) addresses_[inputBase(k)] = inputs[k].data;
    if (!executor_) return runStages(inputs, outputs, pool);
    try {
        executor_->begin(inputs, addresses_, exchange);
        runStages(inputs, outputs, pool);
        executor_->finish(*lastRun_.back());
    } catch (...) {
        executor_->workspace().waitQuietly();
        throw;
    }
}

void Scheduler::runStages(std::span<const TensorView> inputs, std::span<Tensor> outputs, ThreadPool& pool) {
    lastRun_.clear();

    for (const PlanCache::Entry* entry = firstStage(inputs, pool);;) {
        // Each trip of a Loop or Scan passes here, even if its body has no step.
        CancelScope::check(CancelScope::current());
        Stage& stage = *lastRun_.emplace_back(entry->stage);
        prepareMemory(stage, outputs);
        if (executor_) {
            executor_->run(stage, addresses_, pool);
        } else {
            bindAll(stage.bindings, addresses_);
            runSteps(stage.steps, pool);
        }
        if (stage.ending == Stage::Ending::Finished) break;
        entry =
            stage.ending == Stage::Ending::Value ? stageAfterValue(*entry, pool) : stageAfterDynamicStep(*entry, pool);
    }

    for (Register& entry : registers_) {
        if (entry.result.data() != nullptr) entry.result = {};
    }
    hasRun_ = true;
}

std::vector<TensorSpec> Scheduler::outputSpecs(std::span<const TensorView> inputs, ThreadPool& pool) {
    lastRun_.clear();
    lastRun_ = {firstStage(inputs, pool)->stage};
    return lastRun_[0]->outputs;
}

void Scheduler::forEachStep(FunctionRef<void(const Step&, double)> visit) const {
    const std::chrono::duration<double, std::milli> age = std::chrono::steady_clock::now() - birthTime_;
    const double millisecondsPerTick =
        age.count() / static_cast<double>(std::max<uint64_t>(readTicks() - birthTicks_, 1));
    const auto report = [&](const Step& step) { visit(step, static_cast<double>(step.ticks) * millisecondsPerTick); };
    for (const auto& stage : lastRun_) {
        std::ranges::for_each(stage->steps, report);
        if (stage->ending == Stage::Ending::Dynamic) report(stage->last);
    }
}

size_t Scheduler::ownBytes() const {
    size_t bytes = executor_ ? executor_->ownBytes() : 0;
    for (const Register& entry : registers_) bytes += entry.storage.capacity();
    for (const auto& [node, subgraphs] : subgraphs_) {
        for (const auto& subgraph : subgraphs.owned) bytes += subgraph->bytes();
    }
    return bytes;
}

std::shared_ptr<Stage> Scheduler::planWith(const PlanOptions& options, const StageStart& start, ThreadPool& pool) {
    FormBudget onHost(options.settings.memoryLimit);
    for (const auto& earlier : lastRun_) onHost.add(earlier->forms);
    std::shared_ptr<Stage> stage = planStage(*program_, start, options, onHost, pool, !hasRun_);
    if (executor_) prepareForDevice(*stage, lastRun_, *program_, options, onHost);
    return stage;
}

const PlanCache::Entry* Scheduler::plan(const StageStart& start, ThreadPool& pool) {
    const size_t limit = options_.settings.memoryLimit;
    // The cache may drop a stage whose work is still queued.
    if (executor_) executor_->workspace().wait();
    const std::vector<PackedWeightPtr> droppedForms = cache_.makeRoom(lastRun_.size());
    std::shared_ptr<Stage> stage;
    try {
        stage = planWith(options_, start, pool);
    } catch (...) {
        if (limit == 0 || options_.settings.saveMemory || executor_ || caughtFault().fault != Fault::Resource) throw;
    }
    if (!stage) stage = planWith(frugalOptions_, start, pool);
    const size_t tensorBytes = stage->tensorBytes();
    const PlanCache::Entry* const entry = cache_.insert(std::move(stage));
    if (limit != 0) cache_.dropBeyond(limit, tensorBytes, lastRun_.size() + 1);
    return entry;
}

const PlanCache::Entry* Scheduler::firstStage(std::span<const TensorView> inputs, ThreadPool& pool) {
    cache_.beginKey(0);
    for (size_t k = 0; k < inputs.size(); ++k) {
        if (program_->readsInput(k)) cache_.addToKey(inputs[k].type, inputs[k].shape);
    }
    if (const auto* entry = cache_.find()) return entry;

    StageStart start;
    for (size_t k = 0; k < inputs.size(); ++k) {
        if (!program_->readsInput(k)) continue;
        const VariableId variable = program_->inputs[k];
        if (!inputs[k].present()) failInput("the input '{}' is not set", program_->variables[variable].value->name);
        start.values.push_back({variable, TensorSpec(inputs[k].type, inputs[k].shape), inputBase(k)});
    }
    return plan(start, pool);
}

const PlanCache::Entry* Scheduler::stageAfterValue(const PlanCache::Entry& previous, ThreadPool& pool) {
    const Stage& stage = *previous.stage;
    const TensorView& needed = stage.last.inputs[0];
    cache_.beginKey(previous.id);
    cache_.addToKey(needed.data, needed.byteSize());
    if (const auto* entry = cache_.find()) return entry;

    Tensor value = TensorStorage::uninitialized(needed.type, needed.shape);
    if (!value.empty()) std::memcpy(value.data(), needed.data, needed.byteSize());
    StageStart start = stage.next;
    start.values.push_back(stage.results[0]);
    start.values.back().weight = makeWeight(value);
    return plan(start, pool);
}

const PlanCache::Entry* Scheduler::stageAfterDynamicStep(const PlanCache::Entry& previous, ThreadPool& pool) {
    Stage& stage = *previous.stage;
    std::vector<Tensor> results = runDynamicStep(stage.last, pool);
    results.resize(stage.results.size());
    cache_.beginKey(previous.id);
    for (size_t k = 0; k < results.size(); ++k) {
        Tensor& result = results[k];
        if (result.type() != DataType::Undefined && !TensorStorage::hasSlack(result)) result = result.clone();
        registerAt(stage.results[k].base).result = result;
        addresses_[stage.results[k].base] = result.data();
        if (executor_) executor_->noteOnHost(stage.results[k].base, result.byteSize());
        cache_.addToKey(result.type(), result.shape());
    }
    if (const auto* entry = cache_.find()) return entry;

    StageStart start = stage.next;
    for (size_t k = 0; k < results.size(); ++k) {
        if (results[k].type() == DataType::Undefined) continue;
        start.values.push_back(stage.results[k]);
        start.values.back().spec = TensorSpec(results[k].type(), results[k].shape());
    }
    return plan(start, pool);
}

std::vector<Tensor> Scheduler::runDynamicStep(Step& step, ThreadPool& pool) {
    const uint64_t start = readTicks();
    Subgraphs& subgraphs = subgraphs_[step.node];
    for (size_t k = subgraphs.owned.size(); k < step.node->subgraphs.size(); ++k) {
        subgraphs.owned.push_back(std::make_unique<Subgraph>(*program_, *step.node, step.node->subgraphs[k], options_));
        subgraphs.runners.push_back(subgraphs.owned.back().get());
    }
    for (const auto& subgraph : subgraphs.owned) subgraph->enter(std::span(step.inputs).last(step.captureCount), pool);
    try {
        std::vector<Tensor> results =
            step.layer->forwardDynamic({step.layerInputs(), subgraphs.runners, step.internals, pool});
        step.ticks = readTicks() - start;
        return results;
    } catch (...) {
        rethrowAt(step);
    }
}

void Scheduler::prepareMemory(const Stage& stage, std::span<Tensor> outputs) {
    if (stage.baseCount > addresses_.size()) {
        registers_.resize(stage.baseCount - static_cast<size_t>(firstRegister(*program_)));
        addresses_.resize(stage.baseCount);
    }
    addresses_[kArenaBase] = arena_->reserve(stage.arenaBytes);
    for (const auto& [base, bytes] : stage.registers) addresses_[base] = registerAt(base).storage.reserve(bytes);
    // A pool holds more than the tensors need, which would exceed a limit and hide their ends from a memory checker.
    const bool isPooled = options_.settings.memoryLimit == 0 && options_.shareArena;
    for (size_t k = 0; k < stage.outputs.size(); ++k) {
        const TensorSpec& spec = stage.outputs[k];
        if (isPooled) {
            resultMemory_.recycle(outputs[k], spec.type, spec.shape);
        } else {
            TensorStorage::recycle(outputs[k], spec.type, spec.shape);
        }
        addresses_[outputBase(*program_, k)] = outputs[k].data();
    }
}

}  // namespace gyre::engine
