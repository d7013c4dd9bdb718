#pragma once

#include "runtime/device/device_stage.hpp"
#include "runtime/device/workspace.hpp"
#include "runtime/storage.hpp"

namespace gyre::engine {

/// A scheduler's hand on a device: it holds the twins of the bases, knows which side has each, and runs the stages.
class DeviceExecutor {
public:
    DeviceExecutor(const Program& program, const PlanOptions& options, std::shared_ptr<DeviceWorkspace> workspace);

    DeviceWorkspace& workspace() { return *workspace_; }

    /// An input that lies on the device gets a place on the host, in `hostAddresses`. `exchange` lasts for the run.
    void begin(std::span<const TensorView> inputs, std::span<void*> hostAddresses, DeviceExchange& exchange);
    /// Runs all but the stage's last step, and brings what that reads to the host.
    void run(Stage& stage, std::span<void* const> hostAddresses, ThreadPool& pool);
    /// For a result of forwardDynamic.
    void noteOnHost(BaseId base, size_t bytes);
    void finish(const Stage& last);

    /// What it holds on the device, besides the workspace.
    size_t ownBytes() const;

private:
    struct Twin {
        Residence residence{};
        DeviceWorkspace::Block block{};
        /// Set where the caller's tensor serves in place of the block.
        void* borrowed = nullptr;
        /// For an input that lies on the device.
        Arena onHost{};
    };

    void takeFromDevice(const TensorView& input, Twin& twin);
    void expect(const Stage& stage);
    Route& routeOf(DeviceStage& plan);
    void reserveMemory(const DeviceStage& plan, const Route& route);
    Recording& recordingOf(Route& route);
    void runOnDevice(Stage& stage, const Leg& leg, Recording::Take& take);
    void enqueue(Stage& stage, const Leg& leg);
    void reportFaults(const Stage& stage, const Leg& leg) const;
    char* onHost(const Extent& extent) const { return static_cast<char*>(hostAddresses_[extent.base]) + extent.begin; }
    char* onDevice(const Extent& extent) const { return static_cast<char*>(addresses_[extent.base]) + extent.begin; }
    DataFault* faults() const { return reinterpret_cast<DataFault*>(staging_); }

    const Program& program_;
    const PlanOptions& options_;
    std::shared_ptr<DeviceWorkspace> workspace_;
    /// These two are by base.
    std::vector<Twin> twins_;
    std::vector<void*> addresses_;

    // Of the run or the stage under way.
    DeviceExchange* exchange_ = nullptr;
    std::span<void* const> hostAddresses_;
    char* staging_ = nullptr;
    void* scratch_ = nullptr;
    std::vector<Residence> routeKey_;
    std::vector<const void*> recordingKey_;
};

}  // namespace gyre::engine
