#include "runtime/stream/stream_model.hpp"

#include "graph/attention_node.hpp"
#include "graph/hidden_state.hpp"
#include "graph/passes.hpp"
#include "runtime/device/workspace.hpp"
#include "runtime/stream/fingerprint.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// A plan without a pipeline, like a batch's layout, is a few hundred bytes and takes some milliseconds to make again.
constexpr size_t kVerdictsKept = 1024;
/// A pipeline holds the plans and memory of its segments.
constexpr size_t kFreePlansKept = 16;
/// For the free axes of frames that nobody has given yet. A model of sound may need a whole window, and 1 makes shapes
/// agree by chance.
constexpr int64_t kTrialSizes[] = {3, 256, 512, 1};

void collectRecurrentNames(const Graph& graph, std::vector<std::string>& names) {
    for (const Node& node : graph.nodes) {
        if (recurrenceOf(node)) names.push_back(node.name);
        for (const Graph& subgraph : node.subgraphs) collectRecurrentNames(subgraph, names);
    }
}

void checkCarriedNames(const Graph& graph, const std::vector<std::string>& named) {
    std::vector<std::string> names;
    if (!named.empty()) collectRecurrentNames(graph, names);
    for (const std::string& name : named) {
        if (std::ranges::count(names, name) > 0) continue;
        std::string known;
        for (const std::string& other : names) known += fmt::format("{}'{}'", known.empty() ? "" : ", ", other);
        failInput("the model has no recurrent layer '{}'; those that it has: {}", name, known.empty() ? "none" : known);
    }
}

constexpr auto foldNothing = [](const Node& /*node*/, size_t /*memoryLimit*/) { return std::vector<WeightPtr>(); };

bool fitsRange(const Node& node) {
    return node.is("DynamicQuantizeLSTM", kMicrosoftDomain) || node.is("DynamicQuantizeMatMul", kMicrosoftDomain) ||
           node.is("DynamicQuantizeConv", kInternalDomain);
}

/// For a node of which fitsRange holds: the axes of size 1 of its input along which it could take separate ranges.
std::vector<int64_t> separableAxes(const Node& node, const ModelFacts& facts) {
    const Shape& x = facts.shape(node.inputs[0]);
    const bool isProduct = node.is("DynamicQuantizeMatMul", kMicrosoftDomain);
    if (isProduct && facts.shape(node.inputs[1]).size() != 2) return {};
    const size_t sampleAxis = node.is("DynamicQuantizeLSTM", kMicrosoftDomain) ? 1 : 0;
    std::vector<int64_t> axes;
    for (size_t axis = 0; axis + 1 < x.size(); ++axis) {
        if (x[axis] == 1 && (isProduct || axis == sampleAxis)) axes.push_back(static_cast<int64_t>(axis));
    }
    return axes;
}

/// The model in the form in which the tracer can follow it, whatever passes are switched off.
std::shared_ptr<const Model> prepareForStreams(const Compiler& compiler, const StreamRoles& roles) {
    auto model = std::make_shared<Model>(compiler.model());
    const PassContext context{compiler.registry(), foldNothing, compiler.evaluator()};
    liftLoops(*model, context);
    if (roles.states.empty()) joinDynamicQuantization(*model, context);
    removeDeadCode(*model);
    refreshCaptures(model->graph);
    return model;
}

bool isComputedWith(const TensorView& constant) { return constant.total() <= kMostComputedElements; }

}  // namespace

Workspace::Runner::Runner(const StreamProgram& source, const PlanOptions& options, const Workspace& workspace)
    : program(source),
      scheduler(source.program, options, workspace.arena, workspace.onDevice),
      staged(source.model->graph.inputs.size()),
      inputs(staged.size()),
      outputs(source.model->graph.outputs.size()) {}

StreamModel::StreamModel(Setup setup, StreamRoles roles)
    : setup_(std::move(setup)), roles_(std::move(roles)), model_(prepareForStreams(*setup_.compiler, roles_)) {
    checkCarriedNames(model_->graph, roles_.carriedNames);
}

uint64_t StreamModel::fingerprint() {
    const std::scoped_lock lock(knowledgeMutex_);
    if (!fingerprint_) {
        // Saved states must outlast changes to the rewrites, so this is of the model as it was imported.
        Model imported = setup_.compiler->model();
        removeDeadCode(imported);
        fingerprint_ = fingerprintOf(imported);
    }
    return *fingerprint_;
}

TraceSubject StreamModel::subjectOf(const Model& model, std::span<const TensorView> inputs) const {
    TraceSubject subject{model, setup_.compiler->evaluator(), {}};
    for (const TensorView& input : inputs) subject.inputs.push_back({input});
    for (const size_t k : roles_.constants) {
        if (!isComputedWith(inputs[k])) continue;
        subject.inputs[k].known = makeWeight(Tensor::wrap(inputs[k].type, inputs[k].shape, inputs[k].data).clone());
    }
    return subject;
}

std::string StreamModel::keyOf(std::span<const TensorView> inputs) const {
    std::string key;
    for (const TensorView& input : inputs) {
        key += {static_cast<char>(input.type), static_cast<char>(input.rank())};
        key.append(reinterpret_cast<const char*>(input.shape.begin()), input.rank() * sizeof(int64_t));
    }
    for (const size_t k : roles_.constants) {
        if (isComputedWith(inputs[k])) key.append(inputs[k].as<const char>(), inputs[k].byteSize());
    }
    return key;
}

std::shared_ptr<const StreamPlan> StreamModel::plan(std::span<const TensorView> inputs, std::span<const size_t> sources,
                                                    int64_t likelyProbe) {
    std::vector<TensorView> others(inputs.begin(), inputs.end());
    for (const size_t frame : roles_.frames) others[frame] = {};
    const std::string keyOfOthers = keyOf(others);
    std::pair key(keyOf(inputs), std::vector(sources.begin(), sources.end()));

    const std::scoped_lock lock(knowledgeMutex_);
    for (auto known = freePlans_.begin(); known != freePlans_.end(); ++known) {
        if (known->first != keyOfOthers || known->second->positionsIn(inputs, roles_.frames) == 0) continue;
        freePlans_.splice(freePlans_.begin(), freePlans_, known);
        return known->second;
    }
    if (const auto known = plansByKey_.find(key); known != plansByKey_.end()) return known->second;
    StreamRoles roles = roles_;
    if (!sources.empty()) roles.sources = key.second;
    auto made = planStream(subjectOf(*model_, inputs), roles, likelyProbe, *setup_.compiler, setup_.disabled);
    if (made->takesAnyLength) {
        if (freePlans_.size() == kFreePlansKept) freePlans_.pop_back();
        return freePlans_.emplace_front(keyOfOthers, std::move(made)).second;
    }
    if (plansByKey_.size() == kVerdictsKept) plansByKey_.clear();
    return plansByKey_[std::move(key)] = std::move(made);
}

std::shared_ptr<const StreamPlan> StreamModel::planForTrialFrames(std::vector<TensorView> inputs) {
    std::shared_ptr<const StreamPlan> first;
    for (const int64_t size : kTrialSizes) {
        for (const size_t frame : roles_.frames) {
            inputs[frame] = {declaredSpec(model_->graph.inputs[frame], size), nullptr};
            if (inputs[frame].present() || !roles_.states.empty()) continue;
            failInput("the model doesn't declare the shape of '{}', so give the shapes of the frames",
                      model_->values[model_->graph.inputs[frame].value].name);
        }
        std::shared_ptr<const StreamPlan> trial = plan(inputs);
        const bool isRefusedShape = roles_.states.empty() && trial->refusal && trial->refusal->fault == Fault::Input;
        if (!trial->framesMisfit && !isRefusedShape) return trial;
        if (!first) first = std::move(trial);
    }
    return first;
}

const StreamProgram& StreamModel::program(const std::vector<const Node*>& carried, bool resumes) {
    resumes = resumes && !carried.empty();
    const std::scoped_lock lock(knowledgeMutex_);
    for (const StreamProgram& known : programs_) {
        if (known.carried == carried && known.resumes == resumes) return known;
    }
    const Compiler& compiler = *setup_.compiler;
    if (carried.empty()) {
        std::vector<ValueId> outputs;
        for (const Port& output : model_->graph.outputs) outputs.push_back(output.value);
        programs_.push_back({carried, resumes, model_, compiler.compile(outputs, setup_.disabled)});
    } else {
        std::vector<size_t> positions;
        for (const Node* node : carried) positions.push_back(static_cast<size_t>(node - model_->graph.nodes.data()));
        auto edited = std::make_shared<Model>(*model_);
        exposeState(*edited, positions, resumes);
        programs_.push_back({carried, resumes, edited, compiler.compile(*edited, setup_.disabled)});
    }
    StreamProgram& made = programs_.back();
    made.mayDecode = !roles_.states.empty() && !setup_.disabled.contains(kAttentionPass) &&
                     std::ranges::any_of(made.program->graph.nodes, AttentionNode::matches);
    return made;
}

const Decoder* StreamModel::decoder(const StreamProgram& program, const std::vector<size_t>& sources,
                                    std::span<const TensorView> inputs) {
    const std::scoped_lock lock(knowledgeMutex_);
    auto key = std::pair(&program, sources);
    if (const auto known = decoders_.find(key); known != decoders_.end()) return known->second.get();

    std::vector<PairedPorts> pairs;
    for (size_t k = 0; k < sources.size(); ++k) pairs.push_back({roles_.states[k], sources[k]});
    const Model& whole = *program.program->model;
    const std::vector<PairedPorts> caches = findCaches(whole, pairs);
    // If all outputs are state, the caller gets a copy of the first.
    if (caches.empty() || pairs.size() >= model_->graph.outputs.size()) return decoders_[std::move(key)].get();
    // Beside an empty cache, a mask that grows can't be told from the tokens.
    if (inputs[caches[0].input].total() == 0) return nullptr;

    std::vector<ValueFacts> specs;
    for (const TensorView& input : inputs) specs.push_back({input});
    const ModelFacts facts = walkShapes(whole, specs, setup_.compiler->evaluator(), ForeignCode::Skipped);
    if (!facts.failure.empty()) return nullptr;
    return (decoders_[std::move(key)] = Decoder::of(program.program, pairs, specs, facts, *setup_.compiler)).get();
}

std::shared_ptr<const BatchLayout> StreamModel::batchLayout(const StreamProgram& program,
                                                            std::span<const TensorView> inputs) {
    auto key = std::pair(&program, keyOf(inputs));
    const std::scoped_lock lock(knowledgeMutex_);
    if (const auto known = layoutsByKey_.find(key); known != layoutsByKey_.end()) return known->second;
    std::vector<size_t> separate;
    for (size_t k = 0; k < inputs.size(); ++k) {
        if (inputs[k].present() && !std::ranges::binary_search(roles_.constants, k)) separate.push_back(k);
    }
    const StreamProgram& shared = programForBatches(program, inputs);
    auto layout = std::make_shared<BatchLayout>(findBatchLayout(subjectOf(*shared.model, inputs), separate));
    layout->program = &shared;
    if (layoutsByKey_.size() == kVerdictsKept) layoutsByKey_.clear();
    return layoutsByKey_[std::move(key)] = layout;
}

// A dynamically quantised layer rounds all its input by one range. Its internal form takes a range for each position
// along the axes where a lone stream has a size of 1, which keeps apart the streams that are joined along one of them.
const StreamProgram& StreamModel::programForBatches(const StreamProgram& program, std::span<const TensorView> inputs) {
    const auto quantizes = [](const Node& node) { return fitsRange(node) || node.is("DynamicQuantizeLinear"); };
    if (std::ranges::none_of(program.model->graph.nodes, quantizes)) return program;
    const Compiler& compiler = *setup_.compiler;
    auto edited = std::make_shared<Model>(*program.model);
    joinDynamicQuantization(*edited, {compiler.registry(), foldNothing, compiler.evaluator()});
    removeDeadCode(*edited);
    refreshCaptures(edited->graph);

    const ModelFacts facts = subjectOf(*edited, inputs).walk();
    BatchProgramKey key{&program, {}};
    for (Node& node : edited->graph.nodes) {
        if (!fitsRange(node)) continue;
        const std::vector<int64_t>& axes = key.second.emplace_back(separableAxes(node, facts));
        if (axes.empty()) return program;
        if (!node.is("DynamicQuantizeLSTM", kMicrosoftDomain)) node.attributes.push_back({"separate_axes", axes});
        node.op = compiler.registry().find(kInternalDomain, node.op->info.name, node.opset);
        prepareLayer(node);
    }
    if (const auto known = batchPrograms_.find(key); known != batchPrograms_.end()) return known->second;
    return batchPrograms_[key] = {program.carried, program.resumes, edited, compiler.compile(*edited, setup_.disabled)};
}

void StreamModel::withRunner(const StreamProgram& program, FunctionRef<void(Workspace::Runner&)> use) {
    withWorkspace([&](Workspace& workspace) {
        for (Workspace::Runner& runner : workspace.runners) {
            if (&runner.program == &program) return use(runner);
        }
        use(workspace.runners.emplace_back(program, setup_.options, workspace));
    });
}

void StreamModel::withDecoderRunner(const Decoder& decoder, FunctionRef<void(DecoderRunner&)> use) {
    withWorkspace([&](Workspace& workspace) {
        for (DecoderRunner& runner : workspace.decoders) {
            if (&runner.decoder() == &decoder) return use(runner);
        }
        use(workspace.decoders.emplace_back(decoder, setup_.options, workspace.arena));
    });
}

void StreamModel::withWorkspace(FunctionRef<void(Workspace&)> use) {
    workspaces_.lend([&](Workspace& workspace) {
        if (!workspace.onDevice) workspace.onDevice = makeWorkspace(device());
        use(workspace);
    });
}

void StreamModel::withPipelineWorkspace(const StreamPlan& plan, FunctionRef<void(PipelineWorkspace&)> use) const {
    plan.workspaces.lend([&](PipelineWorkspace& workspace) {
        if (workspace.runners.empty()) workspace = PipelineWorkspace(*plan.pipeline, setup_.options);
        use(workspace);
    });
}

}  // namespace gyre::engine
