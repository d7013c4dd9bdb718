// The operators that build windows and filter banks.

#include "core/registry.hpp"
#include "layers/common/generate.hpp"
#include "layers/signal/operators.hpp"

#include <cmath>
#include <numbers>

namespace gyre::engine {
namespace {

DataType readOutputType(NodeReader& node) {
    const DataType type = dataTypeFromOnnx(node.integer("output_datatype", 1));
    if (type == DataType::Bool) failModel("the attribute output_datatype is bool, expected a type of number");
    return type;
}

/// The weights of a window w[k] = constant - first * cos(angle) + second * cos(2 * angle).
struct CosineTerms {
    double constant;
    double first;
    double second;
};

/// The angle makes one turn over the window, or over all but its last sample if it isn't periodic.
class CosineWindowLayer final : public Layer {
public:
    CosineWindowLayer(NodeReader& node, const CosineTerms& terms)
        : terms_(terms), type_(readOutputType(node)), periodic_(node.flag("periodic", true)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        return {.outputs = {{type_, {in.integer(0)}}}, .access = {Access::None}};
    }

    void forward(const ForwardArgs& args) override {
        const auto period = static_cast<double>(args.out[0].total() - (periodic_ ? 0 : 1));
        generate(args.out[0], [&](int64_t k) {
            const double angle = 2 * std::numbers::pi * static_cast<double>(k) / period;
            return terms_.constant - terms_.first * std::cos(angle) + terms_.second * std::cos(2 * angle);
        });
    }

private:
    CosineTerms terms_;
    DataType type_;
    bool periodic_;
};

/// [spectrum bins, bands] of triangles that are evenly spaced on the mel scale, with their corners on whole bins.
class MelWeightMatrixLayer final : public Layer {
public:
    explicit MelWeightMatrixLayer(NodeReader& node) : type_(readOutputType(node)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        for (const size_t input : {Length, SampleRate}) {
            if (in.integer(input) < 1) failInput("{} is {}, expected 1 or more", in.name(input), in.integer(input));
        }
        const double low = in.number(LowerEdge);
        const double high = in.number(UpperEdge);
        const double limit = in.number(SampleRate) / 2;
        if (!(0 <= low && low <= high && high <= limit)) {
            failInput("the edges are {} and {} Hz, expected them in order from 0 to half the sample rate, {}", low,
                      high, limit);
        }
        const TensorSpec matrix(type_, {in.integer(Length) / 2 + 1, in.integer(Bands)});
        return {.outputs = {matrix},
                .internals = {(matrix.shape[1] + 2) * sizeof(double)},
                .access = std::vector(in.size(), Access::None)};
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        lowMel_ = melOf(in.number(LowerEdge));
        melStep_ = (melOf(in.number(UpperEdge)) - lowMel_) / (in.number(Bands) + 2);
        binsPerHertz_ = (in.number(Length) + 1) / in.number(SampleRate);
    }

    void forward(const ForwardArgs& args) override {
        const int64_t bands = args.out[0].shape[1];
        auto* corners = static_cast<double*>(args.internals[0]);
        for (int64_t k = 0; k < bands + 2; ++k) {
            corners[k] = std::floor(hertzOf(lowMel_ + static_cast<double>(k) * melStep_) * binsPerHertz_);
        }
        generate(args.out[0], [&](int64_t index) {
            const int64_t row = index / bands;
            const auto bin = static_cast<double>(row);
            const double* triangle = corners + index % bands;
            if (bin == triangle[1]) return 1.0;
            if (bin <= triangle[0] || bin >= triangle[2]) return 0.0;
            const double foot = triangle[bin < triangle[1] ? 0 : 2];
            return (bin - foot) / (triangle[1] - foot);
        });
    }

private:
    enum Input { Bands, Length, SampleRate, LowerEdge, UpperEdge };

    static double melOf(double hertz) { return 2595 * std::log10(1 + hertz / 700); }
    static double hertzOf(double mel) { return 700 * (std::pow(10, mel / 2595) - 1); }

    DataType type_;
    double lowMel_ = 0;
    double melStep_ = 0;
    double binsPerHertz_ = 0;
};

}  // namespace

void registerFilterOperators(Registry& registry) {
    const auto info = [](std::string_view name, std::string_view inputs) {
        return OperatorInfo{
            .name = name, .inputs = inputs, .outputs = "output", .types = kIndices, .since = 17, .takesFloat16 = true};
    };
    registry.add<CosineWindowLayer>(info("HannWindow", "size"), CosineTerms{0.5, 0.5, 0});
    registry.add<CosineWindowLayer>(info("HammingWindow", "size"), CosineTerms{25.0 / 46, 21.0 / 46, 0});
    registry.add<CosineWindowLayer>(info("BlackmanWindow", "size"), CosineTerms{0.42, 0.5, 0.08});
    registry.add<MelWeightMatrixLayer>(
        info("MelWeightMatrix", "num_mel_bins dft_length sample_rate lower_edge_hertz upper_edge_hertz"));
}

}  // namespace gyre::engine
