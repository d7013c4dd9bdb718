// NetworkSettings, and the methods of Network that change them.

#include "inference/network_settings.hpp"

#include "core/cpu_limits.hpp"
#include "core/device.hpp"
#include "graph/passes.hpp"
#include "inference/network.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Null is the CPU. A narrow precision means something else on each side, so a move between the sides turns it off.
void moveTo(Device* device, NetworkSettings& settings) {
    if ((device == nullptr) != (settings.plan.device == nullptr))
        settings.plan.weightPrecision = WeightPrecision::Float32;
    settings.plan.device = device;
}

}  // namespace

int coresAtStart() {
    static const int cores = usableCores();
    return cores;
}

bool NetworkSettings::updatePool() {
    const int wanted = std::clamp(threads > 0 ? threads : withinCpuQuota(defaultThreads()), 1, ThreadPool::kMaxThreads);
    if (pool && pool->threads() == wanted) return false;
    pool = std::make_shared<ThreadPool>(wanted);
    plan.threads = wanted;
    return true;
}

PlanOptions NetworkSettings::planOptions() const {
    PlanOptions options = engine::planOptions(plan, disabled);
    options.mayFallBack = mayFallBack;
    return options;
}

DisabledPasses NetworkSettings::skippedPasses() const {
    DisabledPasses skipped = disabled;
    if (plan.device != nullptr) skipped.insert({std::string(kQdqPass), std::string(kAttentionPass)});
    return skipped;
}

void Network::useCpu() {
    const Claim use = claim();
    if (settings_.plan.device != nullptr) changeSettings([](NetworkSettings& settings) { moveTo(nullptr, settings); });
}

void Network::useCuda(std::optional<int> number) {
    const Claim use = claim();
    const int chosen = number.value_or(settings_.cudaDevice);
    if (chosen < 0) failInput("the number of the GPU is {}, expected 0 or more", chosen);
    Device& device = openCudaDevice(chosen);
    if (&device == settings_.plan.device) return;
    changeSettings([&](NetworkSettings& settings) {
        settings.cudaDevice = chosen;
        moveTo(&device, settings);
    });
}

void Network::setCudaStream(void* stream) {
    const Claim use = claim();
    cudaStream_ = stream;
}

void Network::setWeightPrecision(WeightPrecision precision) {
    changeSettings([&](NetworkSettings& settings) { settings.plan.weightPrecision = precision; });
}

void Network::enableCpuFallback(bool enabled) {
    changeSettings([&](NetworkSettings& settings) { settings.mayFallBack = enabled; });
}

void Network::setNumThreads(int threads) {
    constexpr int kMost = ThreadPool::kMaxThreads;
    if (threads < 0 || threads > kMost) failInput("the number of threads is {}, expected 0 to {}", threads, kMost);
    changeSettings([&](NetworkSettings& settings) {
        settings.threads = threads;
        settings.pool = nullptr;
        settings.updatePool();
    });
}

void Network::setMemoryLimit(size_t bytes) {
    changeSettings([&](NetworkSettings& settings) { settings.plan.memoryLimit = bytes; });
}

void Network::setTimeLimit(std::chrono::duration<double> limit) {
    const Claim use = claim();
    const Lock held = lock();
    settings_.limits.setTimeLimit(limit);
    ++revision_;
}

void Network::setCancelToken(const CancelToken& token) {
    const Claim use = claim();
    const Lock held = lock();
    settings_.limits.token = token;
    ++revision_;
}

void Network::enableWinograd(bool enabled) {
    changeSettings([&](NetworkSettings& settings) { settings.plan.saveMemory = !enabled; });
}

void Network::enableFusion(bool enabled) {
    const Claim use = claim();
    for (const std::string& name : optimizationNames()) {
        if (name != kArenaPass && name != kReplayPass) enablePass(name, enabled);
    }
}

void Network::enablePass(const std::string& name, bool enabled) {
    const std::vector<std::string> names = optimizationNames();
    if (std::ranges::find(names, name) == names.end()) {
        std::string list;
        for (const std::string& known : names) list += (list.empty() ? "" : ", ") + known;
        failInput("there is no pass '{}'; the passes: {}", name, list);
    }
    changeSettings([&](NetworkSettings& settings) {
        settings.disabled.erase(name);
        if (!enabled) settings.disabled.insert(name);
    });
}

}  // namespace gyre::engine
