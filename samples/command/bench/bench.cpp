#include "bench/report.hpp"
#include "bench/steps.hpp"

#include <algorithm>

namespace gyre::command {
namespace {

/// An input of another type than the model's has to be converted.
bool canLend(const Net& net, const NamedTensor& given) {
    return std::ranges::any_of(net.inputs(), [&](const TensorInfo& input) {
        return input.name == given.name && input.type == given.tensor.type();
    });
}

/// Asking for a profile disturbs the caches, so these calls are apart from those that give the median.
std::vector<LayerProfile> medianProfile(const Net& net, const std::function<void()>& call, double seconds) {
    std::vector<LayerProfile> layers = net.profile();
    std::vector<std::vector<double>> times(layers.size());
    const auto callAndNote = [&] {
        call();
        const std::vector<LayerProfile> latest = net.profile();
        for (std::size_t k = 0; k < layers.size(); ++k)
            times[k].push_back(k < latest.size() ? latest[k].milliseconds : 0);
    };
    timeCalls(callAndNote, seconds, kFewestTimedCalls);
    for (std::size_t k = 0; k < layers.size(); ++k) {
        std::sort(times[k].begin(), times[k].end());
        layers[k].milliseconds = times[k][times[k].size() / 2];
    }
    return layers;
}

void timeForward(Net& net, InputReader& reader, const Options& options, BenchReport& report) {
    report.inputs = reader.read();
    reader.requireOptionsUsed(options.streaming);
    for (const std::string& name : reader.missing()) report.inputs.push_back(reader.makeUp(name));

    std::vector<const NamedTensor*> copied;
    std::vector<const NamedTensor*> lent;
    for (const NamedTensor& input : report.inputs) {
        (options.bench.copyInputs || !canLend(net, input) ? copied : lent).push_back(&input);
    }
    std::vector<Tensor> outputs;
    const std::function<void()> call = [&] {
        outputs.clear();
        for (const NamedTensor* input : copied) net.setInput(input->tensor, input->name);
        for (const NamedTensor* input : lent) net.lendInput(input->tensor, input->name);
        net.forward(outputs);
    };
    report.measure(call, options.bench.seconds);
    report.arenaBytes = net.arenaBytes();
    if (!options.bench.layers) return;
    if (options.model.backend == "cuda") {
        // The layers of a replayed graph have no times of their own.
        net.enablePass("replay", false);
        call();
    }
    report.layers = medianProfile(net, call, options.bench.seconds);
}

}  // namespace

void bench(const Options& options) {
    BenchReport report;
    const auto start = Clock::now();
    ModelOptions withoutDeadline = options.model;
    withoutDeadline.timeout = 0;
    Net net = loadNet(withoutDeadline);
    report.loadMilliseconds = millisecondsSince(start);
    // Here the timeout limits each call, since --seconds says how long to go on.
    net.setTimeLimit(std::chrono::duration<double>(options.model.timeout));

    InputReader reader(net, options.input, /*guessesSizes=*/true);
    reader.explainFailure([&] {
        options.bench.stream ? timeSteps(net, reader, options, report) : timeForward(net, reader, options, report);
    });
    report.randomInputs = namesOf(reader.madeUp());
    options.json ? printAsJson(report, options.bench) : printText(report, options.bench);
}

}  // namespace gyre::command
