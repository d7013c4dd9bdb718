// The operators that draw random numbers, and Dropout, which draws them only in training mode.

#include "core/axes.hpp"
#include "core/registry.hpp"
#include "layers/common/generate.hpp"
#include "layers/elementwise/operators.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstring>
#include <numbers>

namespace gyre::engine {
namespace {

/// SplitMix64. Its state is a counter, so a stretch of its numbers can be set aside by one addition.
class RandomStream {
public:
    static constexpr uint64_t kIncrement = 0x9E3779B97F4A7C15;

    explicit RandomStream(uint64_t state) : state_(state) {}

    uint64_t bits() {
        uint64_t mixed = state_ += kIncrement;
        mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9;
        mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB;
        return mixed ^ (mixed >> 31);
    }
    /// In [0, 1).
    double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
    /// Uses up two numbers.
    double normal() {
        const double radius = std::sqrt(-2 * std::log(1 - uniform()));
        return radius * std::cos(2 * std::numbers::pi * uniform());
    }

private:
    uint64_t state_;
};

/// One node's numbers. All its plans share them, so a change of shape doesn't start the sequence again.
class RandomSource {
public:
    template <typename Seed>
    explicit RandomSource(std::optional<Seed> seed) : state_(std::make_shared<std::atomic<uint64_t>>()) {
        const uint64_t unseeded = static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count()) ^
                                  std::rotl<uint64_t>(reinterpret_cast<uintptr_t>(state_.get()), 32);
        *state_ = RandomStream(seed ? std::bit_cast<uint64_t>(static_cast<double>(*seed)) : unseeded).bits();
    }

    RandomStream take(int64_t count) const {
        return RandomStream(state_->fetch_add(static_cast<uint64_t>(count) * RandomStream::kIncrement));
    }

private:
    std::shared_ptr<std::atomic<uint64_t>> state_;
};

double load(const TensorView& tensor, int64_t index) {
    double value = 0;
    convertElements(tensor.as<std::byte>() + index * sizeOf(tensor.type), tensor.type, &value, DataType::Float64, 1);
    return value;
}

std::optional<DataType> readType(NodeReader& node, TypeSet allowed) {
    const std::optional<int64_t> number = node.find<int64_t>("dtype");
    if (!number) return std::nullopt;
    const DataType type = dataTypeFromOnnx(*number);
    if (!contains(allowed, type)) failModel("the attribute dtype is {}, expected {}", type, typeNames(allowed));
    return type;
}

enum class Distribution { Uniform, Normal };

/// RandomUniform and RandomNormal, of the shape in their attribute or, for their Like forms, of their input.
class NoiseLayer final : public Layer {
public:
    NoiseLayer(NodeReader& node, Distribution distribution)
        : source_(node.find<float>("seed")), type_(readType(node, kFloats)), distribution_(distribution) {
        if (!node.hasInput(0)) shape_ = node.required<std::vector<int64_t>>("shape");
        offset_ = node.number(distribution == Distribution::Normal ? "mean" : "low", 0);
        spread_ = distribution == Distribution::Normal ? node.number("scale", 1) : node.number("high", 1) - offset_;
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        if (!in.has(0)) return {.outputs = {{type_.value_or(DataType::Float32), shape_}}};
        if (!type_) in.expectType(0, kFloats);
        return {.outputs = {{type_.value_or(in[0].type), in[0].shape}}, .access = {Access::None}};
    }

    void forward(const ForwardArgs& args) override {
        RandomStream random = source_.take(2 * args.out[0].total());
        generate(args.out[0], [&](int64_t) {
            return offset_ + spread_ * (distribution_ == Distribution::Normal ? random.normal() : random.uniform());
        });
    }

private:
    RandomSource source_;
    std::optional<DataType> type_;
    Distribution distribution_;
    Shape shape_;
    double offset_;
    double spread_;
};

/// Each element is 1 with the probability in the input, else 0.
class BernoulliLayer final : public Layer {
public:
    explicit BernoulliLayer(NodeReader& node) : source_(node.find<float>("seed")), type_(readType(node, kAllTypes)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        return {.outputs = {{type_.value_or(in[0].type), in[0].shape}}};
    }

    void forward(const ForwardArgs& args) override {
        RandomStream random = source_.take(args.out[0].total());
        generate(args.out[0], [&](int64_t k) { return random.uniform() < load(args.in[0], k) ? 1.0 : 0.0; });
    }

private:
    RandomSource source_;
    std::optional<DataType> type_;
};

/// Draws classes [batch, sample_size] from unnormalised log-probabilities [batch, classes].
class MultinomialLayer final : public Layer {
public:
    explicit MultinomialLayer(NodeReader& node)
        : source_(node.find<float>("seed")),
          type_(readType(node, kIndices).value_or(DataType::Int32)),
          samples_(node.integer("sample_size", 1)) {
        if (samples_ < 1) failModel("the attribute sample_size is {}, expected 1 or more", samples_);
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const auto [batch, classes] = in.dims<2>(0, "[batch, classes]");
        if (classes == 0) failInput("input is {}, expected at least one class", in[0].shape);
        return {.outputs = {{type_, {batch, samples_}}}, .internals = {classes * sizeof(double)}};
    }

    void forward(const ForwardArgs& args) override {
        const int64_t classes = args.in[0].shape[1];
        auto* sums = static_cast<double*>(args.internals[0]);
        RandomStream random = source_.take(args.out[0].total());
        generate(args.out[0], [&](int64_t k) {
            if (k % samples_ == 0) accumulateWeights(args.in[0], k / samples_, sums);
            const double drawn = random.uniform() * sums[classes - 1];
            return static_cast<double>(std::upper_bound(sums, sums + classes - 1, drawn) - sums);
        });
    }

private:
    static void accumulateWeights(const TensorView& input, int64_t row, double* sums) {
        const int64_t classes = input.shape[1];
        for (int64_t k = 0; k < classes; ++k) sums[k] = load(input, row * classes + k);
        const double largest = *std::max_element(sums, sums + classes);
        double sum = 0;
        for (int64_t k = 0; k < classes; ++k) sums[k] = sum += std::exp(sums[k] - largest);
        if (std::isnan(sum)) failInput("row {} of the input has no finite log-probabilities to draw from", row);
    }

    RandomSource source_;
    DataType type_;
    int64_t samples_;
};

/// The identity, unless training_mode is true: then it zeroes a share `ratio` of the elements and scales up the rest.
class DropoutLayer final : public Layer {
public:
    explicit DropoutLayer(NodeReader& node)
        : source_(node.opset() >= 12 ? node.find<int64_t>("seed") : std::nullopt), boolMask_(node.opset() >= 10) {
        if (node.opset() < 12) node.ignore("ratio");
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectType(Ratio, kFloats);
        in.expectType(TrainingMode, kBool);
        MemoryShapes shapes{.access = {Access::Dense, Access::None, Access::None}};
        shapes.access.resize(in.size());
        if (droppedShare(in) == 0 && !in.wantsOutput(Mask)) {
            shapes.outputs = {in[Data]};
            shapes.access[Data] = Access::Strided;
            shapes.viewOffsets = {0};
        } else {
            shapes.outputs = {{in[Data].type, in[Data].shape}};
            if (in.wantsOutput(Mask))
                shapes.outputs.emplace_back(boolMask_ ? DataType::Bool : in[Data].type, in[Data].shape);
        }
        shapes.outputs.resize(in.outputCount());
        return shapes;
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override { ratio_ = droppedShare(in); }

    void forward(const ForwardArgs& args) override {
        const TensorView& data = args.in[Data];
        RandomStream forOutput = source_.take(data.total());
        RandomStream forMask = forOutput;
        if (ratio_ == 0) {
            std::memcpy(args.out[Output].data, data.data, data.byteSize());
        } else {
            generate(args.out[Output],
                     [&](int64_t k) { return forOutput.uniform() >= ratio_ ? load(data, k) / (1 - ratio_) : 0.0; });
        }
        if (args.out.has(Mask))
            generate(args.out[Mask], [&](int64_t) { return forMask.uniform() >= ratio_ ? 1.0 : 0.0; });
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        if (droppedShare(in) != 0) return {.kind = Randomness()};
        return keptAxes(countedLabels(in[Data].rank()), out);
    }

private:
    enum Input { Data, Ratio, TrainingMode };
    enum Result { Output, Mask };

    static double droppedShare(const Inputs& in) {
        if (!in.has(TrainingMode) || in.number(TrainingMode) == 0) return 0;
        const double ratio = in.has(Ratio) ? in.number(Ratio) : 0.5;
        if (!(ratio >= 0 && ratio < 1)) failInput("ratio is {}, expected a value in [0, 1)", ratio);
        return ratio;
    }

    RandomSource source_;
    bool boolMask_;
    double ratio_ = 0;
};

}  // namespace

void registerRandomOperators(Registry& registry) {
    const auto random = [](OperatorInfo info) {
        info.takesFloat16 = info.isRandom = true;
        return info;
    };
    using enum Distribution;
    registry.add<NoiseLayer>(random({.name = "RandomUniform", .inputs = ""}), Uniform);
    registry.add<NoiseLayer>(random({.name = "RandomNormal", .inputs = ""}), Normal);
    registry.add<NoiseLayer>(random({.name = "RandomUniformLike", .inputs = "input", .types = kAllTypes}), Uniform);
    registry.add<NoiseLayer>(random({.name = "RandomNormalLike", .inputs = "input", .types = kAllTypes}), Normal);
    registry.add<BernoulliLayer>(random({.name = "Bernoulli", .inputs = "input", .since = 15}));
    registry.add<MultinomialLayer>(random({.name = "Multinomial", .inputs = "input", .since = 7}));
    registry.add<DropoutLayer>({.name = "Dropout",
                                .inputs = "data",
                                .outputs = "output mask?",
                                .until = 11,
                                .takesFloat16 = true,
                                .unroundedInputs = 1});
    registry.add<DropoutLayer>(random({.name = "Dropout",
                                       .inputs = "data ratio? training_mode?",
                                       .outputs = "output mask?",
                                       .since = 12,
                                       .unroundedInputs = 1}));
}

}  // namespace gyre::engine
