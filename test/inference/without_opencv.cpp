// Uses gyre as a binding for another language would: through modules/inference, with an exception class of its own.
// Usage: test_without_opencv TEXT_MODEL SCRATCH_FILE

#include <gyre/tensor_file.hpp>

#include "inference/loading.hpp"
#include "inference/network.hpp"
#include "inference/stream/network_stream.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <stdexcept>

#ifdef CV_VERSION
#error "modules/inference must not include OpenCV"
#endif

namespace {

using namespace gyre;
using engine::Fault;

struct BindingError : std::runtime_error {
    BindingError(Fault kind, const std::string& message) : std::runtime_error(message), fault(kind) {}
    Fault fault;
};

}  // namespace

void gyre::engine::fail(Fault fault, const std::string& message) { throw BindingError(fault, message); }

gyre::engine::CaughtFault gyre::engine::caughtFault() {
    try {
        throw;
    } catch (const BindingError& error) {
        if (error.fault == Fault::Cancelled) throw;
        return {error.fault, error.what()};
    } catch (const std::bad_alloc&) {
        return {Fault::Resource, "out of memory"};
    } catch (const std::length_error&) {
        return {Fault::Resource, "out of memory"};
    }
}

namespace {

void expect(bool holds, const char* promise) {
    if (!holds) throw std::logic_error(std::string("not true: ") + promise);
}

bool fails(Fault fault, std::string_view phrase, const std::function<void()>& call) {
    try {
        call();
        return false;
    } catch (const BindingError& error) {
        return error.fault == fault && std::string_view(error.what()).find(phrase) != std::string_view::npos;
    }
}

Tensor idsOf(std::string_view text) { return {{std::ssize(text), 1}, std::vector<int64_t>(text.begin(), text.end())}; }

/// The logits of the byte after the last of the text.
std::vector<float> lastLogits(const Tensor& logits) {
    constexpr int64_t kBytes = 256;
    const float* end = logits.data<float>() + logits.total();
    return {end - kBytes, end};
}

bool agree(const Tensor& left, const Tensor& right) {
    return std::ranges::equal(lastLogits(left), lastLogits(right),
                              [](float a, float b) { return std::abs(a - b) < 1e-4F; });
}

Tensor predict(engine::Network& network, std::string_view text) {
    network.setInput("ids", idsOf(text));
    for (const char* state : {"h", "c"}) network.setInput(state, Tensor(DataType::Float32, {1, 1, 256}));
    std::vector<Tensor> outputs;
    network.forward({}, outputs);
    return outputs[0];
}

void check(const std::string& modelPath, const std::string& scratchPath) {
    const ModelInfo info = engine::inspectModelFile(modelPath);
    expect(info.operators.contains("LSTM") && info.unsupported.empty(), "the model is described");

    engine::Network network;
    network.load(engine::readModelFile(modelPath));
    network.setNumThreads(2);
    expect(network.inputs().size() == 3 && network.inputs()[0].name == "ids", "the inputs are described");
    const Tensor logits = predict(network, "and th");
    const std::vector<float> last = lastLogits(logits);
    expect(std::ranges::max_element(last) - last.begin() == 'e', "'and th' is followed by 'e'");
    expect(!network.profile().empty(), "the run has a profile");
    expect(agree(predict(*network.clone(), "and th"), logits), "a clone agrees");

    const std::unique_ptr<engine::NetworkStream> stream = network.openStream();
    stream->step(idsOf("and"));
    const std::vector<unsigned char> saved = stream->save();
    expect(agree(stream->step(idsOf(" th")), logits), "a stream agrees with the whole text");
    stream->restore({reinterpret_cast<const char*>(saved.data()), saved.size()});
    expect(agree(stream->fork()->step(idsOf(" th")), logits), "a restored and forked stream agrees");

    writeTensor(scratchPath, logits);
    expect(readTensor(scratchPath).toVector<float>() == logits.toVector<float>(), "a tensor file reads back");

    expect(fails(Fault::Input, "no input 'idz'", [&] { network.setInput("idz", idsOf("a")); }),
           "a wrong name is refused");
    expect(fails(Fault::Model, scratchPath, [&] { engine::readModelFile(scratchPath); }), "a foreign file is refused");
    const CancelToken token;
    network.setCancelToken(token);
    token.cancel();
    expect(fails(Fault::Cancelled, "cancelled", [&] { predict(network, "a"); }), "a run can be cancelled");
}

}  // namespace

int main(int argc, char** argv) {
    try {
        expect(argc == 3, "a model and a scratch file are named");
        check(argv[1], argv[2]);
        return 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
