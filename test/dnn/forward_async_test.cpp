// Net::forwardAsync.

#include <gyre/dnn.hpp>

#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <future>

namespace gyre::test {
namespace {

/// y = x * gain, with a gain of 2 by default.
Net scaler() {
    ModelBuilder model;
    model.input("x");
    model.input("gain");
    model.namedNode("mul", "Mul", {"x", model.constant(floats({1, 1}, {2}), "gain")}, {"y"});
    model.output("y");
    return model.load();
}

/// Passes its input on, once the test lets it.
class Gate final : public Layer {
public:
    static cv::Ptr<Layer> create(LayerParams& /*params*/) { return cv::makePtr<Gate>(); }

    void forward(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays outputs, cv::OutputArrayOfArrays) override {
        isReached = true;
        opened_.wait_for(std::chrono::seconds(20));
        inputs.getMat(0).copyTo(outputs.getMatRef(0));
    }

    void open() { opening_.set_value(); }

    std::atomic<bool> isReached = false;

private:
    std::promise<void> opening_;
    std::future<void> opened_ = opening_.get_future();
};

cv::Ptr<Gate> addGate(Net& net) {
    LayerParams params;
    LayerFactory::registerLayer("Gate", Gate::create);
    const int id = net.addLayerToPrev("gate", "Gate", params);
    LayerFactory::unregisterLayer("Gate");
    return net.getLayer(id).dynamicCast<Gate>();
}

float valueOf(const cv::AsyncArray& request) {
    cv::Mat result;
    request.get(result);
    return result.at<float>(0);
}

TEST_CASE("Requests wait in the background, with the inputs and weights of their own calls", "[async]") {
    Net net = scaler();
    const cv::Ptr<Gate> gate = addGate(net);

    Tensor lent = floats({1, 1}, {1});
    net.lendInput(lent);
    cv::AsyncArray first = net.forwardAsync();
    lent.data<float>()[0] = 10;
    const cv::AsyncArray second = net.forwardAsync();
    net.setParam("mul", 0, toMat(floats({1, 1}, {3})));
    cv::AsyncArray edited = net.forwardAsync("y");
    net.forwardAsync("y");

    CHECK_FALSE(first.wait_for(std::chrono::milliseconds(5)));
    CHECK(net.forward("y").at<float>(0) == 30);
    gate->open();
    net = Net();
    CHECK(edited.wait_for(std::chrono::seconds(0)));
    CHECK(std::vector{valueOf(first), valueOf(second), valueOf(edited)} == Floats{2, 20, 30});
}

TEST_CASE("A request throws what forward would, and follows the settings", "[async]") {
    CHECK_REFUSED(Net().forwardAsync(), InputError, "empty");
    Net net = scaler();
    CHECK_REFUSED(valueOf(net.forwardAsync()), InputError, "'x'", "set");
    net.setInput(floats({1, 1}, {5}));
    CHECK_REFUSED(valueOf(net.forwardAsync("z")), InputError, "no tensor or node 'z'");
    net.setInput(floats({1, 1}, {7}), "gain");
    CHECK(valueOf(net.forwardAsync()) == 35);

    CancelToken token;
    token.cancel();
    net.setCancelToken(token);
    CHECK_REFUSED(valueOf(net.forwardAsync()), CancelledError, "cancel");
    token.reset();
    CHECK(valueOf(net.forwardAsync()) == 35);
}

TEST_CASE("A child of fork() doesn't wait for its parent's requests", "[async][process]") {
    Net net = scaler();
    net.setNumThreads(1);
    const cv::Ptr<Gate> gate = addGate(net);
    net.setInput(floats({1, 1}, {5}));
    cv::AsyncArray parents = net.forwardAsync();
    while (!gate->isReached) REQUIRE_FALSE(parents.wait_for(std::chrono::milliseconds(1)));

    const pid_t child = fork();
    if (child == 0) {
        alarm(10);
        const float value = valueOf(net.forwardAsync("y"));
        net = Net();
        _exit(value == 10 ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    gate->open();
    CHECK(status == 0);
    CHECK(valueOf(parents) == 10);
}

}  // namespace
}  // namespace gyre::test
