#include <gyre/net.hpp>

#include "gradients/finite_differences.hpp"
#include "support/model_builder.hpp"
#include "support/simd.hpp"
#include "support/threads.hpp"

namespace gyre::test {
namespace {

/// A forward node of the ai.gyre domain, in float64.
struct Case {
    std::string op;
    std::vector<Tensor> inputs;
    Attributes attributes;
    /// The outputs that have an upstream gradient, and the input that each gradient belongs to.
    size_t outputCount;
    std::vector<size_t> differentiable;
};

bool isGiven(const Tensor& tensor) { return tensor.type() != DataType::Undefined; }
Tensor perhaps(const Shape& shape) { return randomFlag() ? randomDoubles(shape) : Tensor(); }

Tensor weightsFor(int64_t depth, const Shape& shape) {
    const double bound = 1 / std::sqrt(static_cast<double>(depth));
    return randomTensor(shape, DataType::Float64, -bound, bound);
}

/// The options that LSTM and SRU share.
struct Traversal {
    explicit Traversal(int64_t largest)
        : hidden(randomInt(1, largest)), batch(randomInt(1, 2 + largest / 4)), steps(randomInt(1, 4 + largest / 3)) {
        const std::string direction = randomChoice({"forward", "reverse", "sum", "concat", "stack"});
        directions = direction == "forward" || direction == "reverse" ? 1 : 2;
        attributes = {
            {"direction", direction}, {"data_format", format}, {"sequence_align", randomChoice({"left", "right"})}};
        std::vector<int64_t> values(batch);
        for (int64_t& length : values) length = randomInt(0, steps);
        if (randomFlag()) lengths = ints(values);
    }

    Tensor x(int64_t features) const {
        if (format == "NCT") return randomDoubles({batch, features, steps});
        return randomDoubles(format == "TNC" ? Shape{steps, batch, features} : Shape{batch, steps, features});
    }
    Tensor state() const { return perhaps({directions, batch, hidden}); }

    void addActivations(int64_t count) {
        Names names(count);
        for (std::string& name : names) {
            name = randomChoice({"Tanh", "Relu", "Sigmoid", "Affine", "LeakyRelu", "ThresholdedRelu", "ScaledTanh",
                                 "HardSigmoid", "Elu", "Softsign", "Softplus"});
        }
        attributes.emplace_back("activations", names);
        for (const char* name : {"activation_alpha", "activation_beta"}) {
            attributes.emplace_back(name, randomTensor({count}, DataType::Float32, 0.1, 0.9).toVector<float>());
        }
    }

    int64_t hidden;
    int64_t batch;
    int64_t steps;
    int64_t directions;
    std::string format = randomChoice({"TNC", "NTC", "NCT"});
    Attributes attributes;
    Tensor lengths;
};

/// Without kinks, float32 can't land on the other side of one than float64.
Case randomLstm(int64_t largest, bool hasKinks) {
    Traversal t(largest);
    const int64_t features = randomInt(1, largest);
    if (hasKinks && randomFlag()) t.addActivations(randomFlag() ? 3 : 3 * t.directions);
    if (hasKinks && randomFlag()) t.attributes.emplace_back(randomChoice({"clip", "cell_clip"}), 0.6);
    t.attributes.emplace_back("forget_bias", randomReal(0, 1));
    t.attributes.emplace_back("input_forget", randomInt(0, 1));
    const Tensor peepholes = randomFlag() ? perhaps({t.directions, 3 * t.hidden})
                                          : weightsFor(t.hidden, {t.directions, 3, t.hidden, t.hidden});
    return {"LSTM",
            {t.x(features), weightsFor(features, {t.directions, features, 4 * t.hidden}),
             weightsFor(t.hidden, {t.directions, t.hidden, 4 * t.hidden}), perhaps({t.directions, 4 * t.hidden}),
             t.lengths, t.state(), t.state(), peepholes},
            t.attributes,
            3,
            {0, 1, 2, 3, 5, 6, 7}};
}

Case randomSru(int64_t largest, bool hasKinks) {
    Traversal t(largest);
    const int64_t units = t.directions * t.hidden;
    const int64_t parts = randomInt(3, 4);
    const double scale = randomChoice({0.0, 1.0, 1.5});
    const int64_t features = parts == 3 && scale != 0 ? units : randomInt(1, largest);
    const bool inBlocks = randomFlag();
    if (hasKinks) t.addActivations(1);
    t.attributes.emplace_back("highway_scale", scale);
    t.attributes.emplace_back("weight_layout", inBlocks ? "blocks" : "interleaved");
    return {"SRU",
            {t.x(features),
             weightsFor(features, inBlocks ? Shape{parts * units, features} : Shape{features, parts * units}),
             randomDoubles({2 * units}), t.lengths, t.state(), perhaps({2 * units}), perhaps({t.batch, features}),
             t.state()},
            t.attributes,
            2,
            {0, 1, 2, 4, 5}};
}

Case randomConv(int64_t largest, bool /*hasKinks*/) {
    const int64_t groups = randomChoice<int64_t>({1, 1, 2, 3});
    const int64_t channels = randomInt(1, largest);
    const int64_t filters = groups * randomInt(1, largest);
    const int64_t rows = randomInt(1, 3);
    const int64_t columns = randomInt(1, 3);
    const std::string format = randomChoice({"NCHW", "NHWC"});
    const std::string order = randomChoice({"OIHW", "HWIO", "OHWI"});
    Attributes attributes = {{"data_format", format},
                             {"weight_format", order},
                             {"group", groups},
                             {"strides", Ints{randomInt(1, 3), randomInt(1, 2)}},
                             {"dilations", Ints{randomInt(1, 2), randomInt(1, 2)}}};
    if (randomFlag()) {
        attributes.emplace_back("auto_pad", randomChoice({"VALID", "SAME_UPPER", "SAME_LOWER"}));
    } else {
        attributes.emplace_back("pads", Ints{randomInt(0, 3), randomInt(0, 1), randomInt(0, 1), randomInt(0, 3)});
    }
    Shape x = {randomInt(1, 4), groups * channels, 5 + randomInt(0, largest / 3), 5 + randomInt(0, largest / 3)};
    if (format == "NHWC") x = {x[0], x[2], x[3], x[1]};
    const Shape w = order == "OIHW"   ? Shape{filters, channels, rows, columns}
                    : order == "HWIO" ? Shape{rows, columns, channels, filters}
                                      : Shape{filters, rows, columns, channels};
    return {"Conv2D", {randomDoubles(x), weightsFor(channels, w), perhaps({filters})}, attributes, 1, {0, 1, 2}};
}

std::vector<Tensor> forward(const Case& node) {
    return runNode({"ai.gyre::" + node.op, node.inputs, node.attributes, 17, node.outputCount});
}

/// One for each output, and absent for some.
std::vector<Tensor> randomUpstream(const Case& node) {
    std::vector<Tensor> upstream;
    const int64_t certain = randomInt(0, static_cast<int64_t>(node.outputCount) - 1);
    for (const Tensor& output : forward(node)) {
        upstream.push_back(std::ssize(upstream) == certain ? randomDoubles(output.shape()) : perhaps(output.shape()));
    }
    return upstream;
}

/// By the position of their inputs.
std::map<size_t, Tensor> backward(const Case& node, const std::vector<Tensor>& upstream,
                                  DataType type = DataType::Float64, int threads = 1) {
    ModelBuilder model;
    Names inputs;
    std::vector<Tensor> values;
    for (const auto* tensors : {&node.inputs, &upstream}) {
        for (const Tensor& tensor : *tensors) {
            inputs.emplace_back();
            if (!isGiven(tensor)) continue;
            values.push_back(tensor.type() == DataType::Float64 ? tensor.convertedTo(type) : tensor);
            inputs.back() = model.input("input" + std::to_string(inputs.size()), values.back().type());
        }
    }
    Names outputs;
    for (const size_t k : node.differentiable) outputs.push_back(inputs[k].empty() ? "" : "d" + inputs[k]);
    model.namedNode("", "ai.gyre::" + node.op + "Grad", inputs, outputs, node.attributes);
    for (const std::string& name : outputs) {
        if (!name.empty()) model.output(name);
    }
    Net net = model.load();
    net.setNumThreads(testThreads(threads));
    // The second run finds the first one's leftovers in its scratch memory.
    run(net, values);
    const std::vector<Tensor> results = run(net, {});
    std::map<size_t, Tensor> gradients;
    for (const size_t k : node.differentiable) {
        if (isGiven(node.inputs[k])) gradients.emplace(k, results[gradients.size()]);
    }
    return gradients;
}

TEST_CASE("The gradient operators match finite differences over random options", "[gradients]") {
    const auto draw = GENERATE(&randomLstm, &randomSru, &randomConv);
    for (int round = 0; round < 100; ++round) {
        const Case node = draw(5, true);
        const std::vector<Tensor> upstream = randomUpstream(node);
        const auto loss = [&] {
            const std::vector<Tensor> outputs = forward(node);
            double sum = 0;
            for (size_t k = 0; k < outputs.size(); ++k) sum += isGiven(upstream[k]) ? dot(outputs[k], upstream[k]) : 0;
            return sum;
        };
        for (const auto& gradient : backward(node, upstream)) {
            CAPTURE(node.op, round, gradient.first);
            checkSlope(node.inputs[gradient.first], gradient.second, loss);
        }
    }
}

TEST_CASE("float32 gradients match float64 at sizes that straddle the tiles", "[gradients]") {
    const auto draw = GENERATE(&randomLstm, &randomSru, &randomConv);
    forEachSimdTarget([&] {
        for (int round = 0; round < 9; ++round) {
            const Case node = draw(70, false);
            const std::vector<Tensor> upstream = randomUpstream(node);
            const std::map<size_t, Tensor> expected = backward(node, upstream);
            for (const auto& gradient : backward(node, upstream, DataType::Float32, 1 + round % 3)) {
                CAPTURE(node.op, round, gradient.first);
                CHECK_THAT(gradient.second, IsCloseTo(expected.at(gradient.first), 1e-4));
            }
        }
    });
}

TEST_CASE("float32 gradients match float64 for each forward kernel that dX may use", "[gradients]") {
    // Channels, filters, groups and the image's side: Winograd, lean Winograd, depthwise and a single channel.
    const Ints sizes = GENERATE(Ints{33, 47, 1, 19}, Ints{130, 140, 1, 4}, Ints{21, 21, 21, 9}, Ints{1, 6, 1, 21});
    const Case conv{"Conv2D",
                    {randomDoubles({2, sizes[0], sizes[3], sizes[3] + 1}),
                     weightsFor(sizes[0], {sizes[1], sizes[0] / sizes[2], 3, 3}), randomDoubles({sizes[1]})},
                    {{"group", sizes[2]}, {"pads", Ints{1, 2, 1, 0}}},
                    1,
                    {0, 1, 2}};
    const std::vector<Tensor> upstream = randomUpstream(conv);
    const std::map<size_t, Tensor> expected = backward(conv, upstream);
    forEachSimdTarget([&] {
        for (const auto& gradient : backward(conv, upstream, DataType::Float32, 2)) {
            CAPTURE(sizes, gradient.first);
            CHECK_THAT(gradient.second, IsCloseTo(expected.at(gradient.first), 1e-4));
        }
    });
}

TEST_CASE("Recurrent gradients over thousands of rows match finite differences", "[gradients]") {
    Ints lengths(60);
    for (int64_t& length : lengths) length = randomInt(70, 90);
    const Case lstm{"LSTM",
                    {randomDoubles({90, 60, 2}),
                     randomDoubles({1, 2, 12}),
                     randomDoubles({1, 3, 12}),
                     randomDoubles({1, 12}),
                     ints(lengths),
                     {},
                     {},
                     weightsFor(9, {1, 3, 3, 3})},
                    {},
                    3,
                    {0, 1, 2, 3, 5, 6, 7}};
    const Tensor dY = randomDoubles({90, 60, 3});
    for (const auto& gradient : backward(lstm, {dY})) {
        checkSlope(lstm.inputs[gradient.first], gradient.second, [&] { return dot(forward(lstm)[0], dY); });
    }
}

TEST_CASE("Conv2DInputGrad is Conv2DGrad's first output, and checks the shape that it is given", "[gradients]") {
    const Case conv = randomConv(6, false);
    const std::vector<Tensor> upstream = randomUpstream(conv);
    Ints sizes(conv.inputs[0].shape().begin(), conv.inputs[0].shape().end());
    const auto inputGradient = [&] {
        return runOperator("ai.gyre::Conv2DInputGrad", {ints(sizes), conv.inputs[1], upstream[0]}, conv.attributes);
    };
    CHECK_THAT(inputGradient(), IsEqualTo(backward(conv, upstream).at(0)));
    sizes[2] += 6;
    CHECK_REFUSED(inputGradient(), InputError, "dY is", "expected the shape of the convolution's output");
}

TEST_CASE("SRUGrad trusts the cells that it is given", "[gradients]") {
    Case sru{"SRU",
             {randomDoubles({4, 2, 3}), randomDoubles({3, 9}), randomDoubles({6}), {}, {}, {}, {}, {}},
             {},
             3,
             {0, 1}};
    const Tensor cells = forward(sru)[2];
    const Tensor dY = randomDoubles({4, 2, 3});
    const Tensor recomputed = backward(sru, {dY}).at(1);
    CHECK_THAT(backward(sru, {dY, {}, cells}).at(1), IsCloseTo(recomputed, 1e-12));
    CHECK_THAT(backward(sru, {dY, {}, randomDoubles(cells.shape())}).at(1), !IsCloseTo(recomputed, 1e-3));
    sru.attributes = {{"direction", "sum"}};
    CHECK_REFUSED(backward(sru, {dY, {}, cells}), ModelError, "C can't be given", "sum");
}

TEST_CASE("A gradient operator refuses what it can't differentiate", "[gradients]") {
    NodeCase node{.op = "ai.gyre::LSTMGrad",
                  .inputs = {randomTensor({3, 2, 5}), randomTensor({1, 5, 8}), randomTensor({1, 2, 8})}};
    CHECK_REFUSED(runNode(node), ModelError, "no upstream gradient");
    node.inputs.resize(9);
    node.inputs[8] = randomTensor({3, 2, 4});
    CHECK_REFUSED(runNode(node), InputError, "dY is [3, 2, 4]", "[3, 2, 2]");
    node.inputs[8] = randomTensor({3, 2, 2});
    node.inputs[4] = ints({3, 4});
    CHECK_REFUSED(runNode(node), InputError, "sequence_lens[1] is 4");
    node.outputs = 4;
    CHECK_REFUSED(runNode(node), ModelError, "gradient of B", "absent");
}

}  // namespace
}  // namespace gyre::test
