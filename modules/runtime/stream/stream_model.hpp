#pragma once

#include "runtime/scheduler.hpp"
#include "runtime/stream/analysis/batch_layout.hpp"
#include "runtime/stream/decoder.hpp"
#include "runtime/stream/stream_plan.hpp"

#include <list>
#include <optional>

namespace gyre::engine {

/// The model with the state of some recurrent nodes exposed, after its own outputs and, if it resumes, inputs.
struct StreamProgram {
    std::vector<const Node*> carried;
    bool resumes;
    std::shared_ptr<const Model> model;
    std::shared_ptr<const Program> program;
    /// Whether it is worth asking StreamModel::decoder.
    bool mayDecode = false;
};

/// What a step of a model that runs as one program needs only while it runs.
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
    std::list<DecoderRunner> decoders;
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

    StreamModel(Setup setup, StreamRoles roles);

    const StreamRoles& roles() const { return roles_; }
    /// Without dead code, and with its loops lifted. Plans and states point to its nodes.
    const Model& model() const { return *model_; }
    ThreadPool& pool() const { return *setup_.pool; }
    size_t memoryLimit() const { return setup_.options.settings.memoryLimit; }
    Device* device() const { return setup_.options.settings.device; }
    uint64_t fingerprint();

    /// The plan for these inputs of the model, of which the states may be absent. `sources`, unless empty, are those
    /// that a restored state has. `likelyProbe` is as for planStream.
    std::shared_ptr<const StreamPlan> plan(std::span<const TensorView> inputs, std::span<const size_t> sources = {},
                                           int64_t likelyProbe = 0);
    /// A plan for frames of some shapes that the model takes. `inputs` has only the constants and first values.
    std::shared_ptr<const StreamPlan> planForTrialFrames(std::vector<TensorView> inputs);

    const StreamProgram& program(const std::vector<const Node*>& carried, bool resumes);
    /// `inputs` are one stream's, for that program.
    std::shared_ptr<const BatchLayout> batchLayout(const StreamProgram& program, std::span<const TensorView> inputs);
    /// The form of the program that appends to its caches in place, or null. `sources` and `inputs` are one stream's.
    const Decoder* decoder(const StreamProgram& program, const std::vector<size_t>& sources,
                           std::span<const TensorView> inputs);

    /// These lend the caller one that nobody else is using.
    void withRunner(const StreamProgram& program, FunctionRef<void(Workspace::Runner&)> use);
    void withDecoderRunner(const Decoder& decoder, FunctionRef<void(DecoderRunner&)> use);
    void withWorkspace(FunctionRef<void(Workspace&)> use);
    void withPipelineWorkspace(const StreamPlan& plan, FunctionRef<void(PipelineWorkspace&)> use) const;

private:
    TraceSubject subjectOf(const Model& model, std::span<const TensorView> inputs) const;
    /// All that a walk could learn from the inputs.
    std::string keyOf(std::span<const TensorView> inputs) const;
    /// `program`, or a copy that gives each stream of a batch what `program` gives it alone.
    const StreamProgram& programForBatches(const StreamProgram& program, std::span<const TensorView> inputs);

    Setup setup_;
    StreamRoles roles_;
    std::shared_ptr<const Model> model_;

    std::mutex knowledgeMutex_;
    std::optional<uint64_t> fingerprint_;
    std::map<std::pair<std::string, std::vector<size_t>>, std::shared_ptr<const StreamPlan>> plansByKey_;
    /// The plans that take any length, each with the key of its constants.
    std::list<std::pair<std::string, std::shared_ptr<const StreamPlan>>> freePlans_;
    std::map<std::pair<const StreamProgram*, std::string>, std::shared_ptr<const BatchLayout>> layoutsByKey_;
    std::list<StreamProgram> programs_;
    /// With the axes along which each dynamically quantised node takes separate ranges.
    using BatchProgramKey = std::pair<const StreamProgram*, std::vector<std::vector<int64_t>>>;
    std::map<BatchProgramKey, StreamProgram> batchPrograms_;
    std::map<std::pair<const StreamProgram*, std::vector<size_t>>, std::unique_ptr<const Decoder>> decoders_;
    Lender<Workspace> workspaces_;
};

}  // namespace gyre::engine
