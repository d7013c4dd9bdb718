// Runs an ONNX model on inputs of zeros, and prints the type and shape of each output.

#include <gyre/dnn.hpp>

#include <cstdio>

int main(int argc, char** argv) try {
    if (argc != 2) {
        std::fputs("usage: embed MODEL.onnx\n", stderr);
        return 2;
    }
    gyre::Net net = gyre::readNetFromONNX(argv[1]);
    for (const gyre::TensorInfo& input : net.inputs()) {
        gyre::Shape shape = input.shape.value_or(gyre::Shape());
        for (std::int64_t& size : shape) size = size < 0 ? 1 : size;  // A free size is -1.
        net.setInput(gyre::Tensor(input.type, shape), input.name);
    }
    std::vector<gyre::Tensor> outputs;
    net.forward(outputs);
    for (const gyre::Tensor& output : outputs) std::puts(toString(output).c_str());
} catch (const cv::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
