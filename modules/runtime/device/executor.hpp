#pragma once

#include "runtime/device/device_stage.hpp"
#include "runtime/device/workspace.hpp"
#include "runtime/storage.hpp"

namespace gyre::engine {

/// Runs a scheduler's stages on a device. It holds the twins of the bases, and tracks which side has each base's data.
class DeviceExecutor {
public:
    DeviceExecutor(const Program& program, const PlanOptions& options, std::shared_ptr<DeviceWorkspace> workspace);

    DeviceWorkspace& workspace() { return *workspace_; }

    /// An input that lies on the device gets a place on the host, in `hostAddresses`. `exchange` lasts for the run.
    void begin(std::span<const TensorView> inputs, std::span<void*> hostAddresses, DeviceExchange& exchange);
    /// Runs all but the stage's last step, and copies the last step's inputs to the host.
    void run(Stage& stage, std::span<void* const> hostAddresses, ThreadPool& pool);
    /// Records that a result of forwardDynamic lies on the host.
    void noteOnHost(BaseId base, size_t bytes);
    void finish(const Stage& last);

    /// The bytes of the twins. The workspace isn't counted.
    size_t ownBytes() const;

private:
    struct Twin {
        Residence residence{};
        DeviceWorkspace::Block block{};
        /// Set where the caller's tensor serves in place of the block.
        void* borrowed = nullptr;
        /// The host's copy of an input that was given on the device.
        Arena onHost{};
    };

    void takeFromDevice(const TensorView& input, Twin& twin);
    void expect(const Stage& stage);
    Route& routeOf(DeviceStage& plan);
    void reserveMemory(const DeviceStage& plan, const Route& route);
    Recording& recordingOf(Route& route);
    void runOnDevice(Stage& stage, const Leg& leg, Recording::Capture& capture);
    void enqueue(Stage& stage, const Leg& leg);
    void reportFaults(const Stage& stage, const Leg& leg) const;
    char* onHost(const Extent& extent) const { return static_cast<char*>(hostAddresses_[extent.base]) + extent.begin; }
    char* onDevice(const Extent& extent) const { return static_cast<char*>(addresses_[extent.base]) + extent.begin; }
    DataFault* faults() const { return reinterpret_cast<DataFault*>(staging_); }

    const Program& program_;
    const PlanOptions& options_;
    std::shared_ptr<DeviceWorkspace> workspace_;
    /// Both have an entry for each base.
    std::vector<Twin> twins_;
    std::vector<void*> addresses_;

    // The state of the current run or stage.
    DeviceExchange* exchange_ = nullptr;
    std::span<void* const> hostAddresses_;
    char* staging_ = nullptr;
    void* scratch_ = nullptr;
    std::vector<Residence> routeKey_;
    std::vector<const void*> recordingKey_;
};

}  // namespace gyre::engine
