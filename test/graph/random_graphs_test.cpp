#include <gyre/net.hpp>

#include "support/catch.hpp"
#include "support/random_graph.hpp"

namespace gyre::test {
namespace {

TEST_CASE("Random graphs give the same results with every optimisation, with none, and without any one", "[passes]") {
    const std::vector<std::string> passes = Net::passNames();
    for (size_t round = 0; round < 300; ++round) {
        const int64_t channels = randomChoice<int64_t>({2, 6, 16, 34});
        const RandomGraph graph(channels);
        const std::string& pass = passes[round % passes.size()];
        CAPTURE(round, pass);
        Net all = graph.model().load();
        Net none = all.clone();
        for (const std::string& name : passes) none.enablePass(name, false);
        Net most = all.clone();
        most.enablePass(pass, false);

        for (const bool flag : {true, false}) {
            const int64_t side = randomInt(1, 12);
            const std::vector<Tensor> inputs = {randomTensor({randomInt(1, 2), channels, side, side}), scalar(flag)};
            const std::vector<Tensor> expected = run(none, inputs);
            for (Net* net : {&all, &most}) {
                const std::vector<Tensor> outputs = run(*net, inputs);
                for (size_t k = 0; k < outputs.size(); ++k) REQUIRE_THAT(outputs[k], IsCloseTo(expected[k], 1e-4));
            }
        }
    }
}

}  // namespace
}  // namespace gyre::test
