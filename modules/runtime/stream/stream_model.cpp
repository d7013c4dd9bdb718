#include "runtime/stream/stream_model.hpp"

#include "graph/passes.hpp"
#include "graph/trace/recurrence.hpp"
#include "runtime/device/workspace.hpp"
#include "runtime/stream/fingerprint.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// A verdict is a few hundred bytes, and takes about as long to make again as a plan.
constexpr size_t kVerdictsKept = 1024;

/// The first node that passes the test, subgraphs included.
const Node* findNode(const Graph& graph, bool (*test)(const Node&)) {
    for (const Node& node : graph.nodes) {
        if (test(node)) return &node;
        for (const Graph& subgraph : node.subgraphs) {
            if (const Node* inner = findNode(subgraph, test)) return inner;
        }
    }
    return nullptr;
}

bool isRecurrent(const Node& node) { return recurrenceOf(node).has_value(); }

/// A body that takes inputs is run more than once, and may hand values from one run to the next.
bool iterates(const Node& node) {
    return std::ranges::any_of(node.subgraphs, [](const Graph& body) { return !body.inputs.empty(); });
}

void refuseUnreachableState(const Graph& graph, bool hasCarriers) {
    for (const Node& node : graph.nodes) {
        for (const Graph& subgraph : node.subgraphs) {
            const Node* inner = findNode(subgraph, isRecurrent);
            if (inner == nullptr) continue;
            failUnsupported(
                "the model can't be streamed: {} lies inside {}, where it can't carry its state; if the model exposes "
                "that state, name the pairs",
                describe(*inner), describe(node));
        }
    }
    const Node* forgetful = findNode(graph, hasOtherState);
    if (forgetful == nullptr && !hasCarriers) forgetful = findNode(graph, iterates);
    if (forgetful != nullptr) {
        failUnsupported("the model can't be streamed: it exposes no state, and {} would start afresh with each frame",
                        describe(*forgetful));
    }
}

bool isTraced(const TensorView& constant) { return constant.total() <= kMostTracedElements; }

}  // namespace

std::shared_ptr<const Model> withoutDeadCode(const Compiler& compiler) {
    auto model = std::make_shared<Model>(compiler.model());
    const auto neverCalled = [](const Node& /*node*/, size_t /*limit*/) { return std::vector<WeightPtr>(); };
    removeDeadCode(*model, {compiler.registry(), neverCalled});
    refreshCaptures(model->graph);
    return model;
}

Workspace::Runner::Runner(const StreamProgram& source, const PlanOptions& options, const Workspace& workspace)
    : program(source),
      scheduler(source.program, options, workspace.arena, workspace.onDevice),
      staged(source.model->graph.inputs.size()),
      inputs(staged.size()),
      outputs(source.model->graph.outputs.size()) {}

StreamModel::StreamModel(Setup setup, StreamRoles roles)
    : setup_(std::move(setup)), roles_(std::move(roles)), model_(withoutDeadCode(*setup_.compiler)) {
    findCarriers();
}

void StreamModel::findCarriers() {
    const std::vector<std::string>& names = roles_.carriers;
    carriers_.areNamed = !names.empty();
    if (!carriers_.areNamed && !roles_.states.empty()) return;
    std::string known;
    for (const Node& node : model_->graph.nodes) {
        if (!isRecurrent(node)) continue;
        known += fmt::format("{}'{}'", known.empty() ? "" : ", ", node.name);
        if (names.empty() || std::ranges::count(names, node.name) > 0) carriers_.nodes.push_back(&node);
    }
    for (const std::string& name : names) {
        if (std::ranges::count(carriers_.nodes, name, &Node::name) > 0) continue;
        failInput("the model has no recurrent layer '{}' in its main graph; those that it has: {}", name,
                  known.empty() ? "none" : known);
    }
    if (!carriers_.areNamed) refuseUnreachableState(model_->graph, !carriers_.nodes.empty());
}

uint64_t StreamModel::fingerprint() {
    const std::scoped_lock lock(knowledgeMutex_);
    if (!fingerprint_) fingerprint_ = fingerprintOf(*model_);
    return *fingerprint_;
}

TraceSubject StreamModel::subjectOf(const Model& model, std::span<const TensorView> inputs) const {
    TraceSubject subject{model, setup_.compiler->registry(), {}};
    for (const TensorView& input : inputs) subject.inputs.push_back({input, Dependence::Paired});
    for (const size_t k : roles_.frames) subject.inputs[k].dependence = Dependence::Latest;
    for (const size_t k : roles_.constants) {
        Fact& constant = subject.inputs[k];
        constant.dependence = Dependence::None;
        if (isTraced(inputs[k]))
            constant.known = makeWeight(Tensor::wrap(inputs[k].type, inputs[k].shape, inputs[k].data));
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
        if (isTraced(inputs[k])) key.append(inputs[k].as<const char>(), inputs[k].byteSize());
    }
    return key;
}

std::vector<size_t> StreamModel::carriedNodes(std::span<const TensorView> inputs) {
    if (carriers_.nodes.empty()) return {};
    std::string key = keyOf(inputs);
    const std::scoped_lock lock(knowledgeMutex_);
    if (const auto known = carriedByKey_.find(key); known != carriedByKey_.end()) return known->second;
    lastTimeAxis_ = findTimeAxis(subject(inputs), roles_.frames, carriers_, lastTimeAxis_);
    if (carriedByKey_.size() == kVerdictsKept) carriedByKey_.clear();
    return carriedByKey_[std::move(key)] = lastTimeAxis_.carried;
}

const StreamProgram& StreamModel::program(const std::vector<size_t>& carried, bool resumes) {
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
        auto edited = std::make_shared<Model>(*model_);
        exposeState(*edited, carried, resumes);
        programs_.push_back({carried, resumes, edited, compiler.compile(*edited, setup_.disabled)});
    }
    return programs_.back();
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
    auto layout = std::make_shared<const BatchLayout>(findBatchLayout(subjectOf(*program.model, inputs), separate));
    if (layoutsByKey_.size() == kVerdictsKept) layoutsByKey_.clear();
    return layoutsByKey_[std::move(key)] = layout;
}

void StreamModel::withRunner(const StreamProgram& program, FunctionRef<void(Workspace::Runner&)> use) {
    withWorkspace([&](Workspace& workspace) {
        for (Workspace::Runner& runner : workspace.runners) {
            if (&runner.program == &program) return use(runner);
        }
        use(workspace.runners.emplace_back(program, setup_.options, workspace));
    });
}

void StreamModel::withWorkspace(FunctionRef<void(Workspace&)> use) {
    // Moving a node between lists neither allocates nor throws.
    struct Loan {
        explicit Loan(StreamModel& lender) : owner(lender) {
            const std::scoped_lock lock(owner.workspaceMutex_);
            std::list<Workspace>& idle = owner.idleWorkspaces_;
            if (idle.empty()) idle.emplace_front();
            held.splice(held.begin(), idle, idle.begin());
        }
        Loan(const Loan&) = delete;
        Loan& operator=(const Loan&) = delete;
        ~Loan() {
            const std::scoped_lock lock(owner.workspaceMutex_);
            owner.idleWorkspaces_.splice(owner.idleWorkspaces_.begin(), held);
        }

        StreamModel& owner;
        std::list<Workspace> held;
    } loan(*this);

    Workspace& workspace = loan.held.front();
    if (!workspace.onDevice && device() != nullptr) workspace.onDevice = makeWorkspace(device());
    use(workspace);
}

}  // namespace gyre::engine
