#include "runtime/stream/batch.hpp"

#include "core/cancellation.hpp"

#include <algorithm>
#include <cstring>

namespace gyre::engine {
namespace {

using Group = std::vector<Stepper*>;

std::vector<Group> groupAlike(std::span<Stepper* const> steppers) {
    std::vector<Group> groups;
    for (Stepper* stepper : steppers) {
        const auto found = std::ranges::find_if(groups, [&](const Group& group) { return stepper->isLike(*group[0]); });
        (found == groups.end() ? groups.emplace_back() : *found).push_back(stepper);
    }
    return groups;
}

/// Calls `copy(offset in the batch, offset in the member's own tensor, bytes)` for each of a member's rows.
template <typename Copy>
void forEachPiece(const Tensor& batch, const Interleaving& layout, size_t member, size_t members, const Copy& copy) {
    if (batch.empty()) return;
    const auto rows = static_cast<size_t>(layout.rows);
    const size_t bytes = batch.byteSize() / rows / members;
    for (size_t row = 0; row < rows; ++row) copy((row * members + member) * bytes, row * bytes, bytes);
}

void join(const Group& group, size_t input, const Interleaving& layout, Tensor& batch) {
    const TensorView& first = group[0]->inputs()[input];
    Shape shape = first.shape;
    shape[layout.axis] = checkedMultiply(shape[layout.axis], static_cast<int64_t>(group.size()));
    TensorStorage::recycle(batch, first.type, shape);
    for (size_t member = 0; member < group.size(); ++member) {
        const char* own = group[member]->inputs()[input].as<const char>();
        forEachPiece(batch, layout, member, group.size(), [&](size_t batchOffset, size_t ownOffset, size_t bytes) {
            std::memcpy(static_cast<char*>(batch.data()) + batchOffset, own + ownOffset, bytes);
        });
    }
}

void divide(const Tensor& batch, const Interleaving& layout, const Group& group, size_t output) {
    Shape shape = batch.shape();
    shape[layout.axis] /= static_cast<int64_t>(group.size());
    for (size_t member = 0; member < group.size(); ++member) {
        Tensor& own = group[member]->results()[output];
        TensorStorage::recycle(own, batch.type(), shape);
        forEachPiece(batch, layout, member, group.size(), [&](size_t batchOffset, size_t ownOffset, size_t bytes) {
            std::memcpy(static_cast<char*>(own.data()) + ownOffset,
                        static_cast<const char*>(batch.data()) + batchOffset, bytes);
        });
    }
}

void runBatch(const Group& group, const BatchLayout& layout) {
    StreamModel& model = group[0]->model();
    for (Stepper* stepper : group) stepper->moveStateToHost();
    model.withRunner(*layout.program, [&](Workspace::Runner& runner) {
        for (size_t k = 0; k < layout.inputs.size(); ++k) {
            runner.inputs[k] = group[0]->inputs()[k];
            if (layout.inputs[k].axis == kNoPosition) continue;
            join(group, k, layout.inputs[k], runner.staged[k]);
            runner.inputs[k] = TensorView(runner.staged[k]);
        }
        runner.scheduler.run(runner.inputs, runner.outputs, model.pool());
        for (size_t k = 0; k < layout.outputs.size(); ++k) divide(runner.outputs[k], layout.outputs[k], group, k);
    });
}

}  // namespace

void runTogether(std::span<Stepper* const> steppers) {
    Group apart;
    for (const Group& group : groupAlike(steppers)) {
        const Stepper& first = *group[0];
        const auto layout = group.size() > 1 ? first.model().batchLayout(first.program(), first.inputs()) : nullptr;
        if (layout && layout->obstacle.empty()) {
            runBatch(group, *layout);
        } else {
            apart.insert(apart.end(), group.begin(), group.end());
        }
    }
    if (apart.size() == 1) return apart[0]->run();
    if (apart.empty()) return;
    const CancelScope* const callersScope = CancelScope::current();
    apart[0]->model().pool().run(std::ssize(apart), [&](int64_t task, int /*worker*/) {
        const CancelScope scope(callersScope);
        apart[task]->run();
    });
}

}  // namespace gyre::engine
