#pragma once

#include "runtime/device/exchange.hpp"
#include "runtime/stream/stream_state.hpp"

namespace gyre::engine {

/// One stream. A step has phases, of which only the last changes the state and only the last is sure to succeed, so
/// that a step of many streams happens to all of them or to none.
class Stepper {
public:
    /// `given` has a tensor for each of the model's inputs: a constant, a state's first value, or Tensor().
    Stepper(std::shared_ptr<StreamModel> model, std::shared_ptr<const std::vector<Tensor>> given);

    Stepper fork() const;
    void reset();
    const StreamState& state() const { return state_; }
    void restore(std::string_view bytes);

    StreamModel& model() const { return *model_; }
    /// The plan for frames of these types and shapes. Without any: the stream's own, or else one for trial shapes.
    std::shared_ptr<const StreamPlan> planFor(std::span<const TensorSpec> frames) const;
    /// For frames like the last.
    std::string batchObstacle() const;

    /// Takes frames that fit their ports, and that last until the step is over.
    void begin(std::span<const Tensor> frames);

    /// Fills results(). A batch may do that instead, from the rest of this group.
    void run();
    /// Batches are joined in the host's memory, and from caches without room.
    void moveStateToHost();
    const StreamProgram& program() const { return *program_; }
    std::span<const TensorView> inputs() const { return inputs_; }
    std::span<Tensor> results() { return results_; }
    /// Whether both run as one program, with the same constants and shapes.
    bool isLike(const Stepper& other) const;

    /// Checks the next state among the results.
    void settle();
    /// The first result that is not state or, if all are, a copy of the first.
    Tensor firstResult() const;
    /// `outputs` is empty, or has a place for each of the model's outputs. State is given as Tensor().
    void commit(std::span<Tensor> outputs) noexcept;

    /// In place of begin, run and settle: fills results() with what the end of the sequence gives. Follow it with
    /// commit, which starts a new sequence.
    void runToEnd();

private:
    /// The state that the step under way starts from.
    StreamState& starting() { return next_ ? *next_ : state_; }
    const StreamState& starting() const { return next_ ? *next_ : state_; }
    void setState(StreamState state) noexcept;
    std::vector<TensorView> givenViews() const;
    void viewState(const StreamState& state, std::vector<TensorView>& views) const;
    void choosePlan();
    void start(StreamState& state) const;
    /// False if the step must run as the whole model.
    bool runDecoder();
    void runPipeline(int64_t positions);
    void stageFrames(std::vector<Tensor>& copies);
    void keepStateOnDevice();
    /// For a fault of the first step, whose cause is often an input that the user forgot.
    std::string noteOnZeros() const;
    const std::string& inputName(size_t input) const;

    std::shared_ptr<StreamModel> model_;
    std::shared_ptr<const std::vector<Tensor>> given_;
    StreamState state_;

    /// The frames of the step under way, and the program that it runs unless the plan has a pipeline.
    std::span<const Tensor> frames_;
    const StreamProgram* program_ = nullptr;
    std::vector<TensorView> inputs_;
    /// Set where the step needs another plan than the state has: the state with that plan and its zeros made. After
    /// runToEnd it is the state before a first step.
    std::optional<StreamState> next_;
    bool isEnding_ = false;
    /// The state is one generation of these, and the step writes the other.
    ResultPool generations_{0};
    std::span<Tensor> results_;
    /// Has the results that the step left on a device, in place of those above.
    DeviceExchange exchange_;
    /// For a step of a decoder: the steps that it adds to the caches, and their tensors.
    int64_t addedSteps_ = 0;
    std::vector<const Tensor*> rooms_;

    PipelineStep pipelineStep_;
    std::vector<Tensor> pipelineResults_;
    std::vector<Tensor> frameCopies_;
};

}  // namespace gyre::engine
