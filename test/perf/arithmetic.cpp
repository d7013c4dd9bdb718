// Times single elementwise, reducing and normalising operators on one thread. The argument, if any, picks those whose
// description contains it.

#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <gyre/net.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <limits>

namespace {

using namespace gyre;
using namespace gyre::test;

/// The fastest of this many runs counts, as the one that was least disturbed.
constexpr int kRuns = 50;

struct Workload {
    std::string op;
    std::vector<Shape> inputs;
    Attributes attributes{};
    DataType type = DataType::Float32;
};

/// Of the layers alone, without copying the inputs in.
double fastestMicroseconds(const Workload& workload) {
    ModelBuilder model(workload.op == "Attention" ? 23 : 17);
    Names names;
    std::vector<Tensor> inputs;
    for (const Shape& shape : workload.inputs) {
        names.push_back(model.input(fmt::format("x{}", names.size()), workload.type));
        inputs.push_back(randomTensor(shape, workload.type, 1, 2));
    }
    model.output(model.node(workload.op, names, workload.attributes));
    Net net = model.load();
    net.setNumThreads(1);
    double fastest = std::numeric_limits<double>::infinity();
    for (int round = 0; round < kRuns; ++round) {
        run(net, inputs);
        double milliseconds = 0;
        for (const LayerProfile& layer : net.profile()) milliseconds += layer.milliseconds;
        fastest = std::min(fastest, 1000 * milliseconds);
    }
    return fastest;
}

}  // namespace

int main(int argc, char** argv) {
    const Shape map{1, 64, 32, 32};
    const Shape heads{1, 12, 128, 32};
    const std::vector<Workload> workloads = {
        {"Add", {{16}, {16}}},
        {"Add", {map, map}},
        {"Add", {map, {64, 1, 1}}},
        {"Add", {{1024, 64}, {64}}},
        {"Add", {{20000, 3}, {3}}},
        {"Add", {map, map}, {}, DataType::Int32},
        {"Greater", {map, map}},
        {"Sigmoid", {map}},
        {"Sin", {map}},
        {"Pow", {map, {}}},
        {"ReduceMean", {{1024, 64}}, {{"axes", Ints{1}}}},
        {"ReduceMean", {{1024, 64}}, {{"axes", Ints{0}}}},
        {"ArgMax", {{1, 21, 64, 64}}, {{"axis", 1}}},
        {"Softmax", {{512, 128}}},
        {"Softmax", {{30000, 2}}},
        {"LayerNormalization", {{128, 384}, {384}, {384}}},
        {"InstanceNormalization", {map, {64}, {64}}},
        {"Einsum", {{4, 128, 64}, {4, 128, 64}}, {{"equation", "bik,bjk->bij"}}},
        {"Attention", {heads, heads, heads}},
    };
    for (const Workload& workload : workloads) {
        std::string description = workload.op + " " + toString(workload.type);
        for (const Shape& shape : workload.inputs) description += " " + toString(shape);
        if (argc > 1 && description.find(argv[1]) == std::string::npos) continue;
        fmt::print("{:>10.2f} us  {}\n", fastestMicroseconds(workload), description);
    }
}
