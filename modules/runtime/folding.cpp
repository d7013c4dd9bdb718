#include "runtime/folding.hpp"

#include "core/memory.hpp"

namespace gyre::engine {
namespace {

/// Every cached plan keeps its own folded values. These limits always admit a shape, and usually an initial state or a
/// mask.
constexpr size_t kAlwaysFoldedBytes = Shape::kMaxRank * 2 * sizeof(int64_t);
constexpr size_t kMostBytesOfNode = size_t{256} << 10;
constexpr size_t kMostBytesOfStage = size_t{4} << 20;

size_t chargeFor(std::span<const TensorSpec> outputs) {
    size_t bytes = 0;
    for (const TensorSpec& spec : outputs) bytes += std::min(spec.byteSize(), kMostBytesOfNode + 1);
    return bytes <= kAlwaysFoldedBytes ? 0 : bytes;
}

}  // namespace

bool ShapeFolder::admit(std::span<const TensorSpec> outputs) {
    const size_t bytes = chargeFor(outputs);
    if (bytes > kMostBytesOfNode || admittedBytes_ + bytes > kMostBytesOfStage) return false;
    admittedBytes_ += bytes;
    return true;
}

std::vector<WeightPtr> ShapeFolder::evaluate(PendingStep& pending, std::span<const TensorSpec> outputs) {
    Step& step = pending.step;
    std::vector<Tensor> results;
    bool hasWork = false;
    for (const TensorSpec& spec : outputs) {
        results.push_back(spec.present() ? TensorStorage::uninitialized(spec.type, spec.shape) : Tensor());
        step.outputs.emplace_back(spec, results.back().data());
        hasWork = hasWork || !results.back().empty();
    }
    if (hasWork) {
        const Inputs in = step.layerInputs();
        const Outputs out(step.outputs);
        step.layer->finalize(in, out);
        for (size_t k = 0; k < step.inputs.size(); ++k) {
            if (pending.reads[k] != kNone) step.inputs[k].data = addressOf(pending.reads[k]);
        }
        std::vector<std::shared_ptr<void>> scratch;
        for (const size_t bytes : pending.internals) {
            checkMemory(bytes, builder_.options.settings.memoryLimit);
            step.internals.push_back(scratch.emplace_back(allocateBytes(bytes)).get());
        }
        step.layer->forward({in, out, step.internals, pool_});
    }

    std::vector<WeightPtr> values;
    for (size_t k = 0; k < outputs.size(); ++k) {
        if (!outputs[k].isDense()) results[k] = builder_.copyNow(step.outputs[k], denseStrides(outputs[k].shape));
        values.push_back(outputs[k].present() ? makeWeight(results[k]) : nullptr);
    }
    return values;
}

WeightPtr ShapeFolder::evaluateView(SlotId source, const TensorSpec& spec, int64_t elementOffset) {
    const TensorView view(spec, static_cast<char*>(addressOf(source)) + byteOffset(spec, elementOffset));
    return makeWeight(builder_.copyNow(view, denseStrides(spec.shape)));
}

void* ShapeFolder::addressOf(SlotId slot) {
    const BufferId buffer = builder_.bufferOf(slot);
    return builder_.buffers[buffer].address;
}

}  // namespace gyre::engine
