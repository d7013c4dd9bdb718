#pragma once

#include "runtime/device/exchange.hpp"
#include "runtime/stream/stream_state.hpp"

namespace gyre::engine {

/// One stream. A step has stages, of which only the last changes the state and none but the last is sure to succeed,
/// so that a step of many streams happens to all of them or to none.
class Stepper {
public:
    /// `given` has a tensor for each of the model's inputs: a constant, a state's first value, or Tensor().
    Stepper(std::shared_ptr<StreamModel> model, std::shared_ptr<const std::vector<Tensor>> given);

    Stepper fork() const;
    void reset();
    const StreamState& state() const { return state_; }
    void setState(StreamState state) noexcept;

    StreamModel& model() const { return *model_; }
    /// For frames like the last.
    std::string batchObstacle() const;

    /// Takes frames that fit their ports, and that last until the step is over.
    void begin(std::span<const Tensor> frames);

    /// Fills results(). A batch may do that instead, from the rest of this group.
    void run();
    /// Batches are joined in the host's memory.
    void moveStateToHost();
    const StreamProgram& program() const { return *program_; }
    std::span<const TensorView> inputs() const { return inputs_; }
    std::span<Tensor> results() { return results_; }
    /// Whether both have the same program, constants and shapes.
    bool isLike(const Stepper& other) const;

    /// Finds the next state among the results, or checks it.
    void settle();
    /// `outputs` has a place for each of the model's outputs.
    void commit(std::span<Tensor> outputs) noexcept;

private:
    void viewState(const StreamState& state, std::vector<TensorView>& views) const;
    void startWithZeros();
    void chooseProgram();
    void keepStateOnDevice();
    void findSources();
    /// For a fault of the first step, whose cause is often an input that the user forgot.
    std::string noteOnZeros() const;
    const std::string& inputName(size_t input) const;

    std::shared_ptr<StreamModel> model_;
    std::shared_ptr<const std::vector<Tensor>> given_;
    StreamState state_;

    /// The frames of the step under way, and what it runs. The next step keeps the program if its frames are alike.
    std::span<const Tensor> frames_;
    const StreamProgram* program_ = nullptr;
    std::vector<TensorView> inputs_;
    /// During the first step: the state with its zeros made, and with what the step finds.
    StreamState first_;
    /// The state is one generation of these, and the step writes the other.
    ResultPool generations_{0};
    std::span<Tensor> results_;
    /// Has the results that the step left on a device, in place of those above.
    DeviceExchange exchange_;
};

}  // namespace gyre::engine
