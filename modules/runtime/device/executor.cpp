#include "runtime/device/executor.hpp"

#include "core/capture_gate.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace gyre::engine {
namespace {

using Direction = Queue::Direction;

/// Enough for a caller that alternates among a few buffers of its own: each combination needs a capture.
constexpr size_t kRecordingsKept = 8;

}  // namespace

DeviceExecutor::DeviceExecutor(const Program& program, const PlanOptions& options,
                               std::shared_ptr<DeviceWorkspace> workspace)
    : program_(program),
      options_(options),
      workspace_(std::move(workspace)),
      twins_(static_cast<size_t>(firstRegister(program))),
      addresses_(twins_.size()) {}

void DeviceExecutor::begin(std::span<const TensorView> inputs, std::span<void*> hostAddresses,
                           DeviceExchange& exchange) {
    exchange_ = &exchange;
    for (DeviceExchange::Output& output : exchange.outputs) output.onDevice = {};
    if (exchange.stream) workspace_->queue().follow(*exchange.stream);
    for (size_t k = 0; k + exchange.unchangedInputs < inputs.size(); ++k) {
        if (!program_.readsInput(k)) continue;
        Twin& twin = twins_[inputBase(k)];
        const bool isOnDevice = inputs[k].device != nullptr;
        twin.borrowed = nullptr;
        twin.residence = {.bytes = inputs[k].byteSize(),
                          .isOnHost = !isOnDevice,
                          .isOnDevice = isOnDevice,
                          .isPinned = k < exchange.pinnedInputs.size() && exchange.pinnedInputs[k]};
        if (!isOnDevice) continue;
        hostAddresses[inputBase(k)] = twin.onHost.reserve(twin.residence.bytes);
        takeFromDevice(inputs[k], twin);
    }
}

void DeviceExecutor::takeFromDevice(const TensorView& input, Twin& twin) {
    if (exchange_->stream) {
        twin.borrowed = input.data;
    } else if (const size_t bytes = input.byteSize(); bytes > 0) {
        void* const copy = workspace_->reserve(twin.block, bytes);
        workspace_->queue().copy(copy, input.data, bytes, Direction::WithinDevice);
    }
}

void DeviceExecutor::noteOnHost(BaseId base, size_t bytes) {
    twins_[base].residence = {.bytes = bytes, .isOnDevice = false};
}

void DeviceExecutor::run(Stage& stage, std::span<void* const> hostAddresses, ThreadPool& pool) {
    DeviceStage& plan = *stage.onDevice;
    hostAddresses_ = hostAddresses;
    twins_.resize(hostAddresses.size());
    addresses_.resize(hostAddresses.size());
    expect(stage);
    Route& route = routeOf(plan);
    reserveMemory(plan, route);
    bindAll(stage.bindings, hostAddresses);
    bindAll(plan.bindings, addresses_);

    Recording& recording = recordingOf(route);
    for (size_t k = 0; k < route.legs.size(); ++k) {
        const Leg& leg = route.legs[k];
        if (leg.middle > leg.first || leg.waits()) runOnDevice(stage, leg, recording.captures[k]);
        runSteps(std::span(stage.steps).subspan(leg.middle, leg.end - leg.middle), pool);
    }
    for (size_t k = 0; k < plan.bases.size(); ++k) twins_[plan.bases[k]].residence = route.after[k];
}

/// Notes the bases that the stage is about to write.
void DeviceExecutor::expect(const Stage& stage) {
    for (const auto& [base, bytes] : stage.registers) twins_[base].residence = {.bytes = bytes};
    for (size_t k = 0; k < stage.outputs.size(); ++k) {
        const TensorSpec& spec = stage.outputs[k];
        Twin& twin = twins_[outputBase(program_, k)];
        const Destination wanted = k < exchange_->outputs.size() ? exchange_->outputs[k].wanted : Destination::Host;
        twin.residence = {.bytes = spec.byteSize(), .wanted = wanted};
        twin.borrowed = nullptr;
        if (wanted != Destination::Device || !exchange_->stream) continue;
        Tensor& result = exchange_->outputs[k].onDevice = workspace_->createTensor(spec.type, spec.shape);
        twin.borrowed = result.data();
    }
}

Route& DeviceExecutor::routeOf(DeviceStage& plan) {
    routeKey_.clear();
    for (const BaseId base : plan.bases) routeKey_.push_back(twins_[base].residence);
    const auto found = std::ranges::find(plan.routes, routeKey_, &Route::before);
    return found != plan.routes.end() ? *found : plan.routes.emplace_back(plan, routeKey_);
}

void DeviceExecutor::reserveMemory(const DeviceStage& plan, const Route& route) {
    addresses_[kArenaBase] = workspace_->arena(plan.arenaBytes);
    scratch_ = workspace_->scratch(plan.workspaceBytes);
    staging_ = workspace_->staging(route.stagingBytes);
    for (const BaseId base : route.twins) {
        Twin& twin = twins_[base];
        if (twin.borrowed == nullptr) workspace_->reserve(twin.block, twin.residence.bytes);
    }
    recordingKey_ = {addresses_[kArenaBase], scratch_, staging_};
    for (const BaseId base : plan.bases) {
        const Twin& twin = twins_[base];
        addresses_[base] = twin.borrowed != nullptr ? twin.borrowed : twin.block.memory.get();
        recordingKey_.push_back(addresses_[base]);
        if (twin.residence.isPinned) recordingKey_.push_back(hostAddresses_[base]);
    }
}

Recording& DeviceExecutor::recordingOf(Route& route) {
    std::list<Recording>& recordings = route.recordings;
    const auto found = std::ranges::find(recordings, recordingKey_, &Recording::addresses);
    if (found != recordings.end()) {
        recordings.splice(recordings.begin(), recordings, found);
        return recordings.front();
    }
    if (recordings.size() == kRecordingsKept) {
        const auto isCaptured = [](const Recording::Capture& capture) { return capture.replay != nullptr; };
        if (std::ranges::any_of(recordings.back().captures, isCaptured)) workspace_->wait();
        recordings.pop_back();
    }
    return recordings.emplace_front(Recording{recordingKey_, std::vector<Recording::Capture>(route.legs.size())});
}

void DeviceExecutor::runOnDevice(Stage& stage, const Leg& leg, Recording::Capture& capture) {
    const uint64_t start = readTicks();
    std::fill_n(faults(), leg.faultingSteps.size(), DataFault{});
    for (const auto& [extent, staging] : leg.uploads) {
        if (staging) std::memcpy(staging_ + *staging, onHost(extent), extent.bytes());
    }
    // Capturing costs more than a run, so it waits until the same addresses have come a second time. Another thread may
    // spoil a capture, so one that fails is tried again, at ever longer intervals.
    const bool mayCapture =
        !capture.replay && options_.replay && leg.canBeCaptured && leg.middle > leg.first && capturesAreAllowed();
    if (mayCapture && std::has_single_bit(capture.chances)) {
        capture.replay = workspace_->queue().capture([&] { enqueue(stage, leg); });
    }
    if (capture.replay) {
        workspace_->queue();
        capture.replay();
    } else {
        enqueue(stage, leg);
    }
    if (mayCapture) ++capture.chances;

    if (leg.waits()) workspace_->wait();
    reportFaults(stage, leg);
    for (const auto& [extent, staging] : leg.downloads)
        std::memcpy(onHost(extent), staging_ + *staging, extent.bytes());
    // The nodes of a replay can't be timed apart, so the leg's last step gets the time of all.
    if (options_.replay && leg.middle > leg.first) stage.steps[leg.middle - 1].ticks = readTicks() - start;
}

void DeviceExecutor::enqueue(Stage& stage, const Leg& leg) {
    for (const auto& [extent, staging] : leg.uploads) {
        const char* const source = staging ? staging_ + *staging : onHost(extent);
        workspace_->queue().copy(onDevice(extent), source, extent.bytes(), Direction::ToDevice);
    }
    if (!options_.replay) workspace_->wait();
    DataFault* nextFault = faults();
    for (size_t index = leg.first; index < leg.middle; ++index) {
        Step& step = stage.steps[index];
        BackendNode& node = *step.choice->node;
        const uint64_t start = readTicks();
        try {
            node.forward({step.layerInputs(), Outputs(step.outputs), step.internals, scratch_,
                          node.canFault() ? nextFault++ : nullptr, workspace_->queue()});
            if (options_.replay) continue;
            workspace_->wait();
            step.ticks = readTicks() - start;
        } catch (...) {
            rethrowAt(step);
        }
    }
    for (const auto& [extent, staging] : leg.downloads) {
        workspace_->queue().copy(staging_ + *staging, onDevice(extent), extent.bytes(), Direction::ToHost);
    }
}

void DeviceExecutor::reportFaults(const Stage& stage, const Leg& leg) const {
    for (size_t k = 0; k < leg.faultingSteps.size(); ++k) {
        if (faults()[k].isRaised == 0) continue;
        const Step& step = stage.steps[leg.faultingSteps[k]];
        try {
            fail(Fault::Input, step.choice->node->describeFault(faults()[k].value));
        } catch (...) {
            rethrowAt(step);
        }
    }
}

void DeviceExecutor::finish(const Stage& last) {
    for (size_t k = 0; k < exchange_->outputs.size(); ++k) {
        DeviceExchange::Output& output = exchange_->outputs[k];
        const Twin& twin = twins_[outputBase(program_, k)];
        const size_t bytes = twin.residence.bytes;
        const bool stays = output.wanted == Destination::Device ||
                           (output.wanted == Destination::Either && twin.residence.isOnDevice && bytes > 0);
        if (!stays || twin.borrowed != nullptr) continue;
        output.onDevice = workspace_->createTensor(last.outputs[k].type, last.outputs[k].shape);
        if (bytes == 0) continue;
        workspace_->queue().copy(output.onDevice.data(), twin.block.memory.get(), bytes, Direction::WithinDevice);
    }
    if (exchange_->stream) {
        workspace_->queue().lead(*exchange_->stream);
    } else {
        workspace_->wait();
    }
}

size_t DeviceExecutor::ownBytes() const {
    size_t bytes = 0;
    for (const Twin& twin : twins_) bytes += twin.block.capacity;
    return bytes;
}

}  // namespace gyre::engine
