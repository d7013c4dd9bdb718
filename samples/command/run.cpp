#include "common.hpp"
#include "output_folder.hpp"

namespace gyre::command {

void run(const ModelOptions& model, const RunOptions& options) {
    Net net = loadNet(model);
    for (const NamedTensor& input : readInputs(options.inputs)) net.setInput(input.tensor, input.name);
    std::vector<Tensor> outputs;
    net.forward(outputs);

    std::map<std::size_t, Tensor> numbered;
    for (std::size_t number = 0; number < outputs.size(); ++number) numbered[number] = outputs[number];
    writeOutputs(options.outputFolder, numbered, options.inputs);
}

}  // namespace gyre::command
