// The float32 kernels of ArgMax, TopK and CumSum, over the shapes that pick each of their methods.

#include "support/catch.hpp"
#include "support/scrambled.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace gyre::test {
namespace {

/// [outer, size, inner]: short rows, rows, a few columns, many columns, or one line that threads share.
Shape shapeOfKind(int kind) {
    switch (kind % 5) {
        case 0: return {randomInt(15, 70), randomInt(1, 12), 1};
        case 1: return {randomInt(1, 20), randomInt(13, 300), 1};
        case 2: return {randomInt(1, 2), randomInt(20, 1100), randomInt(2, 5)};
        case 3: return {randomInt(1, 2), randomInt(1, 9), randomChoice({15, 17, 70, 1030})};
        default: return {1, randomInt(66'000, 70'000), 1};
    }
}

/// With many ties, and in most tensors both zeros, infinities and NaN.
Tensor awkwardValues(const Shape& shape) {
    Tensor x = randomTensor(shape, DataType::Int32, -40, 40).convertedTo(DataType::Float32);
    for (int64_t k = randomInt(0, 3) == 0 ? 0 : std::min<int64_t>(x.total() / 8, 40); k > 0; --k) {
        x.data<float>()[randomInt(0, x.total() - 1)] = randomChoice({NAN, -NAN, INFINITY, -INFINITY, -0.F, 1e-42F});
    }
    return x;
}

bool isLarger(float left, float right) { return !std::isnan(right) && (std::isnan(left) || left > right); }

/// Calls `visit(line, at)` for each line along axis 1. `at(k, size)` is where its element k lies in a result whose
/// lines have that size.
template <typename Visit>
void forEachLine(const Tensor& x, const Visit& visit) {
    const int64_t size = x.shape()[1], inner = x.shape()[2];
    const auto* const values = x.data<float>();
    std::vector<float> line(size);
    for (int64_t slab = 0; slab < x.shape()[0]; ++slab) {
        for (int64_t column = 0; column < inner; ++column) {
            const auto at = [&](int64_t k, int64_t count) { return (slab * count + k) * inner + column; };
            for (int64_t k = 0; k < size; ++k) line[k] = values[at(k, size)];
            visit(line, at);
        }
    }
}

void checkOnEachTarget(NodeCase node, const std::vector<Tensor>& expected) {
    forEachSimdTarget([&] {
        node.threads = node.inputs[0].shape()[1] > 10'000 ? 2 : static_cast<int>(randomInt(1, 3));
        const std::vector<Tensor> results = runNode(node);
        for (size_t k = 0; k < expected.size(); ++k) CHECK_THAT(results[k], IsEqualTo(expected[k]));
    });
    CHECK_THAT(runScrambled(node).back(), IsEqualTo(expected.back()));
}

TEST_CASE("ArgMax and ArgMin find the first or last extreme, or NaN, of lines of every kind", "[reduction]") {
    for (int round = 0; round < 14; ++round) {
        const Tensor x = awkwardValues(shapeOfKind(round));
        const bool largest = randomFlag(), last = round % 2 == 1;
        CAPTURE(x, largest, last);
        Tensor positions(DataType::Int64, {x.shape()[0], 1, x.shape()[2]});
        forEachLine(x, [&](const std::vector<float>& line, const auto& at) {
            const float sign = largest ? 1 : -1;
            int64_t best = 0;
            for (int64_t k = 1; k < std::ssize(line); ++k) {
                if (last ? !isLarger(sign * line[best], sign * line[k]) : isLarger(sign * line[k], sign * line[best]))
                    best = k;
            }
            positions.data<int64_t>()[at(0, 1)] = best;
        });
        checkOnEachTarget({largest ? "ArgMax" : "ArgMin", {x}, {{"axis", 1}, {"select_last_index", last ? 1 : 0}}},
                          {positions});
    }
}

TEST_CASE("TopK sorts the best of lines of every kind, with NaN as the largest value", "[reduction]") {
    for (int round = 0; round < 24; ++round) {
        const Tensor x = awkwardValues(shapeOfKind(round < 10 ? round : round % 4));
        const int64_t count = std::min<int64_t>(randomChoice({1, 2, 3, 7, 40, 300}), x.shape()[1]);
        const bool largest = round % 2 == 0;
        CAPTURE(x, count, largest);
        Tensor values(DataType::Float32, {x.shape()[0], count, x.shape()[2]});
        Tensor positions(DataType::Int64, values.shape());
        forEachLine(x, [&](const std::vector<float>& line, const auto& at) {
            const auto beats = [&](int64_t a, int64_t b) {
                return largest ? isLarger(line[a], line[b]) : isLarger(line[b], line[a]);
            };
            Ints order(line.size());
            std::iota(order.begin(), order.end(), 0);
            std::partial_sort(order.begin(), order.begin() + count, order.end(),
                              [&](int64_t a, int64_t b) { return beats(a, b) || (!beats(b, a) && a < b); });
            for (int64_t k = 0; k < count; ++k) {
                values.data<float>()[at(k, count)] = line[order[k]];
                positions.data<int64_t>()[at(k, count)] = order[k];
            }
        });
        checkOnEachTarget({"TopK", {x, ints({count})}, {{"axis", 1}, {"largest", largest ? 1 : 0}}, 17, 2},
                          {values, positions});
    }
}

TEST_CASE("CumSum rounds as a plain loop does, however its lines are shared", "[reduction]") {
    for (const Shape& shape : {Shape{7, 3001, 1}, Shape{3, 901, 5}, Shape{1, 200, 331}, Shape{2, 9, 16}}) {
        const Tensor x = randomTensor(shape);
        const int reverse = randomFlag() ? 1 : 0, exclusive = randomFlag() ? 1 : 0;
        CAPTURE(x, reverse, exclusive);
        Tensor sums(DataType::Float32, shape);
        auto* const expected = sums.data<float>();
        forEachLine(x, [&](const std::vector<float>& line, const auto& at) {
            float total = 0;
            for (int64_t step = 0; step < shape[1]; ++step) {
                const int64_t k = reverse == 1 ? shape[1] - 1 - step : step;
                expected[at(k, shape[1])] = exclusive == 1 ? total : total + line[k];
                total += line[k];
            }
        });
        const Attributes attributes{{"reverse", reverse}, {"exclusive", exclusive}};
        CHECK_THAT(runNode({"CumSum", {x, scalar(int64_t{1})}, attributes, 17, 1, 1, 3})[0], IsEqualTo(sums));
    }
}

}  // namespace
}  // namespace gyre::test
