#pragma once

#include "runtime/compiler.hpp"
#include "runtime/scheduler.hpp"
#include "runtime/stream/axis_search.hpp"

#include <list>
#include <optional>

namespace gyre::engine {

/// What a model's inputs are to a stream, by their positions.
struct StreamRoles {
    bool operator==(const StreamRoles&) const = default;

    std::vector<size_t> frames{};
    /// These two are in order.
    std::vector<size_t> constants{};
    std::vector<size_t> states{};
    /// The output that renews each state. Empty if the first step is to find them.
    std::vector<size_t> sources{};
    /// The names of the recurrent nodes that carry their own state.
    std::vector<std::string> carriers{};
};

/// The model with the state of some recurrent nodes exposed, after its own outputs and, if it resumes, inputs.
struct StreamProgram {
    std::vector<size_t> carried;
    bool resumes;
    std::shared_ptr<const Model> model;
    std::shared_ptr<const Program> program;
};

/// What a step needs only while it runs, so that a thousand streams on two threads have two of these.
struct Workspace {
    struct Runner {
        Runner(const StreamProgram& source, const PlanOptions& options, const Workspace& workspace);

        const StreamProgram& program;
        Scheduler scheduler;
        /// Copies of frames in the caller's memory, or a batch's inputs; and a batch's outputs.
        std::vector<Tensor> staged;
        std::vector<TensorView> inputs;
        std::vector<Tensor> outputs;
    };

    std::shared_ptr<Arena> arena = std::make_shared<Arena>();
    /// Null on the CPU.
    std::shared_ptr<DeviceWorkspace> onDevice;
    std::list<Runner> runners;
};

/// What the streams that were opened alike share. Thread-safe.
class StreamModel {
public:
    struct Setup {
        std::shared_ptr<const Compiler> compiler;
        DisabledPasses disabled;
        PlanOptions options;
        std::shared_ptr<ThreadPool> pool;
    };

    /// Refuses a model whose state lies where a stream can't reach it.
    StreamModel(Setup setup, StreamRoles roles);

    const StreamRoles& roles() const { return roles_; }
    /// Without dead code. Positions of nodes refer to this.
    const Model& model() const { return *model_; }
    const Carriers& carriers() const { return carriers_; }
    ThreadPool& pool() const { return *setup_.pool; }
    size_t memoryLimit() const { return setup_.options.settings.memoryLimit; }
    Device* device() const { return setup_.options.settings.device; }
    uint64_t fingerprint();

    /// `inputs` are the model's own; some may be absent.
    TraceSubject subject(std::span<const TensorView> inputs) const { return subjectOf(*model_, inputs); }
    /// See findTimeAxis.
    std::vector<size_t> carriedNodes(std::span<const TensorView> inputs);
    const StreamProgram& program(const std::vector<size_t>& carried, bool resumes);
    /// `inputs` are one stream's, for that program.
    std::shared_ptr<const BatchLayout> batchLayout(const StreamProgram& program, std::span<const TensorView> inputs);

    /// These lend the caller one that nobody else is using.
    void withRunner(const StreamProgram& program, FunctionRef<void(Workspace::Runner&)> use);
    void withWorkspace(FunctionRef<void(Workspace&)> use);

private:
    void findCarriers();
    TraceSubject subjectOf(const Model& model, std::span<const TensorView> inputs) const;
    /// All that a trace could learn from the inputs.
    std::string keyOf(std::span<const TensorView> inputs) const;

    Setup setup_;
    StreamRoles roles_;
    std::shared_ptr<const Model> model_;
    Carriers carriers_;

    std::mutex knowledgeMutex_;
    std::optional<uint64_t> fingerprint_;
    TimeAxis lastTimeAxis_;
    std::map<std::string, std::vector<size_t>> carriedByKey_;
    std::map<std::pair<const StreamProgram*, std::string>, std::shared_ptr<const BatchLayout>> layoutsByKey_;
    std::list<StreamProgram> programs_;

    std::mutex workspaceMutex_;
    std::list<Workspace> idleWorkspaces_;
};

/// A copy without the nodes that no output needs.
std::shared_ptr<const Model> withoutDeadCode(const Compiler& compiler);

}  // namespace gyre::engine
