#include <gyre/dnn.hpp>

#include "gradients/finite_differences.hpp"

namespace gyre::test {
namespace {

using Mats = std::vector<cv::Mat>;

cv::Mat random(const Shape& shape) { return toMat(randomDoubles(shape)); }
cv::Mat perhaps(const Shape& shape) { return randomFlag() ? random(shape) : cv::Mat(); }

struct Example {
    cv::Ptr<Layer> layer;
    Mats inputs;
    /// For a recurrent layer: another of the same parameters and blobs, without keep_tape.
    cv::Ptr<Layer> twin{};
};

template <typename Class>
Example withTwin(LayerParams params, const Mats& inputs) {
    const cv::Ptr<Layer> layer = Class::create(params);
    params.set("keep_tape", false);
    return {layer, inputs, Class::create(params)};
}

struct Sizes {
    /// Sets keep_tape and the directions, and with `hasLayout` reverse and layout too.
    Sizes(LayerParams& params, bool keepsTape, bool hasLayout) : d(params.set("bidirectional", randomFlag()) ? 2 : 1) {
        params.set("keep_tape", keepsTape);
        if (hasLayout && d == 1) params.set("reverse", randomFlag());
        const bool isBatchFirst = hasLayout && params.set("layout", randomInt(0, 1)) == 1;
        sequence = isBatchFirst ? Shape{n, t, 0} : Shape{t, n, 0};
    }

    cv::Mat x() {
        sequence[2] = i;
        return random(sequence);
    }

    int64_t d;
    int64_t t = randomInt(1, 4);
    int64_t n = randomInt(1, 3);
    int64_t i = randomInt(1, 4);
    int64_t h = randomInt(1, 4);
    Shape sequence;
};

Example randomLstm(bool keepsTape) {
    LayerParams params;
    Sizes s(params, keepsTape, true);
    const int64_t rows = s.d * 4 * s.h;
    params.blobs = {random({rows, s.h}), random({rows, s.i}), random({1, rows}), perhaps({s.d * s.n, s.h}),
                    perhaps({s.d * s.n, s.h})};
    params.set("use_peephole", randomFlag());
    while (params.get<bool>("use_peephole") && params.blobs.size() < 8)
        params.blobs.push_back(random({s.d * s.h, s.h}));
    params.set("produce_cell_output", randomFlag());
    params.set("forget_bias", randomReal(0, 1));
    params.set("use_cell_clip", randomFlag());
    params.set("cell_clip", randomChoice({0.0, 0.5, 0.7}));
    const std::vector<std::string> activations = {"Sigmoid", "Softsign", "Softplus"};
    if (randomFlag()) params.set("activations", DictValue::arrayString(activations.begin(), 3));
    Mats inputs = {s.x()};
    if (randomFlag()) inputs.insert(inputs.end(), {random({s.d, s.n, s.h}), random({s.d, s.n, s.h})});
    return withTwin<LSTMLayer>(params, inputs);
}

Example randomGru(bool keepsTape) {
    LayerParams params;
    Sizes s(params, keepsTape, false);
    const int64_t rows = s.d * 3 * s.h;
    params.blobs = {random({rows, s.h}), random({rows, s.i}), random({1, 2 * rows}), perhaps({s.d * s.n, s.h})};
    return withTwin<GRULayer>(params, {s.x()});
}

Example randomRnn(bool keepsTape) {
    LayerParams params;
    Sizes s(params, keepsTape, false);
    params.erase("bidirectional");
    const int64_t outputs = randomInt(1, 4);
    params.blobs = {random({s.h, s.i}), random({s.h, 1}), random({s.h, s.h}), random({outputs, s.h}),
                    random({1, outputs})};
    const Example example = withTwin<RNNLayer>(params, {s.x(), perhaps({s.n, s.h})});
    const bool producesHidden = randomFlag();
    for (const cv::Ptr<Layer>& layer : {example.layer, example.twin}) {
        layer.staticCast<RNNLayer>()->setProduceHiddenOutput(producesHidden);
    }
    return example;
}

Example randomSru(bool keepsTape) {
    LayerParams params;
    Sizes s(params, keepsTape, true);
    const int64_t units = s.d * s.h;
    const int64_t parts = randomInt(3, 4);
    if (parts == 3) s.i = units;
    const bool inBlocks = randomFlag();
    params.set<std::string>("weight_layout", inBlocks ? "blocks" : "interleaved");
    params.set("produce_cell_output", randomFlag());
    params.blobs = {random(inBlocks ? Shape{parts * units, s.i} : Shape{s.i, parts * units}), random({1, 2 * units}),
                    perhaps({s.d * s.n, s.h}), perhaps({2, units})};
    return withTwin<SRULayer>(params, {s.x(), perhaps({s.d, s.n, s.h}), perhaps({s.n, s.i}), perhaps({s.d, s.n, s.h})});
}

Example randomConvolution(bool /*keepsTape*/) {
    LayerParams params;
    const int64_t groups = params.set("group", randomInt(1, 2));
    params.set("stride", randomInt(1, 2));
    params.set("dilation", randomInt(1, 2));
    params.set("pad", randomInt(0, 2));
    Shape w = {groups * randomInt(1, 3), randomInt(1, 3)};
    Shape x = {randomInt(1, 3), groups * w[1]};
    const bool hasBlobs = randomInt(0, 3) > 0;
    for (int64_t axes = hasBlobs ? randomInt(1, 3) : 2; axes > 0; --axes) {
        w.push_back(randomInt(1, 3));
        x.push_back(randomInt(5, 7));
    }
    Mats inputs = {random(x)};
    Mats& weights = hasBlobs ? params.blobs : inputs;
    weights.insert(weights.end(), {random(w), perhaps({1, w[0]})});
    return {ConvolutionLayer::create(params), inputs};
}

Mats forward(const Example& example) {
    Mats outputs;
    example.layer->forward(example.inputs, outputs, cv::noArray());
    return outputs;
}

TEST_CASE("The five layer classes' gradients match finite differences over random options", "[gradients]") {
    const auto draw = GENERATE(&randomLstm, &randomGru, &randomRnn, &randomSru, &randomConvolution);
    for (int round = 0; round < 40; ++round) {
        const Example example = draw(round % 2 == 1);
        Mats upstream;
        for (const cv::Mat& output : forward(example)) upstream.push_back(random(toTensor(output).shape()));
        if (upstream.size() == 2 && randomFlag()) upstream[randomInt(0, 1)] = cv::Mat();
        const auto loss = [&] {
            const Mats outputs = forward(example);
            double sum = 0;
            for (size_t k = 0; k < outputs.size(); ++k) sum += upstream[k].empty() ? 0 : outputs[k].dot(upstream[k]);
            return sum;
        };
        const LayerGradients gradients = example.layer->backward(example.inputs, upstream);
        const auto checkAll = [&](const Mats& variables, const Mats& slopes, size_t firstMask) {
            REQUIRE(slopes.size() == variables.size());
            for (size_t k = 0; k < variables.size(); ++k) {
                CAPTURE(example.layer->type, round, k);
                REQUIRE(slopes[k].empty() == (variables[k].empty() || k >= firstMask));
                if (!slopes[k].empty()) checkSlope(toTensor(variables[k]), toTensor(slopes[k]), loss);
            }
        };
        checkAll(example.inputs, gradients.inputs, example.layer->type == "SRU" ? 2 : SIZE_MAX);
        checkAll(example.layer->blobs, gradients.blobs, SIZE_MAX);
    }
}

void checkClose(const Mats& results, const Mats& expected, double tolerance) {
    REQUIRE(results.size() == expected.size());
    for (size_t k = 0; k < results.size(); ++k) {
        REQUIRE(results[k].empty() == expected[k].empty());
        if (!results[k].empty()) CHECK_THAT(toTensor(results[k]), IsCloseTo(toTensor(expected[k]), tolerance));
    }
}

/// The layer's backward comes first, so it finds whatever tape the last call left.
void checkGradientsOfTwins(const Example& example, double tolerance = 1e-10) {
    const Mats upstream = forward({example.twin, example.inputs});
    const LayerGradients gradients = example.layer->backward(example.inputs, upstream);
    const LayerGradients expected = example.twin->backward(example.inputs, upstream);
    checkClose(gradients.inputs, expected.inputs, tolerance);
    checkClose(gradients.blobs, expected.blobs, tolerance);
}

TEST_CASE("keep_tape changes no result, and a tape of other inputs or weights is never used", "[gradients]") {
    const auto draw = GENERATE(&randomLstm, &randomGru, &randomRnn, &randomSru);
    for (int round = 0; round < 12; ++round) {
        Example example = draw(true);
        CAPTURE(example.layer->type, round);
        checkGradientsOfTwins(example);
        Mats outputs = forward(example);
        checkClose(outputs, forward({example.twin, example.inputs}), 1e-10);
        for (cv::Mat& output : outputs) output = 9;
        checkGradientsOfTwins(example);
        checkGradientsOfTwins(example);

        // The twins' blobs are the same memory.
        for (Mats* mats : {&example.inputs, &example.layer->blobs}) {
            for (cv::Mat& mat : *mats) {
                if (mat.empty()) continue;
                forward(example);
                mat.ptr<double>()[mat.total() - 1] += 0.5;
                checkGradientsOfTwins(example);
            }
        }

        Example other = example;
        other.inputs[0] = random(toTensor(example.inputs[0]).shape());
        forward(other);
        checkGradientsOfTwins(example);
        other.inputs[0] = random({2, 2, 99});
        CHECK_REFUSED(forward(other), InputError, "X is");
        CHECK_REFUSED(other.layer->backward(other.inputs, outputs), InputError, "X is");
        checkGradientsOfTwins(example);
    }
}

TEST_CASE("The classes' gradients over several runs of steps match finite differences", "[gradients]") {
    const auto create = GENERATE(&withTwin<GRULayer>, &withTwin<SRULayer>);
    const Shape x = GENERATE(Shape{70, 61, 2}, Shape{3, 2051, 2});
    LayerParams params;
    params.set("keep_tape", true);
    params.blobs = create == &withTwin<GRULayer> ? Mats{random({6, 2}), random({6, 2}), random({1, 12})}
                                                 : Mats{random({2, 6}), random({1, 4}), cv::Mat(), random({2, 2})};
    const Example example = create(params, {random(x)});
    const cv::Mat upstream = random(x);
    checkClose(forward(example), forward({example.twin, example.inputs}), 1e-10);
    const LayerGradients gradients = example.layer->backward(example.inputs, upstream);
    const auto loss = [&] { return forward(example)[0].dot(upstream); };
    checkSlope(toTensor(example.inputs[0]), toTensor(gradients.inputs[0]), loss);
    for (size_t k = 0; k < 2; ++k) checkSlope(toTensor(params.blobs[k]), toTensor(gradients.blobs[k]), loss);
}

TEST_CASE("keep_tape changes no result in float32, or without steps or samples", "[gradients]") {
    const Shape x = GENERATE(Shape{14, 33, 70}, Shape{0, 3, 70}, Shape{3, 0, 70});
    const auto weights = [](const Shape& shape) { return toMat(randomTensor(shape, DataType::Float32, -0.1, 0.1)); };
    LayerParams params;
    params.blobs = {weights({520, 130}), weights({520, 70}), weights({1, 520})};
    params.set("keep_tape", true);
    params.set("produce_cell_output", true);
    const Example example = withTwin<LSTMLayer>(params, {toMat(randomTensor(x))});
    checkClose(forward(example), forward({example.twin, example.inputs}), 1e-5);
    checkGradientsOfTwins(example, 1e-5);
    CHECK(example.layer->getFLOPS({shape(example.inputs[0])}, {}) ==
          example.twin->getFLOPS({shape(example.inputs[0])}, {}));
}

TEST_CASE("An update reaches the layer, and leaves other users of the old weights as they were", "[gradients]") {
    LayerParams params;
    params.blobs = {toMat(randomTensor({12, 4})), toMat(randomTensor({12, 3})), toMat(randomTensor({1, 24}))};
    const Example gru{GRULayer::create(params), {toMat(randomTensor({5, 2, 3}))}};
    Net net;
    net.addLayerToPrev("gru", "GRU", params);
    net.setInput(gru.inputs[0]);
    const Tensor before = toTensor(net.forward());
    CHECK_THAT(toTensor(forward(gru)[0]), IsCloseTo(before, 1e-6));
    Net deployed = net.clone();
    deployed.setInput(gru.inputs[0]);

    const LayerGradients gradients = gru.layer->backward(gru.inputs, forward(gru));
    for (size_t k = 0; k < 3; ++k) gru.layer->blobs[k] -= 0.05 * gradients.blobs[k];
    const cv::Mat after = forward(gru)[0];
    CHECK(cv::norm(after) < 0.95 * cv::norm(toMat(before)));
    params.blobs = gru.layer->blobs;
    CHECK_THAT(toTensor(after), IsEqualTo(toTensor(forward({GRULayer::create(params), gru.inputs})[0])));
    CHECK_THAT(toTensor(deployed.forward()), IsEqualTo(before));
}

TEST_CASE("backward checks the gradients that it is given, and changes no input", "[gradients]") {
    const Example gru = randomGru(GENERATE(false, true));
    const cv::Mat y = forward(gru)[0];
    CHECK_REFUSED(gru.layer->backward(gru.inputs, random({9, 9})), InputError, "gradient of output 0 is float64[9, 9]");
    CHECK_REFUSED(gru.layer->backward(gru.inputs, Mats{}), InputError, "0 gradients", "1 outputs");
    CHECK_REFUSED(gru.layer->backward(gru.inputs, Mats({y, y})), InputError, "2 gradients");
    CHECK_REFUSED(Layer().backward(gru.inputs, y), UnsupportedError, "no backward pass");
    const std::vector<Tensor> copies = {toTensor(gru.inputs[0]).clone(), toTensor(y).clone()};
    gru.layer->backward(gru.inputs, y);
    CHECK_THAT(toTensor(gru.inputs[0]), IsEqualTo(copies[0]));
    CHECK_THAT(toTensor(y), IsEqualTo(copies[1]));
}

TEST_CASE("The cell's gradients over two steps match finite differences", "[gradients]") {
    for (int round = 0; round < 20; ++round) {
        const int64_t h = randomInt(1, 4);
        const Shape state = randomFlag() ? Shape{h} : Shape{2, h};
        const Shape input = state.size() == 1 ? Shape{3} : Shape{2, 3};
        const LSTMCell::Weights weights{randomDoubles({3, 4 * h}), randomDoubles({h, 4 * h}), randomDoubles({4 * h}),
                                        round % 2 == 0 ? randomDoubles({3 * h}) : Tensor()};
        Dict options;
        options.set(randomChoice({"clip", "cell_clip", "forget_bias"}), 0.8);
        options.set("input_forget", randomInt(0, 1));
        const Tensor x[] = {randomDoubles(input), randomDoubles(input)};
        const LSTMCell::State first{randomDoubles(state), randomDoubles(state)};
        const LSTMCell::State upstream{randomDoubles(state), randomDoubles(state)};
        const auto loss = [&] {
            LSTMCell cell(weights, options);
            const LSTMCell::State last = cell.step(x[1], cell.step(x[0], first));
            return dot(last.h, upstream.h) + dot(last.c, upstream.c);
        };

        LSTMCell cell(weights, options);
        LSTMCell::Gates gates[2];
        const LSTMCell::State middle = cell.step(x[0], first, &gates[0]);
        const LSTMCell::State last = cell.step(x[1], middle, &gates[1]);
        LSTMCell::Weights sums;
        const LSTMCell::Gradients late = cell.backward(x[1], middle, gates[1], last.c, upstream, sums);
        const LSTMCell::Gradients early = cell.backward(x[0], first, gates[0], middle.c, late.previous, sums);
        CAPTURE(round);
        checkSlope(x[1], late.x, loss);
        checkSlope(x[0], early.x, loss);
        checkSlope(first.h, early.previous.h, loss);
        checkSlope(first.c, early.previous.c, loss);
        checkSlope(weights.W, sums.W, loss);
        checkSlope(weights.R, sums.R, loss);
        checkSlope(weights.B, sums.B, loss);
        if (!weights.P.empty()) checkSlope(weights.P, sums.P, loss);

        sums.R = randomDoubles({1});
        CHECK_REFUSED(cell.backward(x[0], first, gates[0], middle.c, upstream, sums), InputError, "sum for R");
    }
}

}  // namespace
}  // namespace gyre::test
