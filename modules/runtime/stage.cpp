#include "runtime/stage.hpp"

#include "core/cancellation.hpp"

#include <chrono>

namespace gyre::engine {

uint64_t readTicks() {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
#endif
}

void rethrowAt(const Step& step, bool blameModel) {
    constexpr size_t kMostInputsShown = 12;
    const auto [fault, cause] = caughtFault();
    std::string message = fmt::format("{} '{}': {}", step.node->op->info.name, step.name, cause);
    const Inputs in = step.layerInputs();
    std::string_view separator = "\n  inputs: ";
    for (size_t k = 0; k < std::min(in.size(), kMostInputsShown); ++k) {
        if (in.has(k)) message += fmt::format("{}{} {}", std::exchange(separator, ", "), in.name(k), in[k]);
    }
    if (in.size() > kMostInputsShown) message += " ...";
    fail(blameModel && fault == Fault::Input ? Fault::Model : fault, message);
}

size_t Stage::tensorBytes() const {
    size_t total = arenaBytes;
    for (const TensorSpec& output : outputs) total += output.byteSize();
    for (const Register& entry : registers) total += entry.bytes;
    return total;
}

void bindAll(std::span<Stage::Binding> bindings, std::span<void* const> addresses) {
    for (Stage::Binding& binding : bindings) {
        if (binding.address == addresses[binding.base]) continue;
        binding.address = addresses[binding.base];
        for (const auto& [pointer, offset] : binding.offsets) *pointer = static_cast<char*>(binding.address) + offset;
    }
}

void runSteps(std::span<Step> steps, ThreadPool& pool) {
    const CancelScope* const scope = CancelScope::current();
    uint64_t time = readTicks();
    for (Step& step : steps) {
        CancelScope::check(scope);
        try {
            step.layer->forward({Inputs(step.inputs, step.context), Outputs(step.outputs), step.internals, pool});
        } catch (...) {
            rethrowAt(step);
        }
        const uint64_t start = std::exchange(time, readTicks());
        step.ticks = time - start;
    }
}

}  // namespace gyre::engine
