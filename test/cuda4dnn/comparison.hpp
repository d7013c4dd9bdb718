#pragma once

// Small models that are run on the GPU, wholly, and judged by the CPU's layers.

#include <gyre/net.hpp>

#include "support/catch.hpp"
#include "support/model_builder.hpp"

namespace gyre::test {

/// While it lives, convolutions take the first method that works, rather than the quickest.
class WithoutTuning {
public:
    /// A value of GYRE_CUDA_TUNING.
    explicit WithoutTuning(const char* setting = "0");
    WithoutTuning(const WithoutTuning&) = delete;
    WithoutTuning& operator=(const WithoutTuning&) = delete;
    ~WithoutTuning();
};

/// For the result of Comparison::check: a step took a path that begins so, and none but a copy took another.
class TakesOnly final : public Matcher<std::string> {
public:
    explicit TakesOnly(std::string path) : path_(std::move(path)) {}
    bool match(const std::string& kernels) const override;
    std::string describe() const override { return "takes only " + path_; }

private:
    std::string path_;
};

class Comparison : public ModelBuilder {
public:
    using ModelBuilder::ModelBuilder;

    /// An input with this value.
    std::string fed(const Tensor& value);
    /// The same, as a view whose axes lie in a random order, now and then with gaps, reversed or off its alignment.
    std::string scattered(const Tensor& value);
    /// A constant or an input, at random.
    std::string either(const Tensor& value);

    /// Reads `value` in a step that can't work in place, so that `value` may be stored as float16. Its rank is at
    /// most 4.
    std::string readOut(const std::string& value);

    /// Makes `result` the model's output, and compares a direct run and one that must be a replay on each GPU. Returns
    /// the names of the kernels. A tolerance is for float32; DNN_TARGET_CUDA_FP16 has its own.
    std::string check(const std::string& result, double tolerance = 1e-5, Target target = DNN_TARGET_CUDA);
    /// Runs it on the first GPU, for a test of refusals.
    void runOnGpu(const std::string& result);

private:
    Net onGpu(int gpu, Target target) const;

    std::vector<Tensor> inputs_;
};

}  // namespace gyre::test
