#include "runtime/fusion.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Offers `follower`, whose input `link` is the producer's output. A producer that accepts takes over the follower's
/// tensors.
bool absorbInto(PendingStep& producer, PendingStep& follower, size_t link) {
    const Inputs followerInputs = follower.step.layerInputs();
    const Follower offer{*follower.step.layer, followerInputs, link, follower.step.outputs[0], follower.internals};
    Step& step = producer.step;
    if (!step.layer->absorb(step.layerInputs(), step.outputs[0], offer, producer.internals)) return false;

    for (size_t k = 0; k < follower.reads.size(); ++k) {
        if (k == link) continue;
        producer.reads.push_back(follower.reads[k]);
        producer.step.inputs.push_back(follower.step.inputs[k]);
    }
    producer.writes[0] = follower.writes[0];
    producer.step.outputs[0] = follower.step.outputs[0];
    producer.step.absorbed.push_back(follower.step.node);
    producer.inputOffsets.clear();
    producer.packedBytes += follower.packedBytes;
    return true;
}

}  // namespace

void fuseIntoProducer(StageBuilder& builder, PendingStep& follower) {
    // Each entry is a step and the input that it feeds.
    std::pmr::vector<std::pair<int32_t, size_t>> candidates(&builder.memory);
    for (size_t link = 0; link < follower.reads.size(); ++link) {
        if (follower.reads[link] == kNone) continue;
        const Slot& slot = builder.slots[follower.reads[link]];
        if (slot.producer != kNone && slot.readers == 1) candidates.emplace_back(slot.producer, link);
    }
    // The latest producer comes first: fusion delays it least, so its inputs are likeliest to be in the cache still.
    std::ranges::sort(candidates, std::greater());

    for (const auto& [index, link] : candidates) {
        PendingStep& producer = builder.steps[index];
        if (!absorbInto(producer, follower, link)) continue;
        follower = std::exchange(producer, {});
        return;
    }
}

}  // namespace gyre::engine
