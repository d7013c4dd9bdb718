#pragma once

// A plan is a chain of stages. A stage is everything that can be prepared from what is known when it begins: it ends
// with the outputs, or where a layer needs a computed value, or with a layer whose output sizes depend on data.

#include "core/layer.hpp"
#include "runtime/program.hpp"

#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace gyre::engine {

struct DeviceStage;

/// A position in a run's table of addresses: the arena, each input, each output, and then the registers, which hold
/// what one stage leaves for the next.
using BaseId = int32_t;
inline constexpr BaseId kArenaBase = 0;
inline constexpr BaseId kConstantBase = -1;

inline BaseId inputBase(size_t index) { return static_cast<BaseId>(1 + index); }
inline BaseId outputBase(const Program& program, size_t index) { return inputBase(program.inputs.size() + index); }
inline BaseId firstRegister(const Program& program) { return outputBase(program, program.outputs.size()); }

/// A value that exists when a stage begins: `weight` if it is known, else `offset` bytes into `base` or `constant`.
struct LiveValue {
    VariableId variable = kNoValue;
    TensorSpec spec{};
    BaseId base = kConstantBase;
    int64_t offset = 0;
    Tensor constant{};
    WeightPtr weight{};
};

/// Where a stage begins.
struct StageStart {
    size_t position = 0;
    std::vector<LiveValue> values{};
};

/// A prepared layer.
struct Step {
    Inputs layerInputs() const { return {std::span(inputs).first(inputs.size() - captureCount), context}; }

    std::unique_ptr<Layer> layer{};
    /// The layer's inputs, and then the captures of its subgraphs.
    std::vector<TensorView> inputs{};
    std::vector<TensorView> outputs{};
    std::vector<void*> internals{};
    size_t captureCount = 0;
    LayerContext context{};
    /// Of the last run; see readTicks.
    uint64_t ticks = 0;

    const Node* node = nullptr;
    std::string_view name{};
    std::vector<const Node*> absorbed{};
    /// Set in a plan for a device.
    const BackendChoice* choice = nullptr;
};

/// A cheap clock of unknown rate.
uint64_t readTicks();

/// Inside a catch block: throws the same fault with the step's node and inputs added.
[[noreturn]] void rethrowAt(const Step& step, bool blameModel = false);

struct Stage {
    enum class Ending {
        Finished,
        /// `last` has no layer. Its input is the value of results[0], which planning needs.
        Value,
        /// `last` runs by forwardDynamic, and gives `results`.
        Dynamic,
    };

    /// The pointers in the steps that lie in one base.
    struct Binding {
        BaseId base = kArenaBase;
        void* address = nullptr;
        std::vector<std::pair<void**, int64_t>> offsets{};
    };

    struct Register {
        BaseId base;
        size_t bytes;
    };

    std::vector<Step> steps;
    std::vector<Binding> bindings;
    size_t arenaBytes = 0;
    /// Those that the steps write.
    std::vector<Register> registers;
    size_t baseCount = 0;

    Ending ending = Ending::Finished;
    std::vector<TensorSpec> outputs;
    Step last;
    /// What the next stage begins with, except `results`, which the run completes.
    StageStart next;
    std::vector<LiveValue> results;
    /// Bit k has a float32 result k narrowed to float16.
    uint64_t narrowedResults = 0;

    /// What the steps point into.
    std::vector<WeightPtr> weights;
    std::vector<Tensor> constants;

    /// Set in a plan for a device.
    std::shared_ptr<DeviceStage> onDevice;
};

/// Points the steps at these addresses, which are by base.
void bindAll(std::span<Stage::Binding> bindings, std::span<void* const> addresses);

/// On the CPU.
void runSteps(std::span<Step> steps, ThreadPool& pool);

}  // namespace gyre::engine
