#include "inputs/input_reader.hpp"
#include "outputs/results.hpp"

namespace gyre::command {

void run(const Options& options) {
    Net net = loadNet(options.model);
    Results results(net, options);
    InputReader reader(net, options.input);
    for (const NamedTensor& input : reader.read()) net.setInput(input.tensor, input.name);
    reader.requireOptionsUsed(options.streaming);

    std::vector<Tensor> tensors;
    net.forward(tensors);
    results.summarize(tensors);
    results.rank(tensors);
    Outputs outputs;
    for (const Tensor& tensor : tensors) outputs.emplace(outputs.size(), Output{tensor.type(), tensor.shape(), tensor});
    results.deliver(outputs);
}

}  // namespace gyre::command
