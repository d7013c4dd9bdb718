// Streams of quantised models, as onnxruntime's quantize_dynamic and quantize_static write them.

#include "streams/sequence_model.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <cmath>

namespace gyre::test {
namespace {

constexpr int64_t kChannels = SequenceModel::kChannels;
constexpr int64_t kUnits = 16;
constexpr float kWeightScale = 1.0F / 256;

/// A causal convolution, an LSTM and a dense layer: in float32, and dynamically quantised with the very same weights.
class TwinModels {
public:
    TwinModels() {
        const Attributes causal = {{"pads", Ints{2, 0}}};
        addProduct("Conv", {kChannels, kChannels, 3}, causal);
        both("Transpose", {{"perm", Ints{2, 0, 1}}});
        addLstm();
        addProduct("MatMul", {kUnits, kChannels}, {});
        both("Transpose", {{"perm", Ints{1, 2, 0}}});
    }

    SequenceModel real;
    SequenceModel quantized;

private:
    static Tensor randomBytes(const Shape& shape) { return randomTensor(shape, DataType::Int8, -127, 127); }

    std::string dequantized(const Tensor& bytes) {
        return real.model.node("DequantizeLinear",
                               {real.model.constant(bytes), real.model.constant(scalar(kWeightScale))});
    }

    void both(const std::string& op, const Attributes& attributes) {
        real.then(op, {}, attributes);
        quantized.then(op, {}, attributes);
    }

    void addProduct(const std::string& op, const Shape& shape, const Attributes& attributes) {
        const Tensor weights = randomBytes(shape);
        real.then(op, {dequantized(weights)}, attributes);
        ModelBuilder& model = quantized.model;
        const Names x = model.nodeWithOutputs(3, "DynamicQuantizeLinear", {quantized.value});
        const Names inputs = {x[0], model.constant(weights), x[2], model.constant(scalar(int8_t{0}))};
        model.namedNode(op, op + "Integer", inputs, {quantized.value = op + " sums"}, attributes);
        quantized.then("Cast", {}, {{"to", 1}})
            .then("Mul", {model.node("Mul", {x[1], model.constant(scalar(kWeightScale))})});
    }

    void addLstm() {
        const Tensor w = randomBytes({1, kChannels, 4 * kUnits}), r = randomBytes({1, kUnits, 4 * kUnits});
        const auto transposed = [&](const Tensor& bytes) {
            return real.model.node("Transpose", {dequantized(bytes)}, {{"perm", Ints{0, 2, 1}}});
        };
        const Attributes attributes = {{"hidden_size", kUnits}};
        real.then("LSTM", {transposed(w), transposed(r)}, attributes).then("Squeeze", {real.list({1})});
        ModelBuilder& model = quantized.model;
        const std::string scale = model.constant(floats({1}, {kWeightScale}));
        const std::string zero = model.constant(Tensor(DataType::Int8, {1}));
        model.namedNode(
            "LSTM", "com.microsoft::DynamicQuantizeLSTM",
            {quantized.value, model.constant(w), model.constant(r), "", "", "", "", "", scale, zero, scale, zero},
            {"sequence"}, attributes);
        quantized.value = model.node("Squeeze", {"sequence", quantized.list({1})});
    }
};

double rootMeanSquareError(const Tensor& result, const Tensor& expected) {
    REQUIRE(result.shape() == expected.shape());
    double sum = 0;
    for (int64_t k = 0; k < result.total(); ++k)
        sum += std::pow(result.data<float>()[k] - expected.data<float>()[k], 2);
    return std::sqrt(sum / static_cast<double>(result.total()));
}

}  // namespace

TEST_CASE("A dynamically quantised model in chunks is no further from float32 than it is whole", "[streams]") {
    const TwinModels models;
    Net real = models.real.load();
    Net net = models.quantized.load();
    const Tensor sequence = randomSequence(2000);
    const Tensor exact = run(real, {sequence})[0];
    const Tensor whole = run(net, {sequence})[0];
    const double errorOfWhole = rootMeanSquareError(whole, exact);
    CHECK(errorOfWhole < 0.05 * rootMeanSquareError(Tensor(DataType::Float32, exact.shape()), exact));
    for (const int64_t longest : {1, 16}) {
        CAPTURE(longest);
        const Tensor joined = streamChunks(net, cutAlong(sequence, 2, longest), longest > 1);
        CHECK(rootMeanSquareError(joined, exact) <= errorOfWhole);
    }
    // One chunk has the range of the whole.
    CHECK_THAT(streamChunks(net, {sequence}), IsCloseTo(whole, 1e-6));
}

TEST_CASE("A stream names the layers that quantise each chunk by its own range", "[streams]") {
    const TwinModels models;
    const StreamInfo info = models.quantized.load().openStream().describe();
    CHECK(info.obstacle == "");
    CHECK(info.carriedLayers == Names{"LSTM"});
    CHECK(info.quantizingLayers == Names{"Conv", "LSTM", "MatMul"});
    CHECK(models.real.load().openStream().describe().quantizingLayers.empty());
}

TEST_CASE("Streams don't share a range of quantisation", "[streams]") {
    const std::string op = GENERATE("LSTM", "MatMul", "MatMulInteger", "ConvInteger");
    const int64_t steps = GENERATE(1, 2);
    const int64_t samples = GENERATE(1, 2);
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{-1, -1, 4});
    const auto bytes = [&](const Shape& shape) {
        return model.constant(randomTensor(shape, DataType::Int8, -127, 127));
    };
    const std::string scale = model.constant(floats({1}, {kWeightScale}));
    const std::string zero = model.constant(Tensor(DataType::Int8, {1}));
    if (op == "LSTM") {
        model.output(model.node("com.microsoft::DynamicQuantizeLSTM", {"x", bytes({1, 4, 16}), bytes({1, 4, 16}), "",
                                                                       "", "", "", "", scale, zero, scale, zero}));
    } else if (op.ends_with("Integer")) {
        const bool isConv = op == "ConvInteger";
        const std::string x = isConv ? model.node("Transpose", {"x"}, {{"perm", Ints{1, 2, 0}}}) : "x";
        const Names q = model.nodeWithOutputs(3, "DynamicQuantizeLinear", {x});
        const std::string sums = model.node(op, {q[0], bytes(isConv ? Shape{4, 4, 1} : Shape{4, 4}), q[2]});
        std::string y = model.node("Mul", {model.node("Cast", {sums}, {{"to", 1}}), model.node("Mul", {q[1], scale})});
        if (isConv) y = model.node("Transpose", {y}, {{"perm", Ints{2, 0, 1}}});
        model.output(Cell{"GRU"}.add(model, y, 4, 4));
    } else {
        const std::string product = model.node("com.microsoft::DynamicQuantizeMatMul", {"x", bytes({4, 4}), scale});
        model.output(Cell{"GRU"}.add(model, product, 4, 4));
    }
    const Net net = model.load();
    std::vector<Stream> streams;
    for (int k = 0; k < 2; ++k) streams.push_back(net.openStream());
    Stream alone = net.openStream();
    for (int round = 0; round < 3; ++round) {
        const std::vector<Tensor> frames = {randomTensor({steps, samples, 4}, DataType::Float32, -99, 99),
                                            randomTensor({steps, samples, 4})};
        CHECK_THAT(Stream::stepTogether(addressesOf(streams), frames)[1], IsCloseTo(alone.step(frames[1]), 1e-6));
    }
    // The layers can take a range for each sample, so streams of one sample share a batch all the same.
    CAPTURE(op, steps, samples, streams[0].batchObstacle());
    CHECK(streams[0].batchObstacle().empty() == (samples == 1));
    if (samples > 1 && steps > 1) CHECK(streams[0].batchObstacle().find("quantises by a range") != std::string::npos);
}

TEST_CASE("Integers whose scale changes with each chunk are refused", "[streams]") {
    SequenceModel model;
    model.model.namedNode("bytes", "DynamicQuantizeLinear", {"x"}, {model.value = "q", "scale", "zero"});
    const Net net = model.then("Cast", {}, {{"to", 1}}).recur().load();
    CHECK_REFUSED(net.openStream().step(randomSequence(2)), UnsupportedError, "DynamicQuantizeLinear 'bytes'");
}

TEST_CASE("A QDQ model rounds in chunks just as it does whole", "[streams]") {
    SequenceModel model;
    ModelBuilder& graph = model.model;
    // With these scales many results lie so near a tie that float32 and integer arithmetic would part ways.
    const auto round = [&](float scale) {
        const Names form = {graph.constant(scalar(scale)), graph.constant(scalar(int8_t{-7}))};
        return model.then("QuantizeLinear", form).then("DequantizeLinear", form).value;
    };
    const std::string shortcut = round(0.03F);
    const std::string weights = graph.node(
        "DequantizeLinear",
        {graph.constant(randomTensor({kChannels, kChannels, 3}, DataType::Int8, -3, 3)), graph.constant(scalar(0.1F))});
    model.then("Conv", {weights}, {{"pads", Ints{1, 1}}});
    round(0.03F);
    model.then("Add", {shortcut});
    round(0.06F);
    Net net = model.load();
    const Tensor sequence = randomSequence(200);
    const Tensor whole = run(net, {sequence})[0];
    CHECK_THAT(streamChunks(net, cutAlong(sequence, 2, 5), true), IsEqualTo(whole));
    net.enablePass("qdq", false);
    CHECK_THAT(run(net, {sequence})[0], !IsEqualTo(whole));
}

TEST_CASE("A statically quantised recurrent model streams exactly", "[streams]") {
    SequenceModel model;
    const auto round = [&] {
        const Names form = {model.model.constant(scalar(1.0F / 64)), model.model.constant(scalar(uint8_t{120}))};
        model.then("QuantizeLinear", form).then("DequantizeLinear", form);
    };
    // With weights and inputs on a grid of powers of two the convolution is exact, so no rounding can tip over.
    const std::string weights = model.model.node(
        "DequantizeLinear", {model.model.constant(randomTensor({kChannels, kChannels, 3}, DataType::Int8, -99, 99)),
                             model.model.constant(scalar(kWeightScale))});
    round();
    model.then("Conv", {weights}, {{"pads", Ints{1, 1}}});
    round();
    Net net = model.recur("LSTM").load();
    const Tensor sequence = randomSequence(40);
    CHECK_THAT(streamChunks(net, cutAlong(sequence, 2, 5), true), IsCloseTo(run(net, {sequence})[0], 1e-6));
    CHECK(net.openStream().describe().quantizingLayers.empty());
}

}  // namespace gyre::test
