#include "runtime/compiler.hpp"

#include "graph/passes.hpp"
#include "runtime/scheduler.hpp"

#include <numeric>

namespace gyre::engine {
namespace {

constexpr std::string_view kFusionPass = "fusion";
constexpr std::string_view kInPlacePass = "in-place";
constexpr std::string_view kRoundTripPass = "round-trips";

/// A program of just `node`, on constant inputs. It has an output for each that the node doesn't skip.
std::shared_ptr<const Program> programOf(const Node& node, std::span<const WeightPtr> inputs,
                                         const Registry& registry) {
    auto single = std::make_shared<Model>();
    Node& copy = single->graph.nodes.emplace_back(node);
    for (size_t k = 0; k < copy.inputs.size(); ++k) {
        if (copy.inputs[k] != kNoValue) copy.inputs[k] = single->addValue({}, inputs[k]);
    }
    for (ValueId& output : copy.outputs) {
        if (output != kNoValue) single->graph.outputs.push_back({output = single->addValue({})});
    }
    return std::make_shared<Program>(single, single->graph, registry);
}

/// Runs a node as a model of its own, and gives a tensor for each output that it doesn't skip.
std::vector<Tensor> evaluateNode(const Node& node, std::span<const WeightPtr> inputs, const Registry& registry,
                                 size_t memoryLimit) {
    Scheduler scheduler(programOf(node, inputs, registry), {.settings = {.memoryLimit = memoryLimit}});
    std::vector<Tensor> results(scheduler.program().outputs.size());
    scheduler.run({}, results, ThreadPool::serial());
    return results;
}

/// Like evaluateNode, but a float16 result keeps the float32 values that it was rounded from, for its readers.
std::vector<WeightPtr> evaluateToWeights(const Node& node, std::span<const WeightPtr> inputs, const Registry& registry,
                                         size_t memoryLimit) {
    Scheduler scheduler(programOf(node, inputs, registry),
                        {.settings = {.memoryLimit = memoryLimit}, .roundOutputs = false});
    std::vector<Tensor> results(scheduler.program().outputs.size());
    scheduler.run({}, results, ThreadPool::serial());
    std::vector<WeightPtr> weights;
    for (size_t k = 0; k < results.size(); ++k) {
        const WeightPtr weight = makeWeight(results[k]);
        weights.push_back(scheduler.isUnrounded(k) ? std::make_shared<const Weight>(weight) : weight);
    }
    return weights;
}

}  // namespace

std::vector<std::string> optimizationNames() {
    std::vector<std::string> names;
    for (const Pass& pass : graphPasses()) names.emplace_back(pass.name);
    for (const std::string_view name : {kFusionPass, kInPlacePass, kArenaPass, kRoundTripPass, kReplayPass}) {
        names.emplace_back(name);
    }
    return names;
}

PlanOptions planOptions(const Settings& settings, const DisabledPasses& disabled) {
    return {.settings = settings,
            .fuse = !disabled.contains(kFusionPass),
            .inPlace = !disabled.contains(kInPlacePass),
            .shareArena = !disabled.contains(kArenaPass),
            .avoidRoundTrips = !disabled.contains(kRoundTripPass),
            .replay = !disabled.contains(kReplayPass)};
}

std::shared_ptr<const Program> Compiler::compile(const std::vector<ValueId>& outputs,
                                                 const DisabledPasses& disabled) const {
    const std::scoped_lock lock(mutex_);
    std::erase_if(programs_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<const Program>& known = programs_[{outputs, disabled}];
    if (auto program = known.lock()) return program;

    Model selected = model_;
    selected.graph.outputs.clear();
    for (const ValueId output : outputs) selected.graph.outputs.push_back({output});
    auto program = compile(std::move(selected), disabled);
    known = program;
    return program;
}

std::shared_ptr<const Program> Compiler::compile(Model edited, const DisabledPasses& disabled) const {
    std::vector<ValueId> originals(model_.values.size());
    std::iota(originals.begin(), originals.end(), 0);
    return compile(std::move(edited), originals, disabled);
}

NodeEvaluator Compiler::evaluator() const {
    return [&registry = registry_](const Node& node, std::span<const WeightPtr> inputs) {
        return evaluateNode(node, inputs, registry, 0);
    };
}

std::shared_ptr<const Program> Compiler::compile(Model edited, std::span<const ValueId> originals,
                                                 const DisabledPasses& disabled) const {
    const std::scoped_lock lock(mutex_);
    const auto folder = [&](const Node& node, size_t memoryLimit) {
        return fold(edited, originals, node, memoryLimit);
    };
    const PassContext context{registry_, folder, evaluator()};
    // What the outputs don't need must go in any case: its inputs may not have been set.
    removeDeadCode(edited);
    for (const Pass& pass : graphPasses()) {
        if (!disabled.contains(pass.name)) pass.run(edited, context);
    }
    refreshCaptures(edited.graph);
    const auto model = std::make_shared<const Model>(std::move(edited));
    return std::make_shared<const Program>(model, model->graph, registry_);
}

std::vector<WeightPtr> Compiler::fold(const Model& model, std::span<const ValueId> originals, const Node& node,
                                      size_t memoryLimit) const {
    std::vector<WeightPtr> inputs;
    for (const ValueId input : node.inputs)
        inputs.push_back(input == kNoValue ? nullptr : model.values[input].constant);
    std::vector<WeightPtr> weights;
    std::vector<WeightPtr> results;
    size_t position = 0;
    for (const ValueId output : node.outputs) {
        WeightPtr& weight = weights.emplace_back();
        if (output == kNoValue) continue;
        // The values that passes and edits add are numbered anew in each copy.
        const ValueId original = static_cast<size_t>(output) < originals.size() ? originals[output] : kNoValue;
        const bool isShared = original != kNoValue && original < std::ssize(model_.values);
        if (isShared) weight = folded_[original].lock();
        if (!weight) {
            if (results.empty()) results = evaluateToWeights(node, inputs, registry_, memoryLimit);
            weight = results[position];
            if (isShared) folded_[original] = weight;
        }
        ++position;
    }
    return weights;
}

}  // namespace gyre::engine
