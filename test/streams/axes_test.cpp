// A stream follows time, and a batch its samples, through the operators around a recurrent layer.

#include "streams/sequences.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <algorithm>

namespace gyre::test {
namespace {

/// A model under construction, whose input x and latest value start as [steps, batch, 4].
struct Chain {
    explicit Chain(const Shape& declared = {-1, -1, 4}) { model.input("x", DataType::Float32, declared); }

    Chain& then(const std::string& op, const Names& others = {}, const Attributes& attributes = {}) {
        Names inputs = {value};
        inputs.insert(inputs.end(), others.begin(), others.end());
        value = model.node(op, inputs, attributes);
        return *this;
    }
    Chain& recur(const Attributes& attributes = {}) {
        value = Cell{"GRU"}.add(model, value, 4, 4, attributes);
        return *this;
    }
    Chain& transpose(const Ints& order) { return then("Transpose", {}, {{"perm", order}}); }

    std::string list(const Ints& values) { return model.constant(ints(values)); }
    std::string weight(const Shape& shape) { return model.constant(randomTensor(shape)); }
    /// As a vector of one.
    std::string size(int64_t axis) { return model.node("Gather", {model.node("Shape", {value}), list({axis})}); }
    std::string join(const Names& sizes) { return model.node("Concat", sizes, {{"axis", 0}}); }

    Net load() const {
        ModelBuilder finished = model;
        finished.output(value);
        return finished.load();
    }

    ModelBuilder model;
    std::string value = "x";
};

using Edit = void (*)(Chain&);
constexpr int64_t kOpenEnd = INT64_MAX;

/// For comparing results whose time axis may have moved.
Tensor sortedValues(const std::vector<Tensor>& tensors) {
    std::vector<float> values;
    for (const Tensor& tensor : tensors) {
        const std::vector<float> own = tensor.convertedTo(DataType::Float32).toVector<float>();
        values.insert(values.end(), own.begin(), own.end());
    }
    std::ranges::sort(values);
    return floats({static_cast<int64_t>(values.size())}, values);
}

int64_t anyAxis() { return randomInt(0, 2); }

// Each keeps the rank at 3, and may fail for the sizes that it meets.
constexpr Edit kRandomEdits[] = {
    [](Chain& c) {
        Ints order = {0, 1, 2};
        std::swap(order[anyAxis()], order[anyAxis()]);
        c.transpose(order);
    },
    [](Chain& c) {
        c.then("Softmax", {}, {{"axis", anyAxis()}});
    },
    [](Chain& c) {
        c.then("ReduceMean", {}, {{"axes", Ints{anyAxis()}}});
    },
    [](Chain& c) {
        c.then("Sub", {c.model.node("ReduceMax", {c.value}, {{"axes", Ints{anyAxis()}}})});
    },
    [](Chain& c) { c.then("CumSum", {c.model.constant(scalar(anyAxis()))}); },
    [](Chain& c) {
        c.then("Concat", {c.model.node("Neg", {c.value})}, {{"axis", anyAxis()}});
    },
    [](Chain& c) {
        c.then("Gather", {c.list({randomInt(-1, 0)})}, {{"axis", anyAxis()}});
    },
    [](Chain& c) {
        c.then("Slice", {c.list({randomInt(-2, 1)}), c.list({randomChoice<int64_t>({-1, 4, kOpenEnd})}),
                         c.list({anyAxis()}), c.list({randomInt(1, 2)})});
    },
    [](Chain& c) {
        c.then("Pad", {c.list({0, randomInt(0, 1), 0, 0, 0, randomInt(0, 1)})});
    },
    [](Chain& c) {
        c.then("Tile", {c.list({randomInt(1, 2), 1, randomInt(1, 2)})});
    },
    [](Chain& c) {
        c.then("MaxPool", {}, {{"kernel_shape", Ints{randomInt(1, 2)}}, {"strides", Ints{randomInt(1, 2)}}});
    },
    [](Chain& c) {
        c.then("Conv", {c.weight({4, 4, randomInt(1, 2)})}, {{"auto_pad", "SAME_UPPER"}});
    },
    [](Chain& c) { c.then("GlobalAveragePool"); },
    [](Chain& c) {
        c.then("MatMul", {c.weight({4, 4})});
    },
    [](Chain& c) {
        c.then("MatMul", {c.model.node("Transpose", {c.value}, {{"perm", Ints{0, 2, 1}}})});
    },
    [](Chain& c) {
        c.then("Einsum", {c.value}, {{"equation", randomChoice({"abc,abd->acd", "...c,...d->...c", "abc,dbc->abd"})}});
    },
    [](Chain& c) {
        c.then("LayerNormalization", {c.weight({1})}, {{"axis", anyAxis()}, {"epsilon", 0.1}});
    },
    [](Chain& c) {
        c.then("Reshape", {c.join({c.size(anyAxis()), c.list({-1, randomInt(1, 2)})})});
    },
    [](Chain& c) {
        c.then("Reshape", {c.join({c.list({randomInt(0, 2), -1}), c.size(anyAxis())})});
    },
    [](Chain& c) {
        c.then("Flatten", {}, {{"axis", anyAxis()}}).then("Unsqueeze", {c.list({anyAxis()})});
    },
    [](Chain& c) {
        c.then("Expand", {c.join({c.size(anyAxis()), c.list({1, 1})})});
    },
    [](Chain& c) {
        c.then("Div", {c.model.node("Cast", {c.size(anyAxis())}, {{"to", 1}})});
    },
    [](Chain& c) { c.then("Add", {"x"}); },
    [](Chain& c) {
        c.then("Resize", {"", c.model.constant(floats({3}, {1, 1, 2}))});
    },
};

}  // namespace

TEST_CASE("Whatever follows a recurrent layer, a stream gives what the whole gives or is refused", "[streams]") {
    int accepted = 0;
    int refused = 0;
    for (int trial = 0; trial < 600; ++trial) {
        CAPTURE(trial);
        Chain chain;
        chain.recur();
        for (int64_t edits = randomInt(1, 4); edits > 0; --edits) {
            kRandomEdits[randomInt(0, static_cast<int64_t>(std::size(kRandomEdits)) - 1)](chain);
        }
        Net net = chain.load();
        const Tensor sequence = randomTensor({8, randomInt(1, 2), 4});
        Tensor whole;
        if (!outcomeOf([&] { whole = run(net, {sequence})[0]; }).error.empty()) continue;

        std::vector<Tensor> outputs;
        Stream stream = net.openStream();
        const std::vector<Tensor> chunks = cutAlong(sequence, 0, 4);
        const auto feedAll = [&] {
            outputs = feed(stream, chunks);
            if (Tensor rest = stream.fork().flush(); !rest.empty()) outputs.push_back(std::move(rest));
        };
        if (!outcomeOf(feedAll).error.empty()) {
            ++refused;
            continue;
        }
        ++accepted;
        const bool isSoFar = IsCloseTo(whole, 1e-4).match(outputs.back());
        if (!isSoFar) CHECK_THAT(sortedValues(outputs), IsCloseTo(sortedValues({whole}), 1e-4));

        Stream second = stream.fork();
        const std::vector<Tensor> frames = {randomTensor(chunks[0].shape()), randomTensor(chunks[0].shape())};
        const std::vector<Tensor> alone = {stream.fork().step(frames[0]), stream.fork().step(frames[1])};
        const std::vector<Tensor> together = Stream::stepTogether({&stream, &second}, frames);
        for (const size_t k : {0, 1}) CHECK_THAT(together[k], IsCloseTo(alone[k], 1e-4));
    }
    CHECK(accepted > 150);
    CHECK(refused > 150);
}

TEST_CASE("Time is followed through what treats each step alike", "[streams]") {
    const std::pair<const char*, Edit> kCases[] = {
        {"a convolution of width 1",
         [](Chain& c) {
             c.transpose({1, 2, 0}).then("Conv", {c.weight({4, 4, 1})}).transpose({2, 0, 1});
         }},
        {"a convolution within each step",
         [](Chain& c) {
             const std::string shape = c.model.node("Shape", {c.value});
             c.then("Reshape", {c.list({-1, 1, 4})}).then("Conv", {c.weight({1, 1, 3})}, {{"pads", Ints{1, 1}}});
             c.then("Reshape", {shape});
         }},
        {"a product of sizes",
         [](Chain& c) {
             const std::string shape = c.model.node("Shape", {c.value});
             c.then("Reshape", {c.join({c.model.node("Mul", {c.size(0), c.size(1)}), c.list({4})})});
             c.then("Gemm", {c.weight({4, 4}), c.weight({4})}).then("Reshape", {shape});
         }},
        {"a constant for each step",
         [](Chain& c) {
             const std::string spread =
                 c.model.node("Expand", {c.weight({2}), c.join({c.size(0), c.size(1), c.list({2})})});
             c.then("Concat", {spread}, {{"axis", 2}}).then("MatMul", {c.weight({6, 4})});
         }},
        {"a slice to the length",
         [](Chain& c) {
             c.then("Slice", {c.list({0}), c.size(0), c.list({0})});
         }},
        {"float16",
         [](Chain& c) {
             c.then("Cast", {}, {{"to", 10}}).then("Abs").then("Cast", {}, {{"to", 1}});
         }},
        {"a branch that no length changes",
         [](Chain& c) {
             ModelBuilder taken;
             ModelBuilder other;
             taken.output(taken.node("Neg", {c.value}));
             other.output(other.node("Softmax", {c.value}, {{"axis", 0}}));
             const std::string hasSteps = c.model.node("Greater", {c.size(0), c.list({0})});
             c.value = c.model.node("If", {hasSteps}, {{"then_branch", taken}, {"else_branch", other}});
         }},
        {"a backward layer within each step",
         [](Chain& c) {
             const std::string shape = c.model.node("Shape", {c.value});
             c.then("Reshape", {c.list({-1, 4, 1})});
             c.value = Cell{"LSTM", "NTC"}.add(c.model, c.value, 1, 1, {{"direction", "reverse"}});
             c.then("Reshape", {shape});
         }},
    };
    for (const auto& [name, edit] : kCases) {
        const std::string description = name;
        CAPTURE(description);
        Chain chain;
        edit(chain);
        Net net = chain.recur().load();
        const Tensor sequence = randomTensor({9, 2, 4});
        Stream stream = net.openStream();
        CHECK_THAT(joinAlong(feed(stream, cutAlong(sequence, 0, 3)), 0), IsCloseTo(run(net, {sequence})[0], 1e-5));
        CHECK(stream.batchObstacle() == "");
    }
}

TEST_CASE("Where chunks couldn't equal the whole, the layer in the way is named", "[streams]") {
    struct Refusal {
        const char* node;
        const char* reason;
        Edit edit;
    };
    const Refusal kRefusals[] = {
        {"GRU '", "runs backwards",
         [](Chain& c) {
             c.recur({{"direction", "reverse"}});
         }},
        {"ReduceMean '", "mixes values across time",
         [](Chain& c) {
             c.recur().then("ReduceMean", {}, {{"axes", Ints{0}}});
         }},
        {"ReduceMax '", "mixes values across time",
         [](Chain& c) {
             c.then("ReduceMax", {}, {{"axes", Ints{0}}}).recur();
         }},
        {"GRU '", "sees only the last step", [](Chain& c) { c.then("Gather", {c.list({-1})}).recur(); }},
        {"Softmax '", "mixes values across time",
         [](Chain& c) {
             c.recur().then("Softmax", {}, {{"axis", 0}});
         }},
        {"Trilu '", "mixes values across time",
         [](Chain& c) {
             c.recur().transpose({1, 0, 2}).then("Trilu");
         }},
        {"Slice '", "selects by position",
         [](Chain& c) {
             c.then("Slice", {c.list({0}), c.list({1000})}).recur();
         }},
        {"Gather '", "selects by position", [](Chain& c) { c.recur().then("Gather", {c.list({-2})}); }},
        {"NonZero '", "depends on data", [](Chain& c) { c.recur().then("NonZero"); }},
        {"RandomUniformLike '", "random", [](Chain& c) { c.recur().then("RandomUniformLike"); }},
        {"Div '", "sequence's length",
         [](Chain& c) {
             c.recur().then("Div", {c.model.node("Cast", {c.size(0)}, {{"to", 1}})});
         }},
        {"Mul '", "changes with each chunk",
         [](Chain& c) {
             c.recur().then("Mul", {c.model.node("Gather", {c.value, c.list({-1})})});
         }},
        {"RNN '", "sequence_lens",
         [](Chain& c) {
             c.then("RNN", {c.weight({1, 4, 4}), c.weight({1, 4, 4}), "",
                            c.model.constant(ints({1, 1}).convertedTo(DataType::Int32))});
         }},
        {"RNN '", "initial_h",
         [](Chain& c) {
             c.then("RNN",
                    {c.weight({1, 4, 4}), c.weight({1, 4, 4}), "", "", c.model.node("Gather", {"x", c.list({-1})})});
         }},
    };
    for (const Refusal& refusal : kRefusals) {
        Chain chain;
        refusal.edit(chain);
        const Net net = chain.load();
        for (const int64_t steps : {1, 4}) {
            CAPTURE(steps);
            CHECK_REFUSED(net.openStream().step(randomTensor({steps, 2, 4})), UnsupportedError, refusal.node,
                          refusal.reason);
        }
    }
}

TEST_CASE("A model of a fixed length streams chunks of that length", "[streams]") {
    const int64_t steps = GENERATE(1, 3);
    const auto build = [&](int64_t length, bool mixes) {
        seedRandom("the same weights");
        Chain chain({length, 2, 4});
        chain.then("Reshape", {chain.list({length * 2, 4})}).then("Gemm", {chain.weight({4, 4})});
        chain.then("Reshape", {chain.list({length, 2, 4})}).recur();
        if (mixes) chain.then("CumSum", {chain.model.constant(scalar(0))});
        return chain.load();
    };
    Net longer = build(2 * steps, false);
    Stream stream = build(steps, false).openStream();
    const std::vector<Tensor> chunks = {randomTensor({steps, 2, 4}), randomTensor({steps, 2, 4})};
    CHECK_THAT(joinAlong(feed(stream, chunks), 0), IsCloseTo(run(longer, {joinAlong(chunks, 0)})[0], 1e-5));
    CHECK(stream.batchObstacle() == "the input 'x' has a fixed shape");
    CHECK_REFUSED(build(3, true).openStream().step(randomTensor({3, 2, 4})), UnsupportedError, "CumSum '");
}

TEST_CASE("A model of one step is refused if it reaches along any axis that could be time", "[streams]") {
    const auto refusalOf = [](Edit edit) {
        Chain chain({1, 1, 4});
        edit(chain);
        return outcomeOf([&] { chain.load().openStream().step(randomTensor({1, 1, 4})); }).message;
    };
    // The Reshape hides which of the two axes of size 1 becomes the steps.
    CHECK(refusalOf([](Chain& c) {
              c.then("Softmax", {}, {{"axis", 1}}).then("Reshape", {c.list({1, 1, 4})}).recur();
          }).find("Softmax '") != std::string::npos);
    CHECK(refusalOf([](Chain& c) {
              c.recur().then("Reshape", {c.list({1, 4, 1})}).then("CumSum", {c.model.constant(scalar(2))});
          }).find("CumSum '") != std::string::npos);
    CHECK(refusalOf([](Chain& c) { c.then("Softmax", {}, {{"axis", 1}}).recur(); }) == "");
    CHECK(
        refusalOf([](Chain& c) {
            c.then("Conv", {c.weight({1, 1, 3})}, {{"pads", Ints{1, 1}}}).then("Reshape", {c.list({1, 1, 4})}).recur();
        }) == "");
}

TEST_CASE("Frames of a free size that are pooled into one step stream once the layer is named", "[streams]") {
    Chain chain({-1, 1, 1});
    chain.then("ReduceMax", {}, {{"axes", Ints{0}}});
    const std::string one = chain.model.constant(floats({1, 1, 1}, {1}));
    chain.model.namedNode("sum", "RNN", {chain.value, one, one}, {"y"}, {{"activations", Names{"Relu"}}});
    chain.value = "y";
    CHECK_REFUSED(chain.load().openStream().step(counting({3, 1, 1})), UnsupportedError, "name the layers");
    Stream stream = chain.load().openStream({.carriedLayers = {"sum"}});
    stream.step(counting({3, 1, 1}));
    CHECK_THAT(stream.step(counting({6, 1, 1})), IsEqualTo(floats({1, 1, 1, 1}, {7})));
}

TEST_CASE("Samples that a model cuts into steps may come in chunks of any length", "[streams]") {
    Chain chain({-1});
    Net net = chain.then("Reshape", {chain.list({-1, 1, 4})}).recur().load();
    const std::vector<Tensor> chunks = {randomTensor({6}), randomTensor({1}), randomTensor({17})};
    Stream stream = net.openStream();
    CHECK_REFUSED(stream.step(randomTensor({0})), InputError, "empty");
    CHECK_THAT(joinAlong(feed(stream, chunks), 0), IsCloseTo(run(net, {joinAlong(chunks, 0)})[0], 1e-5));
    stream.step(randomTensor({3}));
    CHECK_REFUSED(stream.flush(), InputError, "after 27 positions", "Reshape '");
}

TEST_CASE("Several frames share their time", "[streams]") {
    Chain chain;
    chain.model.input("extra", DataType::Float32, Shape{-1, -1, 4});
    Chain pooled = chain;
    Net net = chain.then("Add", {chain.model.node("Transpose", {"extra"}, {{"perm", Ints{1, 0, 2}}})}).recur().load();
    const StreamOptions options{.frames = {"x", "extra"}};
    const std::vector<Tensor> whole = {randomTensor({4, 2, 4}), randomTensor({2, 4, 4})};
    Stream stream = net.openStream(options);
    std::vector<Tensor> outputs;
    for (const int64_t first : {0, 2})
        stream.step({sliceAlong(whole[0], 0, first, 2), sliceAlong(whole[1], 1, first, 2)}, outputs);
    CHECK_THAT(outputs[0], IsCloseTo(sliceAlong(run(net, whole)[0], 0, 2, 2), 1e-5));

    pooled.then("Add", {pooled.model.node("ReduceMean", {"extra"}, {{"axes", Ints{0, 1}}})}).recur();
    CHECK_REFUSED(pooled.load().openStream(options).step(whole, outputs), UnsupportedError, "ReduceMean '");
}

TEST_CASE("Streams of a model that mixes its samples run side by side", "[streams]") {
    Chain chain;
    const Net net = chain.recur().then("Softmax", {}, {{"axis", 1}}).load();
    std::vector<Stream> streams;
    for (int k = 0; k < 2; ++k) streams.push_back(net.openStream());
    const std::vector<Tensor> frames = {randomTensor({1, 2, 4}), randomTensor({1, 2, 4})};
    const std::vector<Tensor> outputs = Stream::stepTogether(addressesOf(streams), frames);
    for (const size_t k : {0, 1}) CHECK_THAT(outputs[k], IsEqualTo(net.openStream().step(frames[k])));
    CHECK(streams[0].batchObstacle().starts_with("Softmax '"));
}

}  // namespace gyre::test
