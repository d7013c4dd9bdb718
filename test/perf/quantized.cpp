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
#include <string>
#include <vector>

namespace {

using gyre::kernels::DotPath;

/// The median, with inputs of zeros in which each free size is 1.
double millisecondsOf(const std::string& path, int threads) {
    using Clock = std::chrono::steady_clock;
    gyre::Net net = gyre::readNetFromONNX(path);
    net.setNumThreads(threads);
    for (const auto& input : net.inputs()) {
        gyre::Shape shape = input.shape.value_or(gyre::Shape());
        for (int64_t& size : shape) size = std::max<int64_t>(size, 1);
        net.setInput(gyre::Tensor(input.type, shape), input.name);
    }
    net.forward();
    std::vector<double> times;
    for (const auto end = Clock::now() + std::chrono::milliseconds(150); Clock::now() < end || times.size() < 5;) {
        const auto start = Clock::now();
        net.forward();
        times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
}

void compare(const std::string& quantized, const std::string& real, int threads) {
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
        if (target == HWY_SCALAR || target == HWY_EMU128) continue;
        hwy::SetSupportedTargetsForTest(target);
        const double reference = millisecondsOf(real, threads);
        fmt::print("{:6} float32 {:.2f} ms", hwy::TargetName(target), reference);
        for (const DotPath path : {DotPath::Fused, DotPath::Pairs, DotPath::Wide}) {
            gyre::kernels::limitDotPath(path);
            if (gyre::kernels::chooseDotPath(true) != path) continue;
            const double time = millisecondsOf(quantized, threads);
            fmt::print("   {} {:.2f} ms ({:.2f}x)", nameOf(path), time, reference / time);
        }
        fmt::print("\n");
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
