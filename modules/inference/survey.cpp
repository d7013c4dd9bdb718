#include "inference/survey.hpp"

#include "runtime/scheduler.hpp"

namespace gyre::engine {

namespace {

std::vector<TensorSpec> runForSpecs(Scheduler& scheduler, std::span<const TensorSpec> inputs,
                                    std::span<const Tensor> known, ThreadPool& pool) {
    std::vector<Tensor> tensors;
    std::vector<TensorView> views;
    for (size_t k = 0; k < inputs.size(); ++k) {
        const bool fits = known[k].type() == inputs[k].type && known[k].shape() == inputs[k].shape;
        // A lent input may lack the slack that a copy has.
        views.emplace_back(tensors.emplace_back(fits ? known[k].clone() : Tensor(inputs[k].type, inputs[k].shape)));
    }
    std::vector<Tensor> results(scheduler.program().outputs.size());
    scheduler.run(views, results, pool);
    std::vector<TensorSpec> specs;
    for (const Tensor& result : results) specs.emplace_back(result.type(), result.shape());
    return specs;
}

}  // namespace

Survey surveyModel(const Compiler& compiler, const Settings& settings, std::span<const TensorSpec> inputs,
                   std::span<const Tensor> known, ThreadPool& pool) {
    const Model& model = compiler.model();
    std::vector<ValueId> computed;
    for (const Node& node : model.graph.nodes)
        computed.insert(computed.end(), node.outputs.begin(), node.outputs.end());
    std::erase(computed, kNoValue);
    DisabledPasses disabled;
    for (const std::string& name : optimizationNames()) {
        if (name != kArenaPass) disabled.insert(name);
    }

    Scheduler scheduler(compiler.compile(computed, disabled), planOptions(settings, disabled));
    std::vector<TensorView> views;
    for (const TensorSpec& input : inputs) views.emplace_back(input, nullptr);
    std::vector<TensorSpec> specs = scheduler.outputSpecs(views, pool);
    if (specs.empty()) specs = runForSpecs(scheduler, inputs, known, pool);

    Survey survey;
    for (const Value& value : model.values) {
        survey.values.push_back(value.constant ? TensorSpec(value.constant->type(), value.constant->shape())
                                               : TensorSpec());
    }
    for (size_t k = 0; k < inputs.size(); ++k) survey.values[model.graph.inputs[k].value] = inputs[k];
    for (size_t k = 0; k < computed.size(); ++k) survey.values[computed[k]] = specs[k];
    scheduler.forEachStep([&](const Step& step, double /*milliseconds*/) {
        if (step.node == &scheduler.program().conversion) return;
        const int64_t flops = step.layer->flops(step.layerInputs(), Outputs(step.outputs));
        survey.totalFlops = checkedAdd(survey.totalFlops, flops);
        survey.flops[std::string(step.name)] += flops;
    });
    return survey;
}

}  // namespace gyre::engine
