#include "reference/arithmetic.hpp"
#include "support/catch.hpp"
#include "support/scrambled.hpp"
#include "support/tensors.hpp"

#include <cmath>

namespace gyre::test {

using namespace reference;

TEST_CASE("The losses weigh, ignore and reduce as their definition says", "[loss]") {
    for (int round = 0; round < 30; ++round) {
        const int64_t batch = randomInt(1, 4);
        const int64_t classes = randomInt(2, 20);
        const int64_t places = randomInt(1, 20);
        const DataType type = randomChoice({DataType::Float32, DataType::Float64});
        const Tensor scores = randomTensor({batch, classes, places}, type, -5, 5);
        const Tensor labels = randomTensor({batch, places}, randomChoice({DataType::Int32, DataType::Int64}), -1,
                                           static_cast<double>(classes - 1));
        const Tensor weights = randomFlag() ? randomTensor({classes}, type, 0.5, 2) : Tensor();
        const std::string reduction = randomChoice({"none", "sum", "mean"});
        CAPTURE(scores, weights, reduction);

        const Tensor logarithms = mapEach(softmax(scores, {1}), [](double x) { return std::log(x); });
        Tensor picked = combineEach(counting({classes, 1}), labels.reshaped({batch, 1, places}), std::equal_to());
        if (!weights.empty()) picked = multiply(picked, weights.reshaped({classes, 1}));
        Tensor loss = einsum({"ncp", "ncp", ""}, reduction == "none" ? "np" : "", {logarithms, picked, scalar(-1.0)});
        if (reduction == "mean") loss = divide(loss, einsum({"ncp"}, "", {picked}));

        const Attributes attributes{{"reduction", reduction}, {"ignore_index", -1}};
        const auto results = runScrambled({"SoftmaxCrossEntropyLoss", {scores, labels, weights}, attributes, 13, 2, 2});
        CHECK_THAT(results[0], IsCloseTo(loss, 1e-5));
        CHECK_THAT(results[1], IsCloseTo(logarithms, 1e-5));
        CHECK_THAT(
            runOperator("NegativeLogLikelihoodLoss", {logarithms.convertedTo(type), labels, weights}, attributes),
            IsCloseTo(loss, 1e-5));
    }
}

TEST_CASE("The losses refuse labels that name no class", "[loss]") {
    const Tensor scores = randomTensor({2, 3});
    CHECK_REFUSED(runOperator("SoftmaxCrossEntropyLoss", {scores, ints({0, 3})}), InputError, "labels holds 3",
                  "3 classes");
    CHECK_REFUSED(runOperator("NegativeLogLikelihoodLoss", {scores, ints({-1, 0})}), InputError, "target holds -1");
    CHECK_REFUSED(runOperator("NegativeLogLikelihoodLoss", {scores, ints({0})}), InputError, "target is [1]");
}

}  // namespace gyre::test
