#include "cuda4dnn/comparison.hpp"

#include "cuda4dnn/gpus.hpp"
#include "support/catch.hpp"
#include "support/layouts.hpp"
#include "support/tensors.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <sstream>

namespace gyre::test {

WithoutTuning::WithoutTuning(const char* setting) { setenv("GYRE_CUDA_TUNING", setting, 1); }

WithoutTuning::~WithoutTuning() { unsetenv("GYRE_CUDA_TUNING"); }

bool TakesOnly::match(const std::string& kernels) const {
    bool isTaken = false;
    std::istringstream steps(kernels);
    for (std::string step; std::getline(steps, step, ']');) {
        if (step == "[copy") continue;
        isTaken = step.starts_with("[" + path_) && step.find(" or ") == std::string::npos;
        if (!isTaken) return false;
    }
    return isTaken;
}

std::string Comparison::fed(const Tensor& value) {
    inputs_.push_back(value);
    return input("input_" + std::to_string(inputs_.size()), value.type());
}

std::string Comparison::scattered(const Tensor& value) {
    const auto rank = static_cast<int64_t>(value.shape().size());
    if (rank == 0 || value.total() == 0) return fed(value);
    Ints order = randomPermutation(value.shape().size());
    if (rank > 1 && randomFlag()) {
        std::iota(order.begin(), order.end(), 0);
        if (randomInt(0, 3) != 0) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    }
    Ints back(order.size());
    for (int64_t place = 0; place < rank; ++place) back[order[place]] = place;

    Tensor stored = runOperator("Transpose", {value}, {{"perm", order}});
    const Tensor axis = ints({randomChoice<int64_t>({0, rank - 1})});
    Tensor start = ints({0}), end = ints({INT64_MAX}), step = ints({1});
    if (const int64_t change = randomInt(0, 5); change == 0) {
        start = step = ints({-1});
        end = ints({INT64_MIN});
        stored = runOperator("Slice", {stored, start, end, axis, step});
    } else if (change == 1) {
        start = ints({1});
        stored = runOperator("Pad", {stored, ints({1, 0}), Tensor(), axis}, {}, 18);
    }
    const std::string sliced =
        node("Slice", {fed(stored), constant(start), constant(end), constant(axis), constant(step)});
    return node("Transpose", {sliced}, {{"perm", back}});
}

std::string Comparison::either(const Tensor& value) { return randomFlag() ? constant(value) : scattered(value); }

std::string Comparison::readOut(const std::string& value) {
    return node("Sub", {fed(Tensor(DataType::Float32, {2, 1, 1, 1, 1})), value});
}

Net Comparison::onGpu(int gpu, Target target) const {
    Net net = load();
    net.setCudaDevice(gpu);
    net.setPreferableTarget(target);
    net.enableCpuFallback(false);
    return net;
}

std::string Comparison::check(const std::string& result, double tolerance, Target target) {
    constexpr double kHalfTolerance = 2e-2;
    output(result);
    const Tensor expected = run(inputs_)[0];
    std::string kernels;
    for (const int gpu : gpusToTest()) {
        Net net = onGpu(gpu, target);
        size_t replays = 0;
        for (int call = 0; call < 2; ++call) {
            replays = replaysOn(gpu);
            CAPTURE(gpu, target, call);
            REQUIRE_THAT(test::run(net, inputs_)[0],
                         IsCloseTo(expected, target == DNN_TARGET_CUDA_FP16 ? kHalfTolerance : tolerance));
        }
        kernels.clear();
        bool usesGpu = false;
        for (const LayerProfile& step : net.profile()) {
            if (!step.kernel.empty()) kernels += "[" + step.kernel + "]";
            usesGpu = usesGpu || step.device != "cpu";
        }
        CAPTURE(gpu, kernels);
        if (usesGpu) CHECK(replaysOn(gpu) > replays);
    }
    return kernels;
}

void Comparison::runOnGpu(const std::string& result) {
    output(result);
    Net net = onGpu(0, DNN_TARGET_CUDA);
    test::run(net, inputs_);
}

}  // namespace gyre::test
