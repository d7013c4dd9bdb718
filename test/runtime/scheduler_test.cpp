#include <gyre/net.hpp>

#include "runtime/arena_layout.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <map>

namespace gyre::test {
namespace {

TEST_CASE("The arena of a long chain is a few tensors large", "[scheduler]") {
    ModelBuilder model;
    std::string x = model.input("x");
    const std::string weights = model.constant(randomTensor({64, 64}, DataType::Float32, -0.2, 0.2));
    for (int link = 0; link < 100; ++link) x = model.node("Softmax", {model.node("MatMul", {x, weights})});
    model.output(x);
    Net net = model.load();
    const Tensor input = randomTensor({1000, 64});
    const Tensor shared = run(net, {input})[0];
    CHECK(net.arenaBytes() <= 3 * input.byteSize());

    net.enablePass("arena", false);
    CHECK_THAT(run(net, {input})[0], IsEqualTo(shared));
    CHECK(net.arenaBytes() >= 99 * input.byteSize());
}

TEST_CASE("The arena never hands out the same bytes twice", "[scheduler]") {
    engine::ArenaLayout layout;
    std::map<size_t, size_t> taken;
    size_t overlaps = 0;
    for (int event = 0; event < 20'000; ++event) {
        // The number in use rises and falls, to leave many gaps.
        if (!taken.empty() && randomInt(0, 9) < (event / 2000 % 2 == 0 ? 2 : 8)) {
            const auto block = std::next(taken.begin(), randomInt(0, static_cast<int64_t>(taken.size()) - 1));
            layout.giveBack(block->first, block->second);
            taken.erase(block);
            continue;
        }
        const auto bytes = static_cast<size_t>(randomInt(1, 5000));
        const size_t offset = layout.take(bytes);
        const auto next = taken.lower_bound(offset);
        overlaps += offset + bytes > (next == taken.end() ? layout.totalBytes() : next->first) ? 1 : 0;
        overlaps += next != taken.begin() && std::prev(next)->first + std::prev(next)->second > offset ? 1 : 0;
        taken[offset] = bytes;
    }
    CHECK(overlaps == 0);
}

TEST_CASE("Shape arithmetic and views leave no steps", "[scheduler]") {
    ModelBuilder model;
    const std::string x = model.node("Relu", {model.input("x")});
    const std::string batch = model.node("Gather", {model.node("Shape", {"x"}), model.constant(ints({0}))});
    const std::string shape = model.node("Concat", {batch, model.constant(ints({-1}))}, {{"axis", 0}});
    model.output(model.node("Reshape", {x, shape}));
    Net net = model.load();
    CHECK_THAT(run(net, {counting({2, 3, 4})})[0], IsEqualTo(counting({2, 12})));
    CHECK(net.profile().size() == 1);
}

TEST_CASE("A plan that read an input's value is not used for another value", "[scheduler]") {
    ModelBuilder model;
    const std::string doubled = model.node("Add", {model.input("x"), "x"});
    const std::string shape = model.node("Abs", {model.input("shape", DataType::Int64)});
    model.output(model.node("Sub", {model.node("Reshape", {doubled, shape}), model.node("Reshape", {"x", shape})}));
    model.output(doubled);
    Net net = model.load();
    for (const int64_t rows : {2, 3, 2, 12, 3}) {
        const Tensor x = randomTensor({12});
        const std::vector<Tensor> outputs = run(net, {x, ints({-rows, 12 / rows})});
        CHECK_THAT(outputs[0], IsEqualTo(x.reshaped({rows, 12 / rows})));
        CHECK(outputs[1].data<float>()[11] == 2 * x.data<float>()[11]);
    }
    CHECK_REFUSED(run(net, {counting({12}), ints({5, 5})}), InputError, "Reshape");

    const Tensor steady = ints({4, 3});
    std::vector<Tensor> outputs;
    const auto step = [&] {
        net.setInput(steady, "shape");
        net.forward(outputs);
    };
    step();
    step();
    CHECK(countAllocations(step) == 0);
}

TEST_CASE("Layers after one whose size depends on data are planned for each size", "[scheduler]") {
    ModelBuilder model;
    const std::string negated = model.node("Neg", {model.input("x")});
    const std::string places = model.node("Squeeze", {model.node("NonZero", {"x"}), model.constant(ints({0}))});
    model.output(model.node("Gather", {negated, places}));
    Net net = model.load();
    CHECK_THAT(run(net, {floats({4}, {0, 5, 0, 7})})[0], IsEqualTo(floats({2}, {-5, -7})));
    CHECK_THAT(run(net, {floats({4}, {0, 0, 0, 0})})[0], IsEqualTo(floats({0}, {})));
    CHECK_THAT(run(net, {floats({4}, {1, 2, 0, 0})})[0], IsEqualTo(floats({2}, {-1, -2})));
}

TEST_CASE("Outputs are the caller's own, even where they are constants, inputs or each other", "[scheduler]") {
    ModelBuilder model;
    const std::string negated = model.node("Neg", {model.input("x")});
    for (const std::string& name : {model.constant(counting({2})), std::string("x"), negated, negated})
        model.output(name);
    Net net = model.load();
    net.setInput(floats({2}, {3, 4}));
    for (int call = 0; call < 3; ++call) {
        std::vector<Tensor> outputs = run(net, {});
        const std::vector<float> expected = {1, 4, -4, -4};
        for (size_t k = 0; k < outputs.size(); ++k) {
            CHECK(std::exchange(outputs[k].data<float>()[1], 99.F) == expected[k]);
        }
    }
}

}  // namespace
}  // namespace gyre::test
