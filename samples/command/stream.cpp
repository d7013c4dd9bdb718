#include "inputs/input_reader.hpp"
#include "outputs/results.hpp"
#include "streaming.hpp"

namespace gyre::command {

void stream(const Options& options) {
    const Net net = loadNet(options.model);
    Results results(net, options);
    InputReader reader(net, options.input);
    std::vector<Feed> feeds = reader.openFeeds(options.streaming);
    Stream stream = openStream(net, namesOf(feeds), reader.read(), options.streaming);
    reader.requireOptionsUsed(options.streaming);
    Feeder feeder(net, stream, std::move(feeds), options.streaming.chunk);

    if (options.streaming.chunk == 0) {
        const auto observe = [&](const std::vector<Tensor>& parts) {
            results.summarize(parts);
            results.rank(parts);
        };
        return results.deliver(streamFrames(net, stream, feeder, results.mostNeeded(), observe));
    }
    // Time may be any axis of these outputs, so they are ranked only when they are whole.
    const Outputs outputs = streamSequences(stream, feeder, options.output.top > 0 ? INT64_MAX : results.mostNeeded(),
                                            [&](const std::vector<Tensor>& parts) { results.summarize(parts); });
    std::vector<Tensor> tensors(net.outputs().size());
    for (const auto& [number, output] : outputs) tensors[number] = output.tensor;
    results.rank(tensors);
    results.deliver(outputs);
}

}  // namespace gyre::command
