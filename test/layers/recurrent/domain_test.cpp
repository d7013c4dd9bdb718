#include <gyre/net.hpp>
#include <gyre/tensor_io.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"

namespace gyre::test {
namespace {

std::string fixture(const std::string& name, const std::string& file) {
    return sourcePath("test/fixtures/gyre_domain_v1/" + name + "/" + file);
}

TEST_CASE("Models of version 1 of ai.gyre open, and give what they always gave", "[domain]") {
    const std::string name = GENERATE("lstm", "sru_interleaved", "sru_blocks", "conv2d", "lstm_grad", "sru_grad",
                                      "conv2d_grad", "conv2d_input_grad");
    Net net = readNetFromONNX(fixture(name, "model.onnx"));
    const std::vector<Tensor> outputs = run(net, {readTensor(fixture(name, "input_0.npy"))});
    REQUIRE(!outputs.empty());
    for (size_t output = 0; output < outputs.size(); ++output) {
        CAPTURE(name, output);
        CHECK_THAT(outputs[output],
                   IsCloseTo(readTensor(fixture(name, "output_" + std::to_string(output) + ".npy")), 1e-5));
    }
}

TEST_CASE("A model of a later version of ai.gyre is refused", "[domain]") {
    std::string bytes = readFile(fixture("lstm", "model.onnx"));
    const std::string imported = "ai.gyre\x10\x01";  // the domain, then field 2, the version
    const size_t position = bytes.rfind(imported);
    REQUIRE(position != std::string::npos);
    bytes[position + imported.size() - 1] = 2;
    CHECK_REFUSED(readNetFromONNX(bytes.data(), bytes.size()), UnsupportedError, "ai.gyre", "2");
}

}  // namespace
}  // namespace gyre::test
