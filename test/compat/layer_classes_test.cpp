// The public layer classes, against OpenCV's where those work and otherwise against the float64 reference.

#include "compat/peer.hpp"
#include "reference/recurrent.hpp"

#include <cmath>

namespace gyre::test {
namespace {

using V = DictValue;

constexpr int kSteps = 5;
constexpr int kBatch = 3;
constexpr int kInput = 7;
constexpr int kHidden = 18;

Mats lstmBlobs(int directions, bool withPeepholes = false, DataType type = DataType::Float32) {
    const int rows = directions * 4 * kHidden;
    Mats blobs{randomMat({rows, kHidden}, type), randomMat({rows, kInput}, type), randomMat({1, rows}, type),
               randomMat({directions * kBatch, kHidden}, type), randomMat({directions * kBatch, kHidden}, type)};
    for (int k = 0; withPeepholes && k < 3; ++k) blobs.push_back(randomMat({directions * kHidden, kHidden}, type));
    return blobs;
}

/// A float64 tensor whose element at each position in row-major order is `valueAt`.
template <typename Function>
Tensor tabulate(const Shape& shape, const Function& valueAt) {
    Tensor tensor(DataType::Float64, shape);
    for (int k = 0; k < shape.total(); ++k) tensor.data<double>()[k] = valueAt(k);
    return tensor;
}

double element(const cv::Mat& mat, int index) {
    return mat.depth() == CV_64F ? mat.ptr<double>()[index] : mat.ptr<float>()[index];
}

/// OpenCV's blobs as a node for the reference.
reference::RecurrentNode lstmNode(const Mats& blobs, const cv::Mat& x, int directions) {
    const auto byDepth = [&](const cv::Mat& blob, int depth) {
        return tabulate({directions, depth, 4 * kHidden}, [&](int k) {
            const int gate = std::array{0, 1, 3, 2}[k / kHidden % 4];
            const int row = (k / (4 * kHidden * depth) * 4 + gate) * kHidden + k % kHidden;
            return element(blob, row * depth + k / (4 * kHidden) % depth);
        });
    };
    reference::RecurrentNode node{.op = "ai.gyre::LSTM",
                                  .direction = directions == 2 ? "concat" : "forward",
                                  .x = toTensor(x),
                                  .w = byDepth(blobs[1], kInput),
                                  .r = byDepth(blobs[0], kHidden),
                                  .bias = byDepth(blobs[2], 1).reshaped({directions, 4 * kHidden})};
    if (blobs.size() < 5) return node;
    node.initialH = toTensor(blobs[3]).reshaped({directions, kBatch, kHidden});
    node.initialC = toTensor(blobs[4]).reshaped({directions, kBatch, kHidden});
    if (blobs.size() < 8) return node;
    constexpr int kSquare = kHidden * kHidden;
    node.peepholes = tabulate({directions, 3, kHidden, kHidden}, [&](int k) {
        return element(blobs[5 + k / kSquare % 3], k / (3 * kSquare) * kSquare + k % kSquare);
    });
    return node;
}

Mats referenceOutputs(const reference::RecurrentNode& node, const std::vector<size_t>& positions) {
    const std::vector<Tensor> all = reference::recurrent(node);
    Mats outputs;
    for (const size_t position : positions) outputs.push_back(toMat(all[position]));
    return outputs;
}

TEST_CASE("LSTMLayer matches OpenCV's, alone and in a Net", "[lstm]") {
    const std::vector<LayerParams> cases{
        paramsOf({}, lstmBlobs(1)),
        paramsOf({{"reverse", V(true)}, {"produce_cell_output", V(true)}}, lstmBlobs(1)),
        paramsOf({{"bidirectional", V(true)}, {"forget_bias", V(1.0)}, {"cell_clip", V(0.01)}}, lstmBlobs(2)),
        paramsOf({{"use_cell_clip", V(true)}, {"cell_clip", V(0.2)}}, lstmBlobs(1)),
        paramsOf({{"use_peephole", V(true)}}, lstmBlobs(1, true)),
        paramsOf({{"activations", strings({"Tanh", "Sigmoid", "Sigmoid"})}}, lstmBlobs(1)),
        paramsOf({{"use_timestamp_dim", V(false)}}, lstmBlobs(1))};
    const size_t index = GENERATE(range(size_t{0}, size_t{7}));
    CAPTURE(index);
    const LayerParams& params = cases[index];
    const cv::Mat x =
        randomMat(params.has("use_timestamp_dim") ? Shape{kBatch, kInput} : Shape{kSteps, kBatch, 1, kInput});

    const Mats expected = runAlone(*cv::dnn::LSTMLayer::create(translate<cv::dnn::LayerParams>(params)), {x});
    checkSame(runAlone(*LSTMLayer::create(params), {withGaps(x)}), expected);
    checkSame(runInGyre("LSTM", params, {withGaps(x)}), expected);
}

TEST_CASE("LSTMLayer computes what OpenCV's can't, in the precision of its blobs", "[lstm]") {
    const DataType type = GENERATE(DataType::Float32, DataType::Float64);
    const double tolerance = type == DataType::Float64 ? 1e-12 : 1e-5;
    const Mats blobs = lstmBlobs(2, true, type);
    const cv::Mat x = randomMat({kBatch, kSteps, kInput}, type);
    LayerParams params =
        paramsOf({{"bidirectional", V(true)},
                  {"use_peephole", V(true)},
                  {"layout", V(1)},
                  {"produce_cell_output", V(true)},
                  {"activations", strings({"Sigmoid", "Softsign", "Tanh", "Sigmoid", "Tanh", "Relu"})}});
    for (const cv::Mat& blob : blobs) params.blobs.push_back(withGaps(blob));
    reference::RecurrentNode node = lstmNode(blobs, x, 2);
    node.format = "NTC";
    node.activations = {{"Sigmoid"}, {"Softsign"}, {"Tanh"}, {"Sigmoid"}, {"Tanh"}, {"Relu"}};
    checkSame(runAlone(*LSTMLayer::create(params), {x}), referenceOutputs(node, {0, 3}), tolerance);

    SECTION("states that are inputs override the blobs") {
        node.initialH = randomTensor({2, kBatch, kHidden}, type);
        node.initialC = randomTensor({2, kBatch, kHidden}, type);
        checkSame(runInGyre("LSTM", params, {x, toMat(node.initialH), toMat(node.initialC)}),
                  referenceOutputs(node, {0, 3}), tolerance);
    }
    SECTION("with is_onnx three blobs are skipped, and the second output is the final cell") {
        params.set("is_onnx", true);
        params.blobs.insert(params.blobs.begin(), 3, randomMat({2, 2}));
        checkSame(runInGyre("LSTM", params, {x}), referenceOutputs(node, {0, 2}), tolerance);
    }
    SECTION("a cell clip of 0 clamps to 0") {
        params.set("use_cell_clip", true);
        CHECK(cv::norm(runInGyre("LSTM", params, {x})[1]) == 0);
    }
}

TEST_CASE("LSTMLayer's setters work until it is finalized", "[lstm]") {
    Mats blobs = lstmBlobs(1);
    blobs.resize(3);
    const cv::Mat x = randomMat({kSteps, kBatch, kInput});
    Mats expected = referenceOutputs(lstmNode(blobs, x, 1), {0, 3});
    for (cv::Mat& output : expected) output = output.reshape(1, std::vector{kSteps, kBatch, 2, kHidden / 2});

    const cv::Ptr<LSTMLayer> lstm = LSTMLayer::create({});
    lstm->setWeights(blobs[0], blobs[1], blobs[2]);
    blobs[0] = 0;
    lstm->setOutShape(shape(2, kHidden / 2));
    lstm->setProduceCellOutput(true);
    checkSame(runAlone(*lstm, {x}), expected);

    CHECK_REFUSED(lstm->setProduceCellOutput(false), InputError, "once the layer is finalized");
    CHECK_REFUSED(lstm->setUseTimstampsDim(false), InputError, "once the layer is finalized");
    CHECK_REFUSED(lstm->setOutShape(shape(5)), InputError, "[5]", "18 hidden units");
    lstm->setOutShape();
    CHECK(toTensor(runAlone(*lstm, {x})[0]).shape() == Shape{kSteps, kBatch, kHidden});
    CHECK(lstm->inputNameToIndex("X") == 0);
    CHECK(lstm->outputNameToIndex("C") == 1);
    CHECK(lstm->outputNameToIndex("y") == -1);

    const cv::Ptr<LSTMLayer> pair = LSTMLayer::create(paramsOf({{"bidirectional", V(true)}}, lstmBlobs(2)));
    pair->setOutShape(shape(3, 6));
    CHECK(toTensor(runAlone(*pair, {x})[0]).shape() == Shape{kSteps, kBatch, 3, 12});
}

TEST_CASE("A layer sees a replaced blob at once, and a rewritten one after finalize", "[lstm]") {
    Mats blobs = lstmBlobs(1);
    const Mats inputs{randomMat({kSteps, kBatch, kInput})};
    const cv::Ptr<LSTMLayer> lstm = LSTMLayer::create(paramsOf({}, blobs));
    Mats outputs, internals;
    lstm->forward(inputs, outputs, internals);

    lstm->blobs[1] = blobs[1] = randomMat({4 * kHidden, kInput});
    lstm->forward(inputs, outputs, internals);
    checkSame(outputs, referenceOutputs(lstmNode(blobs, inputs[0], 1), {0}));

    blobs[0] *= -1;
    lstm->run(inputs, outputs, internals);
    checkSame(outputs, referenceOutputs(lstmNode(blobs, inputs[0], 1), {0}));
}

TEST_CASE("A wrong blob, parameter or input is named with both shapes", "[lstm]") {
    const auto withBlob = [](size_t index, const cv::Mat& blob) {
        LayerParams params = paramsOf({}, lstmBlobs(1));
        params.blobs[index] = blob;
        return params;
    };
    CHECK_REFUSED(LSTMLayer::create(withBlob(1, randomMat({70, 7}))), ModelError, "LSTM: Wx is [70, 7]", "[72, 7]");
    CHECK_REFUSED(LSTMLayer::create(withBlob(2, randomMat({1, 5}))), ModelError, "bias is [1, 5]", "72 values");
    CHECK_REFUSED(LSTMLayer::create(withBlob(3, randomMat({3, 4}))), ModelError, "h0 is [3, 4]");
    CHECK_REFUSED(LSTMLayer::create(withBlob(2, randomMat({1, 72}, DataType::Float64))), ModelError, "share a type");
    CHECK_REFUSED(LSTMLayer::create(paramsOf({}, lstmBlobs(1, true))), ModelError, "8 blobs");
    CHECK_REFUSED(LSTMLayer::create(paramsOf({{"bidirectional", V(1)}, {"reverse", V(1)}})), ModelError, "both set");
    CHECK_REFUSED(LSTMLayer::create(paramsOf({{"activations", strings({"Tanh"})}})), ModelError, "1 names");
    CHECK_REFUSED(LSTMLayer::create(paramsOf({{"forget_bias", V("much")}})), ModelError, "forget_bias: 'much'");
    CHECK_REFUSED(LSTMLayer::create(paramsOf({{"bidirectionl", V(1)}})), UnsupportedError, "'bidirectionl'");

    const LayerParams good = paramsOf({}, lstmBlobs(1));
    const cv::Mat x = randomMat({kSteps, kBatch, kInput});
    CHECK_REFUSED(runInGyre("LSTM", good, {randomMat({5, 3, 8})}), InputError, "LSTM 'layer': X is [5, 3, 8]",
                  "7 input");
    CHECK_REFUSED(runInGyre("LSTM", good, {randomMat({5, 2, 7})}), InputError, "[1, 3, 18]", "[1, 2, 18]");
    CHECK_REFUSED(runInGyre("LSTM", good, {x, x}), InputError, "2 inputs");
    CHECK_REFUSED(runInGyre("LSTM", {}, {x}), ModelError, "0 blobs");
}

TEST_CASE("GRULayer matches OpenCV's, and starts from zeros without h0", "[gru]") {
    const int directions = GENERATE(1, 2);
    const int rows = directions * 3 * kHidden;
    LayerParams params = paramsOf({{"bidirectional", V(directions == 2)}},
                                  {randomMat({rows, kHidden}), randomMat({rows, kInput}), randomMat({1, 2 * rows}),
                                   randomMat({directions * kBatch, kHidden})});
    if (CV_VERSION_MAJOR >= 5) {
        params.erase("bidirectional");
        params.set("direction", directions == 2 ? "bidirectional" : "forward");
    }
    const cv::Mat x = randomMat({kSteps, kBatch, kInput});
    const Mats expected = runInOpenCV("GRU", params, {x});
    checkSame(runAlone(*GRULayer::create(params), {x}), expected);
    checkSame(runInGyre("GRU", params, {x}), expected);

    params.blobs[3] = 0;
    const Mats fromZeros = runInOpenCV("GRU", params, {x});
    params.blobs.pop_back();
    for (cv::Mat& blob : params.blobs) blob.convertTo(blob, CV_64F);
    const Tensor wide = toTensor(runInGyre("GRU", params, {toMat(toTensor(x).convertedTo(DataType::Float64))})[0]);
    CHECK_THAT(toTensor(fromZeros[0]), IsCloseTo(wide, 1e-5));
    CHECK(wide.type() == DataType::Float64);
}

TEST_CASE("RNNLayer matches OpenCV's, and continues from a second input", "[rnn]") {
    const Mats w{randomMat({kHidden, kInput}), randomMat({kHidden, 1}), randomMat({kHidden, kHidden}),
                 randomMat({4, kHidden}), randomMat({4, 1})};
    const auto prepared = [&](auto rnn) {
        rnn->setWeights(w[0], w[1], w[2], w[3], w[4]);
        rnn->setProduceHiddenOutput(true);
        return rnn;
    };
    const cv::Mat x = randomMat({kSteps, kBatch, kInput});
    const Mats expected = runAlone(*prepared(cv::dnn::RNNLayer::create({})), {x});
    checkSame(runAlone(*prepared(RNNLayer::create({})), {x}), expected);

    const auto fromStep = [](const cv::Mat& sequence, int first, int last) {
        return sequence(std::vector{cv::Range(first, last), cv::Range::all(), cv::Range::all()});
    };
    checkSame(runInGyre("RNN", paramsOf({}, w),
                        {fromStep(x, 2, kSteps), fromStep(expected[1], 1, 2).reshape(1, std::vector{kBatch, kHidden})}),
              {fromStep(expected[0], 2, kSteps)});
}

TEST_CASE("SRULayer matches the reference", "[sru]") {
    const DataType type = GENERATE(DataType::Float32, DataType::Float64);
    const bool inBlocks = GENERATE(false, true);
    const int columns = 2 * kHidden * 4;
    reference::RecurrentNode node{.op = "ai.gyre::SRU",
                                  .direction = "concat",
                                  .weightsInBlocks = inBlocks,
                                  .x = randomTensor({kSteps, kBatch, kInput}, type),
                                  .w = randomTensor(inBlocks ? Shape{columns, kInput} : Shape{kInput, columns}, type),
                                  .bias = randomTensor({4 * kHidden}, type),
                                  .peepholes = randomTensor({4 * kHidden}, type)};
    const double tolerance = type == DataType::Float64 ? 1e-12 : 1e-5;
    LayerParams params =
        paramsOf({{"bidirectional", V(true)}, {"weight_layout", V(inBlocks ? "blocks" : "interleaved")}});
    const cv::Ptr<SRULayer> sru = SRULayer::create(params);
    sru->setWeights(toMat(node.w), toMat(node.bias), toMat(node.peepholes));
    sru->setProduceCellOutput(true);
    checkSame(runAlone(*sru, {toMat(node.x)}), referenceOutputs(node, {0, 2}), tolerance);

    node.inputMask = randomTensor({kBatch, kInput}, type);
    checkSame(runAlone(*sru, {toMat(node.x), cv::Mat(), toMat(node.inputMask)}), referenceOutputs(node, {0, 2}),
              tolerance);

    node.initialC = randomTensor({2, kBatch, kHidden}, type);
    node.cellMask = randomTensor({2, kBatch, kHidden}, type);
    params.blobs = sru->blobs;
    checkSame(
        runInGyre("SRU", params, {toMat(node.x), toMat(node.initialC), toMat(node.inputMask), toMat(node.cellMask)}),
        referenceOutputs(node, {0}), tolerance);
}

TEST_CASE("ConvolutionLayer matches OpenCV's", "[convolution]") {
    const std::vector<std::pair<LayerParams, Shape>> cases{
        {paramsOf({{"kernel_size", V(3)}, {"pad", V(1)}, {"stride", V(2)}}), {6, 4, 3, 3}},
        {paramsOf({{"kernel_h", V(1)}, {"kernel_w", V(3)}, {"pad_h", V(0)}, {"pad_w", V(2)}, {"dilation", V(2)}}),
         {6, 4, 1, 3}},
        {paramsOf({{"kernel_size", V(3)}, {"pad_mode", V("SAME")}, {"stride", integers({2, 1})}}), {6, 4, 3, 3}},
        {paramsOf({{"kernel_size", V(2)}, {"pad_mode", V("VALID")}, {"group", V(2)}}), {6, 2, 2, 2}},
        {paramsOf({{"kernel_size", integers({3, 3})}, {"pad", integers({2, 1, 2, 1})}}), {6, 4, 3, 3}},
        {paramsOf({{"kernel_size", integers({2, 3, 3})}, {"stride", integers({1, 2, 2})}}), {6, 4, 2, 3, 3}}};
    const size_t index = GENERATE(range(size_t{0}, size_t{6}));
    CAPTURE(index);
    LayerParams params = cases[index].first;
    params.set("num_output", 6);
    params.blobs = {randomMat(cases[index].second), randomMat({1, 6})};
    const cv::Mat x = randomMat(cases[index].second.size() == 4 ? Shape{2, 4, 9, 8} : Shape{2, 4, 3, 9, 8});

    const Mats expected = runInOpenCV("Convolution", params, {x});
    checkSame(runAlone(*ConvolutionLayer::create(params), {withGaps(x)}), expected);
    checkSame(runInGyre("Convolution", params, {x}), expected);

    Mats inputs{x, params.blobs[0], params.blobs[1]};
    params.blobs.clear();
    for (cv::Mat& input : inputs) input.convertTo(input, CV_64F);
    checkSame(expected, runInGyre("Convolution", params, inputs));
}

TEST_CASE("ConvolutionLayer takes channels last, and refuses sizes that contradict its weights", "[convolution]") {
    const cv::Mat x = randomMat({1, 3, 6, 5});
    const cv::Mat w = randomMat({4, 3, 3, 2});
    const auto permuted = [](const cv::Mat& mat, const std::vector<int>& order) {
        return runInOpenCV("Permute", paramsOf({{"order", integers(order)}}), {mat})[0];
    };
    const cv::Mat y = runInGyre("Convolution", paramsOf({}, {w}), {x})[0];
    const LayerParams last =
        paramsOf({{"data_format", V("NHWC")}, {"weight_format", V("HWIO")}}, {permuted(w, {2, 3, 1, 0})});
    checkSame(runInGyre("Convolution", last, {permuted(x, {0, 2, 3, 1})}), {permuted(y, {0, 2, 3, 1})});

    CHECK_REFUSED(runInGyre("Convolution", paramsOf({{"num_output", V(5)}}, {w}), {x}), ModelError, "num_output is 5");
    CHECK_REFUSED(runInGyre("Convolution", paramsOf({{"kernel_size", V(3)}}, {w}), {x}), Error, "kernel_shape");
    CHECK_REFUSED(ConvolutionLayer::create(paramsOf({{"stride", V(-1)}})), ModelError, "stride: -1");
    CHECK_REFUSED(ConvolutionLayer::create(paramsOf({{"pad_h", V(1)}})), ModelError, "pad_h and pad_w");
}

TEST_CASE("The small layers match OpenCV's", "[small]") {
    const std::vector<std::pair<std::string, LayerParams>> cases{
        {"AbsVal", {}},
        {"Concat", paramsOf({{"axis", V(2)}})},
        {"Dropout", paramsOf({{"dropout_ratio", V(0.5)}})},
        {"ELU", {}},
        {"Eltwise", {}},
        {"Eltwise", paramsOf({{"operation", V("max")}})},
        {"Eltwise", paramsOf({{"operation", V("prod")}})},
        {"Flatten", paramsOf({{"end_axis", V(2)}})},
        {"InnerProduct", paramsOf({{"num_output", V(5)}}, {randomMat({5, 3 * 7 * 6}), randomMat({1, 5})})},
        {"Mish", {}},
        {"Permute", paramsOf({{"order", integers({0, 2, 3, 1})}})},
        {"Pooling", paramsOf({{"kernel_size", V(2)}, {"stride", V(2)}})},
        {"Pooling", paramsOf({{"pool", V("ave")}, {"kernel_size", V(3)}, {"stride", V(2)}, {"pad", V(1)}})},
        {"Pooling", paramsOf({{"pool", V("ave")}, {"global_pooling", V(true)}})},
        {"ReLU", {}},
        {"ReLU", paramsOf({{"negative_slope", V(0.1)}})},
        {"ReLU6", paramsOf({{"max_value", V(0.2)}})},
        {"Reshape", paramsOf({{"dim", integers({0, -1, 2})}})},
        {"Sigmoid", {}},
        {"Softmax", {}},
        {"Softmax", paramsOf({{"axis", V(2)}, {"log_softmax", V(true)}})},
        {"Swish", {}},
        {"TanH", {}}};
    for (const auto& [type, params] : cases) {
        const std::string& layer = type;
        CAPTURE(layer);
        Mats inputs{randomMat({2, 3, 7, 6})};
        if (type == "Concat" || type == "Eltwise") inputs.push_back(randomMat({2, 3, 7, 6}));
        checkSame({runInGyre(type, params, inputs)[0]}, {runInOpenCV(type, params, inputs)[0]});
    }
}

TEST_CASE("LSTMCell steps as the sequence does, and its gates explain each step", "[cell]") {
    const DataType type = GENERATE(DataType::Float32, DataType::Float64);
    const double tolerance = type == DataType::Float64 ? 1e-12 : 1e-5;
    const LSTMCell::Weights weights{randomTensor({kInput, 4 * kHidden}, type),
                                    randomTensor({kHidden, 4 * kHidden}, type), randomTensor({4 * kHidden}, type),
                                    randomTensor({3 * kHidden}, type)};
    LSTMCell cell(weights, paramsOf({{"forget_bias", V(0.5)}, {"clip", V(1.5)}}));
    reference::RecurrentNode node{.op = "ai.gyre::LSTM",
                                  .clip = 1.5,
                                  .forgetBias = 0.5,
                                  .w = weights.W.reshaped({1, kInput, 4 * kHidden}),
                                  .r = weights.R.reshaped({1, kHidden, 4 * kHidden}),
                                  .bias = weights.B.reshaped({1, 4 * kHidden}),
                                  .peepholes = weights.P.reshaped({1, 3 * kHidden})};
    LSTMCell::State state;
    for (int step = 0; step < 3; ++step) {
        node.x = randomTensor({1, kBatch, kInput}, type);
        const std::vector<Tensor> expected = reference::recurrent(node);
        LSTMCell::Gates gates;
        const LSTMCell::State next = cell.step(node.x.reshaped({kBatch, kInput}), state, step > 0 ? &gates : nullptr);
        CHECK_THAT(next.h, IsCloseTo(expected[1].reshaped({kBatch, kHidden}), tolerance));
        CHECK_THAT(next.c, IsCloseTo(expected[2].reshaped({kBatch, kHidden}), tolerance));
        if (step > 0) {
            const auto gate = [&](int which, int k) {
                return element(toMat(gates.values), (k / kHidden * 4 + which) * kHidden + k % kHidden);
            };
            const auto c = [&](int k) { return gate(1, k) * element(toMat(state.c), k) + gate(0, k) * gate(2, k); };
            CHECK_THAT(next.c, IsCloseTo(tabulate({kBatch, kHidden}, c), tolerance));
            const auto h = [&](int k) { return gate(3, k) * std::tanh(c(k)); };
            CHECK_THAT(next.h, IsCloseTo(tabulate({kBatch, kHidden}, h), tolerance));
            const auto activated = [&](int k) {
                const double z = std::clamp(element(toMat(gates.inputs), k), -1.5, 1.5);
                return k / kHidden % 4 == 2 ? std::tanh(z) : 1 / (1 + std::exp(-z));
            };
            CHECK_THAT(gates.values, IsCloseTo(tabulate({kBatch, 4 * kHidden}, activated), tolerance));
        }
        state = next;
        node.initialH = expected[1];
        node.initialC = expected[2];
    }

    const Tensor x = randomTensor({kInput}, type);
    CHECK_THAT(cell.step(x, {}).h, IsEqualTo(cell.step(x.reshaped({1, kInput}), {}).h.reshaped({kHidden})));
    CHECK_REFUSED(cell.step(x, state), InputError, "h is", "[3, 18]", "[18]");
    CHECK_REFUSED(cell.step(randomTensor({3}, type), {}), InputError, "x is [3]", "input = 7");
    CHECK_REFUSED(LSTMCell({weights.W, weights.R, weights.P}), ModelError, "B is", "[54]", "[72]");
}

}  // namespace
}  // namespace gyre::test
