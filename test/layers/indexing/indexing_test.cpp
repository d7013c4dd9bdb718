#include "reference/positions.hpp"
#include "support/catch.hpp"
#include "support/layouts.hpp"
#include "support/tensors.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gyre::test {
namespace {

using reference::Elements, reference::forEachPosition, reference::Position, reference::tabulate;

Tensor randomData(const Shape& shape, DataType type) {
    return randomTensor(shape, DataType::Int32, 0, 3).convertedTo(type);
}

/// The indices are constants of the model half of the time.
Tensor runIndexed(const std::string& op, const std::vector<Tensor>& inputs, const Attributes& attributes) {
    return runInRandomLayouts({op, inputs, attributes, 18, 1, randomChoice<size_t>({1, 3})})[0];
}

int64_t fromFront(double index, int64_t size) { return static_cast<int64_t>(index) + (index < 0 ? size : 0); }

double reduced(double old, double update, const std::string& reduction) {
    if (reduction == "add") return old + update;
    if (reduction == "mul") return old * update;
    if (reduction == "none") return update;
    return reduction == "max" ? std::max(old, update) : std::min(old, update);
}

/// Checks a gather and its scatter, given the position in the data that each of the gathered elements has.
void checkPair(const std::string& suffix, const Shape& shape, const Tensor& indices, const Attributes& attributes,
               const Shape& gathered, const std::function<Position(const Position&)>& sourceOf) {
    const Tensor data = randomData(shape, randomType());
    CAPTURE(data, indices);
    Elements elements(data);
    CHECK_THAT(runIndexed("Gather" + suffix, {data, indices}, attributes),
               IsEqualTo(tabulate(data.type(), gathered, [&](const Position& at) { return elements[sourceOf(at)]; })));
    if (suffix.empty()) return;

    const std::string reduction = randomChoice({"none", "none", "add", "mul", "max", "min"});
    CAPTURE(reduction);
    const Tensor updates =
        randomTensor(gathered, DataType::Int32, 0, reduction == "mul" ? 1 : 3).convertedTo(data.type());
    const Elements news(updates);
    forEachPosition(gathered, [&](const Position& at) {
        elements[sourceOf(at)] = reduced(elements[sourceOf(at)], news[at], reduction);
    });
    Attributes withReduction = attributes;
    withReduction.emplace_back("reduction", reduction);
    CHECK_THAT(runIndexed("Scatter" + suffix, {data, indices, updates}, withReduction),
               IsEqualTo(elements.as(data.type())));
}

Tensor randomIndices(const Shape& shape, int64_t size) {
    return randomTensor(shape, randomChoice({DataType::Int32, DataType::Int64}), static_cast<double>(-size),
                        static_cast<double>(size - 1));
}

TEST_CASE("Gather picks positions along an axis", "[indexing]") {
    for (int trial = 0; trial < 150; ++trial) {
        const Shape shape = randomShape(randomInt(1, 4), 1, 5);
        const int64_t axis = randomInt(0, std::ssize(shape) - 1), rank = randomInt(0, 2);
        const Tensor indices = randomIndices(randomShape(rank, trial % 10 == 0 ? 0 : 1, 3), shape[axis]);
        Ints gathered(shape.begin(), shape.end());
        gathered.insert(gathered.erase(gathered.begin() + axis), indices.shape().begin(), indices.shape().end());
        const Elements picks(indices);
        checkPair("", shape, indices, {{"axis", axis}}, gathered, [&](const Position& at) -> Position {
            Ints source(at.begin(), at.end());
            source.insert(source.erase(source.begin() + axis, source.begin() + axis + rank),
                          fromFront(picks[{at.begin() + axis, at.begin() + axis + rank}], shape[axis]));
            return source;
        });
    }
}

TEST_CASE("Threads share a large Gather", "[indexing]") {
    const Tensor table = counting({3, 50, 100}), indices = randomIndices({301}, 50);
    const Elements picks(indices);
    CHECK_THAT(runNode({"Gather", {table, indices}, {{"axis", 1}}, 17, 1, 2, 3})[0],
               IsEqualTo(tabulate(table.type(), {3, 301, 100}, [&](const Position& at) {
                   return static_cast<double>((at[0] * 50 + fromFront(picks[{at[1]}], 50)) * 100 + at[2]);
               })));
}

TEST_CASE("Threads share the indices of GatherElements and GatherND", "[indexing]") {
    const Tensor table = counting({3, 70, 50}), indices = randomIndices({3, 67, 49}, 50);
    const Elements picks(indices);
    CHECK_THAT(runNode({"GatherElements", {table, indices}, {{"axis", 2}}, 17, 1, 2, 3})[0],
               IsEqualTo(tabulate(table.type(), indices.shape(), [&](const Position& at) {
                   return static_cast<double>((at[0] * 70 + at[1]) * 50 + fromFront(picks[at], 50));
               })));
    const Tensor tuples = randomIndices({3, 1501, 2}, 50).convertedTo(DataType::Int64);
    const Elements places(tuples);
    CHECK_THAT(runNode({"GatherND", {table, tuples}, {{"batch_dims", 1}}, 17, 1, 2, 3})[0],
               IsEqualTo(tabulate(table.type(), {3, 1501}, [&](const Position& at) {
                   const int64_t row = fromFront(places[{at[0], at[1], 0}], 70);
                   return static_cast<double>((at[0] * 70 + row) * 50 + fromFront(places[{at[0], at[1], 1}], 50));
               })));
}

TEST_CASE("GatherElements and ScatterElements replace one coordinate", "[indexing]") {
    for (int trial = 0; trial < 120; ++trial) {
        const Shape shape = randomShape(randomInt(1, 3), 1, 5);
        const int64_t axis = randomInt(0, std::ssize(shape) - 1);
        Shape picked = shape;
        for (int64_t& size : picked) size = randomInt(1, size);
        picked[axis] = randomInt(0, 6);
        const Tensor indices = randomIndices(picked, shape[axis]);
        const Elements picks(indices);
        checkPair("Elements", shape, indices, {{"axis", axis}}, picked, [&](Position at) {
            at[axis] = fromFront(picks[at], shape[axis]);
            return at;
        });
    }
}

TEST_CASE("GatherND and ScatterND follow tuples, whether scattered or in runs", "[indexing]") {
    for (int trial = 0; trial < 120; ++trial) {
        const Shape shape = randomShape(randomInt(1, 4), 1, 4);
        const int64_t length = randomInt(1, std::ssize(shape)), rows = randomInt(0, 3), columns = shape[length - 1];
        const Elements leading(randomIndices({rows, length}, 60));
        const bool inRuns = randomFlag();
        const Tensor indices = tabulate(DataType::Int64, {rows, columns, length}, [&](const Position& at) {
            if (at[2] == length - 1) return static_cast<double>(inRuns ? at[1] : randomInt(-columns, columns - 1));
            return std::fmod(leading[{at[0], at[2]}], static_cast<double>(shape[at[2]]));
        });
        Shape gathered{rows, columns};
        for (size_t axis = length; axis < shape.size(); ++axis) gathered.push_back(shape[axis]);
        const Elements picks(indices);
        checkPair("ND", shape, indices, {}, gathered, [&](const Position& at) {
            Position source;
            for (int64_t k = 0; k < length; ++k) source.push_back(fromFront(picks[{at[0], at[1], k}], shape[k]));
            for (size_t axis = 2; axis < at.size(); ++axis) source.push_back(at[axis]);
            return source;
        });
    }
    CHECK_THAT(runOperator("GatherND", {counting({2, 3}), ints({2, 0}).reshaped({2, 1})}, {{"batch_dims", 1}}),
               IsEqualTo(floats({2}, {2, 3})));
}

TEST_CASE("An index out of range is refused with its value and the bounds", "[indexing]") {
    const Tensor data = counting({3, 2});
    const size_t constantsFrom = GENERATE(1, 3);
    const auto run = [&](const std::string& op, const std::vector<Tensor>& inputs) {
        return runNode({op, inputs, {}, 17, 1, constantsFrom});
    };
    CHECK_REFUSED(run("Gather", {data, ints({3})}), Error, "index 3", "[-3, 2]", "axis 0");
    CHECK_REFUSED(run("Gather", {data, ints({0, std::numeric_limits<int64_t>::min()})}), Error, "-9223372036854775808");
    CHECK_REFUSED(run("Gather", {counting({0, 2}), ints({0, 0})}), Error, "axis 0 is empty");
    CHECK_REFUSED(run("GatherND", {data, ints({0, 2})}), Error, "index 2", "[-2, 1]", "axis 1");
    CHECK_REFUSED(run("GatherND", {data, ints({0, 0, 0})}), Error, "only 2 axes");
    CHECK_REFUSED(run("GatherElements", {data, ints({0, 0, 0}).reshaped({1, 3})}), Error, "larger along axis 1");
    CHECK_REFUSED(run("ScatterND", {data, ints({-4}), counting({2})}), Error, "index -4", "[-3, 2]");
    CHECK_REFUSED(run("ScatterND", {data, ints({0}), counting({3})}), Error, "updates is [3]", "[2]");
    CHECK_REFUSED(runOperator("ScatterND", {data, ints({0}), counting({2})}, {{"reduction", "max"}}, 16), ModelError,
                  "'max'");
}

TEST_CASE("TensorScatter writes from each sample's index, and wraps if asked", "[indexing]") {
    const std::vector<Tensor> inputs = {counting({2, 3, 1}), floats({2, 2, 1}, {10, 11, 12, 13}), ints({0, 2})};
    CHECK_THAT(runOperator("TensorScatter", inputs, {{"mode", "circular"}}, 24),
               IsEqualTo(floats({2, 3, 1}, {10, 11, 2, 13, 4, 12})));
    CHECK_REFUSED(runOperator("TensorScatter", inputs, {}, 24), Error, "write index 2", "[0, 1]");
}

TEST_CASE("OneHot counts negative indices from the end only since opset 11", "[indexing]") {
    const std::vector<Tensor> inputs = {floats({3}, {1.7F, -2, 5}), scalar(2), floats({2}, {7, 9})};
    CHECK_THAT(runOperator("OneHot", inputs, {}, 11), IsEqualTo(floats({3, 2}, {7, 9, 9, 7, 7, 7})));
    CHECK_THAT(runOperator("OneHot", inputs, {{"axis", 0}}, 9), IsEqualTo(floats({2, 3}, {7, 7, 7, 9, 7, 7})));
    CHECK_REFUSED(runOperator("OneHot", {inputs[0], scalar(0), inputs[2]}), Error, "depth is 0");
}

TEST_CASE("Trilu and ReverseSequence choose elements by position", "[indexing]") {
    for (int trial = 0; trial < 40; ++trial) {
        const Shape shape = randomShape(3, 1, 5);
        const Tensor data = counting(shape).convertedTo(randomType());
        const Elements elements(data);
        const int64_t diagonal = randomInt(-6, 6), upper = randomInt(0, 1), time = randomInt(0, 1);
        CHECK_THAT(runIndexed("Trilu", {data, scalar(diagonal)}, {{"upper", upper}}),
                   IsEqualTo(tabulate(data.type(), shape, [&](const Position& at) {
                       return (upper == 1 ? at[2] - at[1] >= diagonal : at[2] - at[1] <= diagonal) ? elements[at] : 0;
                   })));
        const Tensor lengths = randomTensor({shape[1 - time]}, DataType::Int64, 0, static_cast<double>(shape[time]));
        CHECK_THAT(runIndexed("ReverseSequence", {data, lengths}, {{"time_axis", time}, {"batch_axis", 1 - time}}),
                   IsEqualTo(tabulate(data.type(), shape, [&](Position at) {
                       const int64_t length = lengths.data<int64_t>()[at[1 - time]];
                       if (at[time] < length) at[time] = length - 1 - at[time];
                       return elements[at];
                   })));
    }
    CHECK_REFUSED(runOperator("ReverseSequence", {counting({2, 1}), ints({3})}), Error, "length 3", "[0, 2]");
}

TEST_CASE("Compress and NonZero size their outputs by the data", "[indexing]") {
    const Tensor data = floats({2, 3}, {0, NAN, -0.0F, 4, 0, 5});
    const auto mask = [](const Ints& flags) { return ints(flags).convertedTo(DataType::Bool); };
    CHECK_THAT(runIndexed("NonZero", {data}, {}), IsEqualTo(ints({0, 1, 1, 1, 0, 2}).reshaped({2, 3})));
    CHECK(runOperator("NonZero", {scalar(2.0F)}).shape() == Shape{0, 1});
    CHECK(runOperator("NonZero", {counting({0, 4})}).shape() == Shape{2, 0});
    CHECK_THAT(runIndexed("Compress", {counting({2, 3}), mask({1, 0, 1})}, {{"axis", -1}}),
               IsEqualTo(floats({2, 2}, {0, 2, 3, 5})));
    CHECK_THAT(runIndexed("Compress", {data, mask({0, 0, 0, 1})}, {}), IsEqualTo(floats({1}, {4})));
    CHECK_REFUSED(runOperator("Compress", {data, mask({0, 0, 1})}, {{"axis", 0}}), Error, "position 2", "only 2");
}

TEST_CASE("Unique orders any values, and finds equal slices", "[indexing]") {
    const std::vector<Tensor> sorted = runNode({"Unique", {floats({7}, {NAN, 2, -0.0F, -3, NAN, 0, -1})}, {}, 11, 4});
    CHECK_THAT(sorted[0], IsEqualTo(floats({5}, {-3, -1, 0, 2, NAN})));
    CHECK_THAT(sorted[1], IsEqualTo(ints({3, 6, 2, 1, 0})));
    CHECK_THAT(sorted[2], IsEqualTo(ints({4, 3, 2, 0, 4, 2, 1})));
    CHECK_THAT(sorted[3], IsEqualTo(ints({1, 1, 2, 1, 2})));
    const int64_t big = int64_t{1} << 60;
    CHECK(runOperator("Unique", {ints({big + 1, -5, big})}).toVector<int64_t>() == Ints{-5, big, big + 1});
    CHECK_THAT(runOperator("Unique", {floats({2, 3}, {2, 1, 2, 0, 5, 0})}, {{"axis", 1}, {"sorted", 0}}),
               IsEqualTo(floats({2, 2}, {2, 1, 0, 5})));
    CHECK(runOperator("Unique", {counting({0})}).shape() == Shape{0});
}

TEST_CASE("TfIdfVectorizer counts n-grams with skips", "[indexing]") {
    const auto count = [](const std::string& mode, const Ints& starts) {
        return runOperator("TfIdfVectorizer", {ints({1, 2, 2, 1, 3})},
                           {{"mode", mode},
                            {"min_gram_length", 1},
                            {"max_gram_length", 2},
                            {"max_skip_count", 1},
                            {"pool_int64s", Ints{1, 9, 1, 2, 2, 3}},
                            {"ngram_counts", starts},
                            {"ngram_indexes", Ints{0, 1, 2, 3}},
                            {"weights", Floats{0.5, 1, 3, 4}}});
    };
    CHECK_THAT(count("TF", {0, 2}), IsEqualTo(floats({4}, {2, 0, 2, 1})));
    CHECK_THAT(count("IDF", {0, 2}), IsEqualTo(floats({4}, {0.5, 0, 3, 4})));
    CHECK_THAT(count("TFIDF", {0, 2}), IsEqualTo(floats({4}, {1, 0, 6, 4})));
    CHECK_REFUSED(count("TF", {0, 7}), ModelError, "ngram_counts");
}

}  // namespace
}  // namespace gyre::test
