// Times a quantised model beside its float32 form, on each SIMD target and each path of 8-bit products that this
// processor has.
//
//     perf_quantized INT8_MODEL FLOAT32_MODEL [THREADS]

#include "kernels/integer/dot_path.hpp"
#include "kernels/simd_targets.hpp"

#include <gyre/net.hpp>

#include <fmt/format.h>
#include <hwy/targets.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <map>
#include <string>
#include <vector>

namespace {

using gyre::kernels::DotPath;

/// With inputs of zeros, in which each free size is 1.
gyre::Net load(const std::string& path, int threads) {
    gyre::Net net = gyre::readNetFromONNX(path);
    net.setNumThreads(threads);
    for (const auto& input : net.inputs()) {
        gyre::Shape shape = input.shape.value_or(gyre::Shape());
        for (int64_t& size : shape) size = std::max<int64_t>(size, 1);
        net.setInput(gyre::Tensor(input.type, shape), input.name);
    }
    return net;
}

/// Of a second run, which finds the caches as a steady one does.
double millisecondsOf(gyre::Net& net) {
    net.forward();
    const auto start = std::chrono::steady_clock::now();
    net.forward();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double medianOf(std::vector<double> times) {
    std::ranges::sort(times);
    return times[times.size() / 2];
}

/// The forms take turns, because a shared machine's speed drifts.
void compareOnTarget(gyre::Net quantized, gyre::Net real) {
    constexpr int kRounds = 7;
    std::vector<double> realTimes;
    std::map<DotPath, std::vector<double>> times;
    for (int round = 0; round < kRounds; ++round) {
        for (const DotPath path : {DotPath::Wide, DotPath::Pairs, DotPath::Fused}) {
            gyre::kernels::limitDotPath(path);
            if (gyre::kernels::chooseDotPath(true) == path) times[path].push_back(millisecondsOf(quantized));
        }
        realTimes.push_back(millisecondsOf(real));
    }
    const double reference = medianOf(realTimes);
    fmt::print("float32 {:.2f} ms", reference);
    for (const auto& [path, own] : times) {
        fmt::print("   {} {:.2f} ms ({:.2f}x)", nameOf(path), medianOf(own), reference / medianOf(own));
    }
    fmt::print("\n");
}

void compare(const std::string& quantized, const std::string& real, int threads) {
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
        if (target == HWY_SCALAR || target == HWY_EMU128) continue;
        hwy::SetSupportedTargetsForTest(target);
        fmt::print("{:6} ", hwy::TargetName(target));
        compareOnTarget(load(quantized, threads), load(real, threads));
    }
}

}  // namespace

int main(int count, char** arguments) {
    if (count < 3) {
        fmt::print(stderr, "usage: perf_quantized INT8_MODEL FLOAT32_MODEL [THREADS]\n");
        return 2;
    }
    try {
        compare(arguments[1], arguments[2], count > 3 ? std::stoi(arguments[3]) : 1);
    } catch (const std::exception& error) {
        fmt::print(stderr, "{}\n", error.what());
        return 1;
    }
    return 0;
}
