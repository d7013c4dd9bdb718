#pragma once

// A plan is a chain of stages. A stage is everything that can be prepared from what is known when it begins: it ends
// with the outputs, or where a layer needs a computed value, or with a layer whose output sizes depend on data.

#include "core/layer.hpp"
#include "core/packed_forms.hpp"
#include "runtime/prefetch.hpp"
#include "runtime/program.hpp"

#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace gyre::engine {

struct DeviceStage;

/// A base is a block of memory whose address may change between runs. Its id is its position in the run's table of
/// addresses: the arena, each input, each output, and then the registers. A register holds a tensor that one stage
/// leaves for a later one.
using BaseId = int32_t;
inline constexpr BaseId kArenaBase = 0;
inline constexpr BaseId kConstantBase = -1;

inline BaseId inputBase(size_t index) { return static_cast<BaseId>(1 + index); }
inline BaseId outputBase(const Program& program, size_t index) { return inputBase(program.inputs.size() + index); }
inline BaseId firstRegister(const Program& program) { return outputBase(program, program.outputs.size()); }

/// A value that exists when a stage begins. A known value is `weight`. Any other lies `offset` bytes into `base`, or
/// past `address` where the base is kConstantBase; see Buffer.
struct LiveValue {
    VariableId variable = kNoValue;
    TensorSpec spec{};
    BaseId base = kConstantBase;
    int64_t offset = 0;
    void* address = nullptr;
    std::shared_ptr<const void> owner{};
    WeightPtr weight{};
    /// If the elements are float32, they stand for a value that the model types as float16.
    bool isUnrounded = false;
};

/// The instruction at which a stage begins, and the values that exist there.
struct StageStart {
    size_t position = 0;
    std::vector<LiveValue> values{};
};

/// A layer that is ready to run, with its tensors.
struct Step {
    Inputs layerInputs() const { return {std::span(inputs).first(inputs.size() - captureCount), context}; }

    std::unique_ptr<Layer> layer{};
    /// The layer's inputs, and then the captures of its subgraphs.
    std::pmr::vector<TensorView> inputs{};
    std::pmr::vector<TensorView> outputs{};
    std::pmr::vector<void*> internals{};
    size_t captureCount = 0;
    LayerContext context{};
    /// The time that the step took in the last run; see readTicks.
    uint64_t ticks = 0;

    const Node* node = nullptr;
    std::string_view name{};
    /// The nodes whose work the layer has taken over.
    std::pmr::vector<const Node*> absorbed{};
    /// Set in a plan for a device.
    const BackendChoice* choice = nullptr;
};

/// A cheap clock of unknown rate.
uint64_t readTicks();

/// Inside a catch block: throws the same fault with the step's node and inputs added.
[[noreturn]] void rethrowAt(const Step& step, bool blameModel = false);

struct Stage {
    enum class Ending {
        /// The stage gives the program's outputs.
        Finished,
        /// Planning needs the value of results[0]. `last` has no layer, and that value is its only input.
        Value,
        /// `last` runs by forwardDynamic, and gives `results`.
        Dynamic,
    };

    /// The steps' pointers into one base, each with its offset, and the address that they were last set for.
    struct Binding {
        BaseId base = kArenaBase;
        void* address = nullptr;
        std::vector<std::pair<void**, int64_t>> offsets{};
    };

    struct Register {
        BaseId base;
        size_t bytes;
    };

    /// The bytes of the arena, the outputs and the registers.
    size_t tensorBytes() const;

    /// One block for the arrays of all the steps, which is quicker to make and to free than one for each.
    std::optional<PrefetchingResource> memory;
    std::vector<Step> steps;
    std::vector<Binding> bindings;
    size_t arenaBytes = 0;
    /// The registers that the steps write.
    std::vector<Register> registers;
    size_t baseCount = 0;

    Ending ending = Ending::Finished;
    std::vector<TensorSpec> outputs;
    /// Empty unless PlanOptions::roundOutputs is off. Then it says which outputs are float16 in the model.
    std::vector<bool> unroundedOutputs;
    Step last;
    /// Where the next stage begins. The run adds `results` to its values, once it has their shapes or elements.
    StageStart next;
    std::vector<LiveValue> results;

    /// These keep alive the memory that the steps read. `forms` has every packed weight on the host that planning asked
    /// for, some more than once.
    std::vector<WeightPtr> weights;
    std::vector<std::shared_ptr<const void>> constants;
    std::vector<PackedWeightPtr> forms;

    /// Set in a plan for a device.
    std::shared_ptr<DeviceStage> onDevice;
};

/// Sets the steps' pointers. `addresses` has the address of each base.
void bindAll(std::span<Stage::Binding> bindings, std::span<void* const> addresses);

/// Runs the steps on the CPU, and times each.
void runSteps(std::span<Step> steps, ThreadPool& pool);

}  // namespace gyre::engine
